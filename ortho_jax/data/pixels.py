"""From a scan to one image: its slice, its intensities, its region and its size."""

import dataclasses

import numpy as np
from PIL import Image

from ortho_jax.data.decoding import Scan
from ortho_jax.data.options import CT_WINDOW, ReadOptions
from ortho_jax.errors import InputError

Box = tuple[int, int, int, int]  # Left, top, right, bottom; the last two exclusive.

_PERCENTILES = (0.5, 99.5)
_WHITE = 200
_MOST_LABELS = 16
_AIR = -500  # Hounsfield units. No other modality is this negative over much of a scan.


@dataclasses.dataclass(frozen=True)
class Picture:
    """`(height, width, 1 or 3)` pixels, uint8 or float32 in [0, 1], and how they were made.

    Attributes:
      modality: "ct" or "other" for a deep image.
      guessed: whether the values alone decided between those.
      notes: the rules that applied, for the user to read.
    """

    image: np.ndarray
    patient: str = ""
    modality: str = ""
    guessed: bool = False
    notes: tuple[str, ...] = ()


def render(
    scan: Scan, options: ReadOptions, mask: Scan | None = None, box: Box | None = None, frame: int | None = None
) -> Picture:
    """Scales the intensities over the whole scan, then cuts out the slice and the region."""
    notes: list[str] = []
    count = len(scan.pixels)
    if scan.timed:
        notes.append("Of each time series, the first time point is used.")
    if count > 1 and frame is None:
        rule = "the middle one" if mask is None else "the one with the largest mask area"
        notes.append(f"Of each volume or multi-frame file one slice is used: {rule}.")
    if frame is not None and not 0 <= frame < count:
        raise InputError(f"slice {frame} is not among its {count}, counted from 0")
    frame, box = _as_displayed(scan, frame, box)
    if mask is not None:
        frame, box = _masked_region(mask, scan, frame)
    image, modality, guessed = scan.pixels[count // 2 if frame is None else frame], "", False
    if box is not None:
        left, top, right, bottom = box
        image = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
        if image.size == 0:
            raise InputError(f"the box {box} is empty or outside the image")
    if image.dtype != np.uint8:
        modality = scan.modality or options.modality or ("ct" if options.window else "")
        if guessed := not modality:
            modality = "ct" if np.mean(scan.pixels < _AIR) > 0.01 else "other"
        low, high = (options.window or CT_WINDOW) if modality == "ct" else _robust_range(scan.pixels)
        image = np.clip(np.nan_to_num((image.astype(np.float32) - low) / (high - low)), 0, 1)
        notes.append(
            f"CT values are windowed from {low:g} to {high:g} Hounsfield units."
            if modality == "ct"
            else "Deep images other than CT are scaled between each scan's own 0.5th and 99.5th percentiles."
        )
    if scan.inverted:
        image = (255 if image.dtype == np.uint8 else 1) - image
    # Grey saved as colour must count as the same image.
    if image.shape[-1] == 3 and (image[..., 1:] == image[..., :1]).all():
        image = image[..., :1]
    return Picture(np.array(image, order="C"), scan.patient, modality, guessed, tuple(notes))


def _as_displayed(scan: Scan, frame: int | None, box: Box | None) -> tuple[int | None, Box | None]:
    """A table counts in the file's own voxels, which decoding may have turned."""
    count, height, width, _ = scan.pixels.shape
    if scan.mirrored is None:
        if box is not None or (frame is not None and count > 1):
            raise InputError("it is not stored as axial slices, so a box or slice is ambiguous; give a mask")
        return frame, box
    if frame is not None and scan.mirrored[0]:
        frame = count - 1 - frame
    if box is not None:
        left, top, right, bottom = box
        top, bottom = (height - bottom, height - top) if scan.mirrored[1] else (top, bottom)
        left, right = (width - right, width - left) if scan.mirrored[2] else (left, right)
        box = left, top, right, bottom
    return frame, box


def _robust_range(pixels: np.ndarray) -> tuple[float, float]:
    values = pixels[np.isfinite(pixels)].astype(np.float32)
    if values.size == 0:
        raise InputError("it has no finite pixel")
    low, high = np.percentile(values, _PERCENTILES).tolist()
    if low == high:  # Nearly all background.
        low, high = float(values.min()), float(values.max())
    return (low, high) if high > low else (low, low + 1)


def _masked_region(mask: Scan, scan: Scan, frame: int | None) -> tuple[int, Box]:
    if mask.pixels.shape[:3] != scan.pixels.shape[:3]:
        raise InputError(f"its mask has shape {mask.pixels.shape[:3]}, not {scan.pixels.shape[:3]}")
    values, corners = mask.pixels, mask.pixels[0, [0, 0, -1, -1], [0, -1, 0, -1]]
    # A colour map or a palette gives the background a colour other than black.
    if corners.any() and (corners == corners[0]).all() and (values != corners[0]).any():
        values = np.maximum(values, corners[0]) - np.minimum(values, corners[0])
    values = values.max(-1)
    threshold = 0
    if values.dtype == np.uint8 and values.max() >= _WHITE:
        # JPEG leaves ringing of many values around a white mask, while a label map has a few.
        threshold = values.max() // (2 if len(np.unique(values)) > _MOST_LABELS else 16)
    inside = values > threshold
    frame = int(inside.sum((1, 2)).argmax()) if frame is None else frame
    rows, columns = np.nonzero(inside[frame : frame + 1].any(0))
    if rows.size == 0:
        raise InputError("its mask is empty")
    return frame, (int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)


def as_unit_float(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / 255 if images.dtype == np.uint8 else images


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """A `(size, size, 3)` float32 image in [0, 1], by antialiased bicubic resampling."""
    image = as_unit_float(image)
    if image.shape[:2] != (size, size):
        planes = [Image.fromarray(p).resize((size, size), Image.Resampling.BICUBIC) for p in np.moveaxis(image, -1, 0)]
        image = np.stack([np.asarray(plane) for plane in planes], -1).clip(0, 1)
    return np.broadcast_to(image, (size, size, 3))
