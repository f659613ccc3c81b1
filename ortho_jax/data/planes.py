"""The plane in which a scan is viewed."""

import dataclasses

import numpy as np

from ortho_jax.data.formats.scan import Scan

_THICK = 1.5  # Times the other sides of a voxel.
_HEAD_TO_FOOT = 2  # In RAS.


@dataclasses.dataclass(frozen=True)
class Turn:
    """Reorders a scan's axes to (slices, rows, columns), and reverses some of them."""

    axes: tuple[int, ...] = (0, 1, 2)
    steps: tuple[int, ...] = (1, 1, 1)

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """Returns a view, so that writing to it writes to `array`."""
        turned = array.transpose(*self.axes, *range(3, array.ndim))
        return turned[tuple(slice(None, None, step) for step in self.steps)]


def viewing_turn(scan: Scan, slice_axis: int | None = None) -> Turn:
    """Returns the turn that shows a scan's acquired slices as a radiologist views them.

    `slice_axis` fixes the axis of `scan.pixels` along which to slice.
    """
    if scan.affine is None or (scan.acquired_slices and len(scan.pixels) == 1):
        if slice_axis is None:
            slice_axis = _acquired_axis(scan) if scan.spacing else 0
        first = slice_axis or 0
        return Turn((first, *(axis for axis in range(3) if axis != first)))
    body_axes, signs = _orientation(scan)
    if slice_axis is None:
        slice_axis = _acquired_axis(scan)
    if slice_axis is None:
        slice_axis = axial_axis(scan)
    # Rows and columns run from head to foot, front to back, and the patient's right to left.
    rows, columns = sorted(set(range(3)) - {slice_axis}, key=lambda axis: -body_axes[axis])
    return Turn((slice_axis, rows, columns), (signs[slice_axis], -signs[rows], -signs[columns]))


def axial_axis(scan: Scan) -> int:
    """Returns the axis of `scan.pixels` that runs from foot to head, unless the scan is one slice across another."""
    body_axes, _ = _orientation(scan)
    flat = [axis for axis in range(3) if scan.pixels.shape[axis] == 1]
    return min(flat, key=body_axes.__getitem__) if flat else body_axes.index(_HEAD_TO_FOOT)


def _orientation(scan: Scan) -> tuple[list[int], list[int]]:
    """Returns, for each axis of `scan.pixels`, the nearest RAS axis and whether it runs along or against it."""
    from nibabel.orientations import io_orientation

    body_axes, signs = io_orientation(scan.affine)[::-1].T.astype(int).tolist()
    return body_axes, signs


def _acquired_axis(scan: Scan) -> int | None:
    """Returns the axis across a scan's thick slices, or across its few square ones; None if neither stands out."""
    shape, voxel = scan.pixels.shape[:3], scan.voxel_size
    if scan.acquired_slices:
        return 0
    if 1 in shape or voxel is None:
        return None
    _, second, thickest = np.sort(voxel)
    if thickest >= _THICK * second:
        return int(voxel.argmax())
    fewest, middle, most = sorted(shape)
    return shape.index(fewest) if 4 * fewest <= middle or (middle == most and 2 * fewest <= middle) else None
