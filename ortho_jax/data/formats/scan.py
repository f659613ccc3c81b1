"""What every format is read into, and how a format describes itself."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ortho_jax.data.options import MAX_PIXELS
from ortho_jax.errors import InputError

# DICOM and ITK count towards the patient's left and back. NIfTI and `Scan.affine` count the other way.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclasses.dataclass(frozen=True)
class Scan:
    """A file's pixels in the file's own order, and what its header says about them.

    Attributes:
      pixels: `(slices, rows, columns, channels)`. uint8 values are shown as they are, and all others are scaled.
      affine: the 4x4 matrix from (column, row, slice) to RAS millimetres, if the file says where it lies.
      spacing: a voxel's size in millimetres along (column, row, slice), if the file gives that but no position.
      colour: whether three channels are red, green and blue. Other channels are stains, sequences or time points.
      modality: "ct", "other", or "" where the format does not say.
      inverted: whether low values are meant to look bright.
      acquired_slices: whether the format stores slices in the plane in which they were acquired.
      bare_array: whether it is an array without a header, whose floats may be display values.
      facts: header fields that should not predict a label, such as the scanner's maker.
      notes: sentences for the user about how the file was read.
    """

    pixels: np.ndarray
    affine: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    colour: bool = True
    modality: str = ""
    inverted: bool = False
    acquired_slices: bool = False
    bare_array: bool = False
    facts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def voxel_size(self) -> np.ndarray | None:
        """Millimetres along the first three axes of `pixels`, or None if the file does not say."""
        if self.affine is not None:
            return np.linalg.norm(self.affine[:3, :3], axis=0)[::-1]
        return None if self.spacing is None else np.array(self.spacing[::-1], float)


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file.

    Attributes:
      name: as users know it.
      suffixes: in lower case, with the dot.
      read: returns a file's `Scan`. It may raise anything, and the reader names the file.
      recognises: tells the format from a file's first 132 bytes, whatever the file's name.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path], Scan]
    recognises: Callable[[bytes], bool] = lambda start: False


def check_size(shape: Sequence[int]) -> None:
    """Refuses a file whose header announces too many pixels, before they are decoded."""
    if math.prod(map(int, shape)) > MAX_PIXELS:
        raise InputError(f"{'x'.join(map(str, shape))} is past the limit of {MAX_PIXELS:,} pixels")


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Drops the last of two or four channels if it is mostly opaque, for formats that also keep stains there."""
    last = pixels[..., -1]
    if pixels.shape[-1] in (2, 4) and np.mean(last == last.max()) >= 0.5:
        return pixels[..., :-1]
    return pixels


def as_measured(voxels: np.ndarray) -> np.ndarray:
    """Returns a volume's values in a type that marks them as measurements, even if the file stores 8 bits."""
    if voxels.dtype.itemsize == 1:
        return voxels.astype(np.int16)
    if voxels.dtype.itemsize == 8:
        return voxels.astype(np.float32)
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


def completed_affine(directions: np.ndarray, origin: Sequence[float]) -> np.ndarray:
    """Returns the 4x4 matrix of two or three axes, each a column of `directions`.

    A missing or zero axis, as files of one slice have, is put at right angles to the others.
    """
    affine = np.eye(4)
    affine[:3, :3] = 0
    affine[: directions.shape[0], : directions.shape[1]] = np.nan_to_num(directions)
    affine[: len(origin), 3] = origin
    for axis in np.flatnonzero(~affine[:3, :3].any(axis=0)):
        normal = np.cross(affine[:3, (axis + 1) % 3], affine[:3, (axis + 2) % 3])
        affine[:3, axis] = normal / np.linalg.norm(normal) if normal.any() else np.eye(3)[axis]
    return affine
