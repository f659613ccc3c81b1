"""NumPy arrays, whose axes must be told from their sizes."""

from pathlib import Path

import numpy as np

from ortho_jax.data.formats.scan import Format, Scan, check_size, without_alpha
from ortho_jax.errors import InputError

_MOST_CHANNELS = 4  # A longer axis holds slices.


def read(path: Path) -> Scan:
    """Reads one image or volume."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    check_size(array.shape)
    return scan_of(np.array(array))


def scan_of(array: np.ndarray) -> Scan:
    """Returns the scan that an array of two to four axes holds."""
    return Scan(without_alpha(arranged(array[None])[0]), bare_array=True)


def arranged(images: np.ndarray) -> np.ndarray:
    """Returns a view of a batch of images or volumes as `(cases, slices, rows, columns, channels)`."""
    if images.ndim not in (3, 4, 5) or images.dtype.kind not in "buif":
        raise InputError(f"an image is numbers of shape (height, width[, channels]); got {images.shape[1:]}")
    if images.ndim == 3:
        return images[:, None, :, :, None]
    first_is_channels = images.shape[1] in (1, 3) or (images.ndim == 5 and images.shape[1] <= _MOST_CHANNELS)
    if images.shape[-1] > _MOST_CHANNELS:
        images = np.moveaxis(images, 1, -1) if first_is_channels else images[..., None]
    if images.ndim == 4:
        return images[:, None]
    first, second, last = images.shape[1:4]
    slices_come_last = first == second != last or 2 * last <= min(first, second)
    return np.moveaxis(images, 3, 1) if slices_come_last else images


FORMAT = Format("NumPy", (".npy",), read)
