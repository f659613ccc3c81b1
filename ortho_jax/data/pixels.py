"""Pictures in the size and type that a network takes."""

import numpy as np
from PIL import Image

_NEARLY_SQUARE = 1.1  # The ratio of a pixel's sides below which it is left as it is.


def as_unit_float(images: np.ndarray) -> np.ndarray:
    """Returns uint8 images as float32 in [0, 1], and others unchanged."""
    return images.astype(np.float32) / 255 if images.dtype == np.uint8 else images


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """Returns a `(size, size, 3)` float32 image in [0, 1], by antialiased bicubic resampling."""
    return np.broadcast_to(_resampled(image, size, size), (size, size, 3))


def without_false_colour(images: np.ndarray) -> np.ndarray:
    """Returns grey that was saved as colour with one channel, so that it counts as the same image."""
    if images.shape[-1] == 3 and all(np.array_equal(images[..., 0], images[..., other]) for other in (1, 2)):
        return images[..., :1]
    return images


def in_true_proportions(slices: np.ndarray, pixel_height: float, pixel_width: float) -> np.ndarray:
    """Resamples slices with oblong pixels, and pads them to a square so that resizing keeps their shapes."""
    if max(pixel_height, pixel_width) < _NEARLY_SQUARE * min(pixel_height, pixel_width):
        return slices
    extent = np.multiply(slices.shape[1:3], (pixel_height, pixel_width))
    side = min(round(extent.max() / min(pixel_height, pixel_width)), 2 * max(slices.shape[1:3]))
    height, width = np.maximum(1, np.round(extent / extent.max() * side)).astype(int).tolist()
    top, left = (side - height) // 2, (side - width) // 2
    squares = np.zeros((len(slices), side, side, slices.shape[-1]), np.float32)
    for square, image in zip(squares, slices, strict=True):
        square[top : top + height, left : left + width] = _resampled(image, height, width)
    return squares


def _resampled(image: np.ndarray, height: int, width: int) -> np.ndarray:
    image = as_unit_float(image)
    if image.shape[:2] == (height, width):
        return image
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0)]
    resized = [np.asarray(plane.resize((width, height), Image.Resampling.BICUBIC)) for plane in planes]
    return np.stack(resized, -1).clip(0, 1)
