"""The structures of a mask: which are chosen, and where they lie on a scan."""

import dataclasses
import fnmatch
from collections.abc import Mapping

import numpy as np

from ortho_jax.data.alignment import EmptyMask, Window, bounding_window, paint, sets_geometry_aside
from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats.outlines import Outlines
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.options import ReadOptions, comma_list
from ortho_jax.errors import InputError, listing

_WHITE = 200
_MOST_STRUCTURES = 16  # A mask with more values numbers its objects, or is a JPEG.


@dataclasses.dataclass(frozen=True)
class Structures:
    """Numbered structures on a scan's own grid.

    Attributes:
      window: the smallest part of the scan that holds them all.
      numbers: for each voxel of the window, its structure's number, or 0.
      names: by number.
      by_voxels: whether the mask's own geometry was set aside, because it is a default one.
    """

    window: Window
    numbers: np.ndarray
    names: Mapping[int, str]
    by_voxels: bool = False


def lay_over(mask: Scan | Outlines, scan: Scan, drawn_on: Scan, options: ReadOptions) -> Structures:
    """Returns the chosen structures of a mask on the grid of `scan`.

    `drawn_on` is the scan that the mask belongs to: `scan` itself, or the first sequence of its case.
    """
    numbers = np.zeros(scan.pixels.shape[:3], np.uint8)
    by_voxels = False
    if isinstance(mask, Outlines):
        chosen = _choose(mask.names, options.structure, all_by_default=False)
        names = dict(enumerate(dict.fromkeys(chosen.values()), 1))
        number_of = {name: number for number, name in names.items()}
        drawn = {own: mask.mask(own, drawn_on) for own in chosen}
        # Small structures come last, so that one inside another survives.
        for own in sorted(drawn, key=lambda own: -np.count_nonzero(drawn[own].pixels)):
            part = drawn[own].pixels[..., 0] * np.uint8(number_of[chosen[own]])
            paint(numbers, part, drawn[own].affine, scan, drawn_on, options)
    else:
        part, names = _label_map(mask, options.structure)
        paint(numbers, part, mask.affine, scan, drawn_on, options)
        by_voxels = sets_geometry_aside(mask, drawn_on, options.mask_alignment)
    window = bounding_window(numbers)
    return Structures(window, numbers[window].copy(), names, by_voxels)


def foreground(pixels: np.ndarray) -> np.ndarray:
    """Returns a mask's `(slices, rows, columns)` values, with 0 for its background however that was saved."""
    corners = pixels[0, [0, 0, -1, -1], [0, -1, 0, -1]]
    # A colour map or a palette gives the background a colour other than black.
    if corners.any() and (corners == corners[0]).all() and (pixels != corners[0]).any():
        pixels = np.maximum(pixels, corners[0]) - np.minimum(pixels, corners[0])
    values = pixels.max(-1) if pixels.shape[-1] > 1 else pixels[..., 0]
    threshold = 0
    if values.dtype == np.uint8 and values.max() >= _WHITE:
        # JPEG leaves ringing of many values around a white mask, while a label map has a few.
        threshold = values.max() // (2 if len(np.unique(values)) > _MOST_STRUCTURES else 16)
    return np.where(values > threshold, values, 0)


def _label_map(mask: Scan, wanted: str) -> tuple[np.ndarray, dict[int, str]]:
    """Renumbers a mask's chosen values from 1, and names them."""
    pixels = mask.pixels
    if not mask.colour and pixels.shape[-1] > 1 and pixels.max() == 1:  # A channel for each structure.
        pixels = pixels * np.arange(1, pixels.shape[-1] + 1, dtype=np.int16)
    values = foreground(pixels)
    window = bounding_window(values)
    present = np.unique(values[window])
    present = present[present > 0]
    numbers = np.zeros(values.shape, np.uint8)
    if (present % 1).any():  # Probabilities, or a mask that was resampled smoothly.
        numbers[window] = values[window] >= present.max() / 2
        return numbers, {1: "1"}
    if not wanted and (len(present) > _MOST_STRUCTURES or (len(present) == 1 and present[0] >= _WHITE)):
        numbers[window] = values[window] > 0
        return numbers, {1: "1"}
    chosen = _choose({int(value): str(int(value)) for value in present}, wanted, all_by_default=True)
    names = dict(enumerate(dict.fromkeys(chosen.values()), 1))
    for number, name in names.items():
        numbers[window][np.isin(values[window], [value for value in chosen if chosen[value] == name])] = min(
            number, 255
        )
    return numbers, names


def _choose(names: Mapping[int, str], wanted: str, *, all_by_default: bool) -> dict[int, str]:
    """Returns the structures to use, each with a name that is the same in every case."""
    if not names:
        raise EmptyMask("its mask is empty")
    if wanted.lower() == "all" or (all_by_default and not wanted):
        return dict(names)
    if not wanted:
        if len(names) == 1:
            return dict.fromkeys(names, "1")
        readings = {flag("structure", name): "for this one alone" for name in list(names.values())[:12]}
        readings[flag("structure", "all")] = "for the box around them all"
        raise Ambiguous(f"A mask holds several structures: {listing(names.values(), 20)}.", readings)
    chosen = {}
    for pattern in reversed(comma_list(wanted)):
        for number, name in names.items():
            if name.lower() == pattern.lower() or fnmatch.fnmatchcase(name.lower(), pattern.lower()):
                chosen[number] = pattern
    if not chosen:
        raise InputError(f"its mask has no structure {wanted!r}, only {listing(names.values(), 20)}")
    return chosen
