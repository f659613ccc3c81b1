"""Relates the grid of a mask to that of a scan: by their geometry, or voxel on voxel."""

import dataclasses
import itertools

import numpy as np

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.planes import viewing_turn
from ortho_jax.errors import InputError

_SAME_PLACE = 0.1  # Of a voxel.
Window = tuple[slice, ...]


class EmptyMask(InputError):
    """The mask marks nothing."""


def carried_over(inside: np.ndarray, first: Scan, scan: Scan) -> Window:
    """Returns the part of `scan` that holds the voxels marked on the grid of `first`."""
    numbers = np.zeros(scan.pixels.shape[:3], np.uint8)
    paint(numbers, inside, first.affine, scan, first, ReadOptions())
    return bounding_window(numbers)


def bounding_window(inside: np.ndarray) -> Window:
    """Returns the slices of the smallest box that holds every voxel other than 0."""
    window: list[slice] = []
    for axis in range(inside.ndim):
        others = tuple(other for other in range(inside.ndim) if other != axis)
        (present,) = np.nonzero(inside[tuple(window)].any(axis=others))
        if present.size == 0:
            raise EmptyMask("its mask is empty")
        window.append(slice(int(present[0]), int(present[-1]) + 1))
    return tuple(window)


def paint(
    target: np.ndarray, part: np.ndarray, affine: np.ndarray | None, scan: Scan, drawn_on: Scan, options: ReadOptions
) -> None:
    """Writes the numbers of `part`, which lies at `affine`, into `target`, which has the grid of `scan`."""
    if _goes_by_voxels(part.shape, affine, drawn_on, options.mask_alignment):
        part, affine = _by_voxels(part, affine, drawn_on, options.mask_alignment), drawn_on.affine
    if affine is None or scan.affine is None:
        part = _by_voxels(part, affine, dataclasses.replace(scan, affine=None), options.mask_alignment)
        np.copyto(target, part, where=part > 0)
    else:
        _resample_into(target, part, np.linalg.inv(affine) @ scan.affine)


def sets_geometry_aside(mask: Scan, scan: Scan, alignment: str) -> bool:
    """Tells whether a mask is laid voxel on voxel although its affine differs from its scan's."""
    if mask.affine is None or scan.affine is None or np.allclose(mask.affine, scan.affine, atol=_SAME_PLACE):
        return False
    return _goes_by_voxels(mask.pixels.shape[:3], mask.affine, scan, alignment)


def _goes_by_voxels(shape: tuple[int, ...], affine: np.ndarray | None, scan: Scan, alignment: str) -> bool:
    """Tells whether a mask was saved without its geometry, so that its voxels are simply the scan's."""
    if affine is None or scan.affine is None or alignment:
        return affine is None or scan.affine is None or alignment == "voxels"
    scan_shape = scan.pixels.shape[:3]
    own_corners, scan_corners = (_corners(tuple(slice(0, size) for size in own)) for own in (shape, scan_shape))
    on_scan = _transformed(np.linalg.inv(scan.affine) @ affine, own_corners)
    if np.abs(on_scan - scan_corners).max() < _SAME_PLACE:
        return shape == scan_shape
    overlaps = _overlaps(on_scan, scan_shape)
    if not _is_unplaced(affine):
        return shape == scan_shape and _is_unplaced(scan.affine) and not overlaps
    if shape == scan_shape:
        same_axes = _is_unplaced(scan.affine) and (np.diag(affine) * np.diag(scan.affine) > 0).all()
        if same_axes or not overlaps:
            return True
    else:
        covers_scan = np.allclose(np.sort(on_scan, axis=0), np.sort(scan_corners, axis=0), atol=1)
        has_own_spacing = (np.abs(np.diag(affine)) != 1).any()
        if has_own_spacing or covers_scan:
            return False
    readings = {
        flag("mask_alignment", "voxels"): "if the masks were saved without their scans' geometry",
        flag("mask_alignment", "geometry"): "if their own position and orientation are right",
    }
    raise Ambiguous("A mask has a default affine, and by that its grid is not its scan's.", readings)


def _is_unplaced(affine: np.ndarray) -> bool:
    """Tells whether an affine is one that libraries write when they are given no position."""
    return not (affine - np.diag(np.diag(affine))).any()


def _overlaps(corners: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tells whether a box with these corners has its middle inside a grid."""
    middle = corners.mean(axis=0)
    return bool(((middle >= -0.5) & (middle <= np.array(shape) - 0.5)).all())


def _by_voxels(part: np.ndarray, affine: np.ndarray | None, scan: Scan, alignment: str) -> np.ndarray:
    """Returns a mask without geometry on a scan's grid."""
    shape = scan.pixels.shape[:3]
    if affine is None and scan.affine is not None and 1 in shape:  # A picture, drawn on the slice as it is viewed.
        on_scan = np.zeros(shape, np.uint8)
        viewed = viewing_turn(scan)(on_scan)
        if viewed.shape == part.shape:
            viewed[...] = part
            return on_scan
    if part.shape == shape:
        return part
    if alignment != "voxels":
        readings = {flag("mask_alignment", "voxels"): "to stretch each mask over its whole image"}
        raise Ambiguous(f"A mask has shape {part.shape}, its image {shape}, and no geometry relates them.", readings)
    nearest = [((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(part.shape, shape, strict=True)]
    return part[np.ix_(*nearest)]


def _corners(window: Window) -> np.ndarray:
    """Returns the outer corners of a window's voxels."""
    return np.array(list(itertools.product(*[(side.start - 0.5, side.stop - 0.5) for side in window])))


def _transformed(affine: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Applies a matrix over (column, row, slice) to array indices, which come in the opposite order."""
    return (indices[..., ::-1] @ affine[:3, :3].T + affine[:3, 3])[..., ::-1]


def _resample_into(target: np.ndarray, part: np.ndarray, target_to_part: np.ndarray) -> None:
    """Gives each voxel of `target` near the mask the number of the nearest voxel of `part`."""
    from scipy import ndimage

    own = bounding_window(part)
    corners = _transformed(np.linalg.inv(target_to_part), _corners(own))
    if not _overlaps(corners, target.shape):
        raise InputError("by its geometry, its mask lies outside it; if the grids match, pass --mask_alignment=voxels")
    low = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    high = np.minimum(np.ceil(corners.max(axis=0)) + 1, target.shape).astype(int)
    offset = _transformed(target_to_part, low) - [side.start for side in own]
    matrix = target_to_part[2::-1, 2::-1]
    numbers = ndimage.affine_transform(part[own], matrix, offset, tuple(high - low), order=0, mode="grid-constant")
    if not numbers.any():  # The structure fell between the voxels of a coarser grid.
        middle = np.clip(np.round(corners.mean(axis=0)).astype(int), low, high - 1)
        numbers[tuple(middle - low)] = part[own].max()
    np.copyto(target[tuple(map(slice, low, high, strict=True))], numbers, where=numbers > 0)
