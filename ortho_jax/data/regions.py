"""Cuts a case's region out of one of its scans."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ortho_jax.data import alignment, masks
from ortho_jax.data.formats.outlines import Outlines
from ortho_jax.data.formats.scan import LPS_TO_RAS, Scan, check_size
from ortho_jax.data.manifest import Region
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.planes import viewing_turn
from ortho_jax.errors import InputError, listing

_CORE = 1 / 6  # Of the cube's side: the radius around a point within which values are measured.


@dataclasses.dataclass(frozen=True)
class Cut:
    """A region's raw values, turned for viewing.

    Attributes:
      values: `(slices, rows, columns, channels)`.
      voxel_size: millimetres along the first three axes, or None if unknown.
      numbers: each voxel's structure, or 0; None if the whole cut is the region.
      names: the mask's structures, by number. Empty without a mask.
      by_voxels: whether the mask's own geometry was set aside.
    """

    values: np.ndarray
    voxel_size: np.ndarray | None
    numbers: np.ndarray | None = None
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)
    by_voxels: bool = False

    def shown_window(self) -> alignment.Window:
        """Returns the one slice that stands for the region: the middle one, or the box around the largest mask area."""
        if not self.names or self.numbers is None:
            middle = len(self.values) // 2
            return (slice(middle, middle + 1),)
        largest = int(np.count_nonzero(self.numbers, axis=(1, 2)).argmax())
        return (slice(largest, largest + 1), *alignment.bounding_window(self.numbers[largest]))


def cut_out(scan: Scan, region: Region, mask: Scan | Outlines | None, first: Scan, options: ReadOptions) -> Cut:
    """Returns a region of `scan`.

    Args:
      scan: one sequence of a case.
      region: its point, box and slice. A mask comes before a point, and a point before a box.
      mask: the decoded mask, if the case has one.
      first: the scan on which the mask, box and slice were given.
      options: the structure, the mask's alignment and the size of the cube around a point.
    """
    if len(first.pixels) == 1:  # Beside single slices, a slice column only says where they came from.
        region = dataclasses.replace(region, slice=None)
    in_own_slices = region.slice is not None or (region.box is not None and mask is None)
    turn = viewing_turn(scan, 0 if in_own_slices else None)
    numbers, by_voxels = None, False
    names: Mapping[int, str] = {}
    if mask is not None:
        structures = masks.lay_over(mask, scan, first, options)
        values, numbers, names = scan.pixels[structures.window], structures.numbers, structures.names
        by_voxels = structures.by_voxels
        if region.slice is not None:
            values, numbers = _within_slice(scan, structures, _window(scan, Region(slice=region.slice), first)[0])
    elif region.point is not None:
        turn = viewing_turn(scan)
        values, numbers = _around_point(scan, region.point, options.region_size)
    else:
        values = scan.pixels[_window(scan, region, first)]
    voxel_size = scan.voxel_size
    if voxel_size is not None:
        voxel_size = voxel_size[list(turn.axes)]
    if numbers is None:
        return Cut(turn(values), voxel_size)
    values, numbers = turn(values), turn(numbers)
    if names:
        marked = numbers.any(axis=(1, 2))
        values, numbers = values[marked], numbers[marked]
    return Cut(values, voxel_size, numbers, names, by_voxels)


def _within_slice(scan: Scan, structures: masks.Structures, slices: slice) -> tuple[np.ndarray, np.ndarray]:
    numbers = np.zeros(scan.pixels.shape[:3], np.uint8)
    numbers[structures.window] = structures.numbers
    window = alignment.bounding_window(numbers[slices])
    return scan.pixels[slices][window], numbers[slices][window]


def _window(scan: Scan, region: Region, first: Scan) -> alignment.Window:
    """Returns where a box and a slice, given in the voxels of `first`, lie in `scan`."""
    count, height, width = first.pixels.shape[:3]
    if region.slice is None and region.box is None:
        return (slice(None),)
    if region.slice is not None and not 0 <= region.slice < count:
        raise InputError(f"slice {region.slice} is not among its {count}, counted from 0")
    left, top, right, bottom = region.box or (0, 0, width, height)
    if min(right, width) <= max(left, 0) or min(bottom, height) <= max(top, 0):
        raise InputError(f"the box {region.box} is empty or outside the image")
    slices = slice(0, count) if region.slice is None else slice(region.slice, region.slice + 1)
    window = (slices, slice(max(top, 0), bottom), slice(max(left, 0), right))
    if scan is first:
        return window
    box = np.zeros((count, height, width), np.uint8)
    box[window] = 1
    return alignment.carried_over(box, first, scan)


def _around_point(scan: Scan, point: tuple[float, ...], side: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cube with a point in its middle voxel, and a ball of ones around that voxel."""
    voxel_size, shape = scan.voxel_size, np.array(scan.pixels.shape[:3])
    if scan.affine is None or voxel_size is None:
        raise InputError("its point is in scanner coordinates, but the file does not say where it lies")
    centre = np.round(np.linalg.solve(scan.affine, LPS_TO_RAS @ [*point, 1]))[2::-1].astype(int)
    if (centre < 0).any() or (centre >= shape).any():
        raise InputError(f"the point ({listing(point)}) lies outside it; points are LPS millimetres, as in DICOM")
    reach = np.where(shape > 1, side / 2 // voxel_size, 0).astype(int)
    check_size((2 * reach + 1).tolist())
    offsets = np.ix_(*[np.arange(-steps, steps + 1) for steps in reach])
    # Beyond the scan's edge its last voxel repeats, which keeps the point in the middle.
    indices = tuple(np.clip(centre[axis] + offsets[axis], 0, shape[axis] - 1) for axis in range(3))
    squared_distances = sum((offsets[axis] * voxel_size[axis]) ** 2 for axis in range(3))
    return scan.pixels[indices], np.asarray(squared_distances <= (_CORE * side) ** 2, np.uint8)
