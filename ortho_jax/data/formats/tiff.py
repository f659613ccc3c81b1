"""TIFF, with its deep pixels, stacks and stains."""

from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats import picture
from ortho_jax.data.formats.scan import Format, Scan, check_size, without_alpha

_WHITE_IS_ZERO = 0  # A photometric interpretation.


def read(path: Path) -> Scan:
    """Reads a TIFF. Its stains, and the time points of a stack, become channels."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        may_hold_stains = "C" in file.series[0].axes or bool(page.extrasamples)
        if page.bitspersample <= 8 and not may_hold_stains:
            return picture.read(path)  # Pillow knows palettes, CMYK and orientation tags.
        pixels, axes = read_pages(file)
    channel_axes = [axes.index(name) for name in ("TCS" if "Z" in axes else "CS") if name in axes]
    pixels = np.moveaxis(pixels, channel_axes, range(-len(channel_axes), 0))
    height, width = page.imagelength, page.imagewidth
    channels = int(np.prod(pixels.shape[pixels.ndim - len(channel_axes) :]))
    pixels = pixels.reshape(-1, height, width, channels)
    only_samples = channels == page.samplesperpixel
    if only_samples and pixels.dtype == np.uint8 and _is_plain_alpha(pixels):
        return picture.read(path)
    pixels = without_alpha(pixels) if only_samples else pixels
    return Scan(pixels, colour=only_samples, inverted=page.photometric == _WHITE_IS_ZERO)


def read_pages(file: Any) -> tuple[np.ndarray, str]:
    """Returns the pixels of an open `TiffFile`, and tifffile's letter for each of their axes."""
    first = file.series[0]
    alike = [series for series in file.series if series.shape == first.shape]  # Pages written one by one.
    check_size((len(alike), *first.shape))
    return np.stack([series.asarray() for series in alike]), "Q" + first.axes


def _is_plain_alpha(pixels: np.ndarray) -> bool:
    """Tells whether the last channel is transparency or a painted mask, and no stain."""
    painted = np.ptp(pixels[..., :-1]) == 0
    return bool(painted) or without_alpha(pixels) is not pixels


def _is_tiff(start: bytes) -> bool:
    return start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


FORMAT = Format("TIFF", (".tif", ".tiff"), read, recognises=_is_tiff)
