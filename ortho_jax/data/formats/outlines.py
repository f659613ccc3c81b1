"""DICOM structure sets (RTSTRUCT) and segmentations (SEG): named structures that can be drawn on any scan."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats import dicom
from ortho_jax.data.formats.dicom_geometry import frame_affine, frame_field
from ortho_jax.data.formats.scan import LPS_TO_RAS, Scan, check_size, completed_affine
from ortho_jax.errors import InputError

_SAME_PLANE, _THICKEST_SLICE = 0.05, 15.0  # Millimetres.


class Outlines:
    """The structures in one file.

    Attributes:
      names: each structure's name, by its number in the file.
    """

    def __init__(self, path: Path) -> None:
        self._dataset = dataset = dicom.open_dataset(path)
        self._contours = {
            item.ReferencedROINumber: list(_closed_contours(item)) for item in dataset.get("ROIContourSequence", [])
        }
        structures = [item for item in dataset.get("StructureSetROISequence", []) if self._contours.get(item.ROINumber)]
        self.names: dict[int, str] = {item.ROINumber: str(item.get("ROIName") or item.ROINumber) for item in structures}
        for item in dataset.get("SegmentSequence", []):
            if item.SegmentNumber:  # A label map's 0 is its background.
                self.names[item.SegmentNumber] = str(item.get("SegmentLabel") or item.SegmentNumber)
        if not self.names and "Rows" in dataset:
            self.names = {1: "1"}

    def mask(self, number: int, scan: Scan) -> Scan:
        """Returns one structure as a mask with its own geometry, on a grid at least as fine as `scan`'s."""
        if "Rows" in self._dataset:
            return self._segment(number)
        if scan.affine is None:
            raise InputError("its structure set gives scanner coordinates, but the scan does not say where it lies")
        return _filled(self._contours[number], scan)

    def _segment(self, number: int) -> Scan:
        dataset, stored = self._dataset, dicom.stored_frames(self._dataset)[..., 0]
        if dataset.get("SegmentationType") == "LABELMAP":
            indices, inside = list(range(len(stored))), stored == number
        else:
            group, keyword = "SegmentIdentificationSequence", "ReferencedSegmentNumber"
            indices = [i for i in range(len(stored)) if (frame_field(dataset, i, group, keyword) or number) == number]
            inside = stored[indices] > dataset.get("MaximumFractionalValue", 1) / 2
        affines = [affine for index in indices if (affine := frame_affine(dataset, index)) is not None]
        if not affines:
            return Scan(inside[..., None].astype(np.uint8))
        affine = affines[0].copy()
        normal = affine[:3, 2] / np.linalg.norm(affine[:3, 2])
        heights = np.array([(other - affine)[:3, 3] @ normal for other in affines])
        # Empty frames are often left out, so the smallest gap may be wider than a slice.
        declared = frame_field(dataset, indices[0], "PixelMeasuresSequence", "SpacingBetweenSlices")
        step = abs(float(declared or 0)) or _plane_step(heights, float(np.linalg.norm(affine[:3, 2])))
        slices = np.round((heights - heights.min()) / step).astype(int)
        affine[:3, 2], affine[:3, 3] = normal * step, affines[heights.argmin()][:3, 3]
        check_size((slices.max() + 1, *inside.shape[1:]))
        volume = np.zeros((slices.max() + 1, *inside.shape[1:], 1), np.uint8)
        for position, frame in zip(slices, inside, strict=True):
            volume[position, frame] = 1
        return Scan(volume, affine)


def _closed_contours(structure: Any) -> Iterator[np.ndarray]:
    """Yields each polygon's corners in RAS millimetres."""
    for contour in structure.get("ContourSequence", []):
        corners = np.array(contour.ContourData, float).reshape(-1, 3) @ LPS_TO_RAS[:3, :3]
        if len(corners) > 2 and not contour.get("ContourGeometricType", "").startswith("OPEN"):
            yield corners


def _plane_step(heights: np.ndarray, thickness: float) -> float:
    """Returns the distance between neighbouring planes, or `thickness` if no two of them are neighbours."""
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > _SAME_PLANE]
    if gaps.size == 0 or gaps.min() > _THICKEST_SLICE:
        return thickness
    return float(gaps[gaps < 1.5 * gaps.min()].mean())  # The mean evens out rounded coordinates.


def _filled(contours: list[np.ndarray], scan: Scan) -> Scan:
    """Fills polygons on a grid in their own plane. A polygon inside another is a hole."""
    from skimage.draw import polygon

    grid = _contour_grid(contours, scan)
    to_voxels = np.linalg.inv(grid)
    polygons = [corners @ to_voxels[:3, :3].T + to_voxels[:3, 3] for corners in contours]
    low = np.floor(np.concatenate(polygons).min(axis=0))
    extent = (np.ceil(np.concatenate(polygons).max(axis=0)) - low + 1).astype(int)
    check_size(extent.tolist())
    volume = np.zeros((*extent[::-1], 1), np.uint8)
    for corners in polygons:
        columns, rows, heights = (corners - low).T
        volume[round(heights.mean())][polygon(rows, columns, volume.shape[1:3])] ^= 1
    grid[:3, 3] += grid[:3, :3] @ low
    return Scan(volume, grid)


def _contour_grid(contours: list[np.ndarray], scan: Scan) -> np.ndarray:
    """Returns a grid with a slice for each plane of contours. It shares the scan's pixels if the planes are its own."""
    assert scan.affine is not None
    longest = max(contours, key=len)
    *in_plane, normal = np.linalg.svd(longest - longest.mean(axis=0), full_matrices=False)[2]
    lengths = np.linalg.norm(scan.affine[:3, :3], axis=0)
    tilts = np.abs(normal @ scan.affine[:3, :3]) / lengths
    across = tilts.argmax()
    if np.delete(tilts, across).max() < 0.01:
        axes = np.delete(scan.affine[:3, :3], across, axis=1)
    else:
        axes = np.transpose(in_plane) * lengths.min()
    step = _plane_step(np.array([corners.mean(axis=0) @ normal for corners in contours]), lengths[across])
    origin = scan.affine[:3, 3] + normal * ((longest[0] - scan.affine[:3, 3]) @ normal)
    return completed_affine(np.column_stack([axes, normal * step]), origin)
