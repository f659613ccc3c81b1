"""Where DICOM frames lie, and their order in a volume."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortho_jax.data.formats.scan import LPS_TO_RAS, check_size, completed_affine

_SAME_POSITION = 0.01  # Millimetres.
_UNEVEN = 0.25  # Of a step between slices.
_ORDER_OF_REPEATS = ("TemporalPositionIdentifier", "EchoNumbers", "DiffusionBValue", "InstanceNumber")


@dataclasses.dataclass(frozen=True)
class Placement:
    """How frames make a volume.

    Attributes:
      order: `(slices, repeats)` indices of the frames. Repeats at one position are echoes, b-values or times.
      affine, spacing, notes: as in `Scan`.
    """

    order: np.ndarray
    affine: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    notes: tuple[str, ...] = ()


def frame_field(dataset: Any, frame: int, group: str, keyword: str) -> Any:
    """Returns a frame's field or None, from an enhanced file's functional groups or else from the file itself."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        items = dataset.get(sequence) or []
        if index < len(items) and items[index].get(group) and keyword in items[index].get(group)[0]:
            return items[index].get(group)[0].get(keyword)
    return dataset.get(keyword)


def frame_affine(dataset: Any, frame: int) -> np.ndarray | None:
    """Returns the matrix from one frame's pixels to RAS millimetres, or None if the file does not place it."""
    position = frame_field(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_field(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
    if not position or not cosines:
        return None
    spacing = _spacing(dataset, frame) or (1.0, 1.0, 1.0)
    affine = completed_affine(np.array(cosines, float).reshape(2, 3).T, [float(value) for value in position])
    affine[:3, :3] *= spacing
    return LPS_TO_RAS @ affine


def _spacing(dataset: Any, frame: int) -> tuple[float, float, float] | None:
    def measure(keyword: str) -> Any:
        return frame_field(dataset, frame, "PixelMeasuresSequence", keyword)

    in_plane = measure("PixelSpacing") or dataset.get("ImagerPixelSpacing")
    if np.shape(in_plane) != (2,) or not all(in_plane):
        return None
    between_rows, between_columns = map(float, in_plane)
    return between_columns, between_rows, abs(float(measure("SpacingBetweenSlices") or measure("SliceThickness") or 1))


def place_frames(datasets: Sequence[Any], count: int) -> Placement:
    """Orders the `count` frames of one multi-frame file, or of a series with a frame in each file."""
    one_file = len(datasets) == 1
    owners = [(datasets[0], index) if one_file else (datasets[index], 0) for index in range(count)]
    sequence = np.array(sorted(range(count), key=lambda index: _acquisition_order(owners[index][0])))
    affines = [affine for owner in owners if (affine := frame_affine(*owner)) is not None]
    unplaced = Placement(sequence[:, None], spacing=_spacing(datasets[0], 0))
    if len(affines) < count:
        return unplaced
    origins = np.array([affine[:3, 3] for affine in affines])
    normal = affines[0][:3, 2] / np.linalg.norm(affines[0][:3, 2])
    heights = origins @ normal
    if one_file and heights[-1] < heights[0]:
        heights = -heights  # A table's slice counts in the file's own order.
    if np.ptp(heights) < _SAME_POSITION:
        return Placement(sequence[:, None], affines[0]) if count == 1 else unplaced
    levels = _levels(heights, sequence)
    firsts = [level[0] for level in levels]
    chosen, notes = _on_even_steps(heights[firsts])
    affine = affines[firsts[0]].copy()
    affine[:3, 2] = (origins[firsts[-1]] - origins[firsts[0]]) / (len(chosen) - 1)
    check_size((len(chosen), datasets[0].Rows, datasets[0].Columns))
    repeats = min(map(len, levels))
    if repeats < max(map(len, levels)):
        notes += ("Where only some slices of a series are repeated, the first of each is used.",)
    return Placement(np.array([levels[index][:repeats] for index in chosen]), affine, notes=notes)


def _acquisition_order(dataset: Any) -> list[float]:
    return [float(np.ravel(dataset.get(keyword) or 0)[0]) for keyword in _ORDER_OF_REPEATS]


def _levels(heights: np.ndarray, sequence: np.ndarray) -> list[list[int]]:
    """Groups frames by their position, lowest first, each group in the order of `sequence`."""
    rising = np.sort(heights)
    starts = rising[np.r_[True, np.diff(rising) > _SAME_POSITION]]
    levels: list[list[int]] = [[] for _ in starts]
    for index in sequence.tolist():
        levels[np.searchsorted(starts, heights[index], side="right") - 1].append(index)
    return levels


def _on_even_steps(heights: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the slice nearest to each step of an even grid, so that a gap does not shift what follows it."""
    step = np.median(np.diff(heights))
    if np.abs(heights - np.linspace(heights[0], heights[-1], len(heights))).max() <= _UNEVEN * step:
        return np.arange(len(heights)), ()
    grid = np.linspace(heights[0], heights[-1], round(np.ptp(heights) / step) + 1)
    nearest = np.searchsorted((heights[1:] + heights[:-1]) / 2, grid)
    return nearest, ("Some series have missing or unevenly spaced slices. Each gap is filled by the nearest slice.",)
