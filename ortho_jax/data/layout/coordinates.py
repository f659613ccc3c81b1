"""Boxes, points and slices, from the cells of a table."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.layout.finder import Found, sample
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.manifest import Box
from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.spelling import column_key, is_missing, text_key
from ortho_jax.errors import InputError, listing

NUMBER = re.compile(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")


def numbers_in_cell(cells: Sequence[str]) -> int:
    """Returns how many numbers each cell of a column holds, or 0 for paths and other text."""
    filled = [cell for cell in sample(cells) if not is_missing(cell) and cell.strip("[]() ")]
    if not filled or any(re.search(r"[^\d\s.,;()\[\]eE+-]", cell) for cell in filled):
        return 0
    return 1 if np.isfinite(parse_numbers(filled)).all() else len(NUMBER.findall(filled[0]))


def _numbers(sheet: Sheet, names: Sequence[str], count: int, what: str) -> np.ndarray:
    """Returns `count` numbers for each row, from one column or several. A blank row is NaN."""
    rows = list(zip(*(sheet.columns[name] for name in names), strict=True))
    if len(names) == 1:
        found = [NUMBER.findall(cell) for (cell,) in rows]
        values = np.array([list(map(float, own)) if len(own) == count else [np.nan] * count for own in found])
    else:
        values = np.stack([parse_numbers(sheet.columns[name]) for name in names], axis=1)
    for line, cells, numbers in zip(sheet.lines, rows, values, strict=True):
        if not np.isfinite(numbers).all() and not all(is_missing(cell.strip("[]() ")) for cell in cells):
            raise InputError(f"{sheet.path}, row {line}: the {what} {listing(cells)} is not {count} numbers.")
    return values


def read_points(sheet: Sheet, names: Sequence[str]) -> list[tuple[float, ...] | None]:
    """Returns each row's point, from one column or three."""
    values = _numbers(sheet, names, 3, "point")
    placeholders = (values == 0).all(axis=1) | (values == -1).all(axis=1)
    if 1 < placeholders.sum() < len(values):  # Tables write these where there is no finding.
        values[placeholders] = np.nan
    return [tuple(row.tolist()) if np.isfinite(row).all() else None for row in values]


def read_slices(sheet: Sheet, name: str) -> list[int | None]:
    """Returns each row's slice."""
    keys = ["" if is_missing(cell) or text_key(cell) == "-1" else text_key(cell) for cell in sheet.columns[name]]
    for line, key in zip(sheet.lines, keys, strict=True):
        if key and not key.isdecimal():
            raise InputError(f"{sheet.path}, row {line}: the slice {key!r} is not a whole number.")
    return [int(key) if key else None for key in keys]


def read_boxes(sheet: Sheet, names: Sequence[str], scans: Sequence[Found], request: Request) -> list[Box | None]:
    """Returns each row's box by its corners, from one column or four."""
    values = _numbers(sheet, names, 4, "box")
    drawn = np.nan_to_num(values).max(axis=1) > 1  # Tables write zeros, -1 or 0,0,1,1 where there is no box.
    if not drawn.any() and (values > 0).any():
        cause = f"{sheet.path}: the boxes are fractions of the image, and not four numbers of pixels."
        raise Ambiguous(cause, {flag("region_column", "none"): "to classify the whole images"})
    if drawn.any() and _are_extents(names, values[drawn], list(itertools.compress(scans, drawn)), request):
        values[:, 2:] += values[:, :2]
    return [
        (math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)) if has_box else None
        for (left, top, right, bottom), has_box in zip(values.tolist(), drawn, strict=True)
    ]


def _are_extents(names: Sequence[str], boxes: np.ndarray, scans: Sequence[Found], request: Request) -> bool:
    """Tells whether the last two numbers are a width and a height, and not the far corner."""
    key = column_key(names[-1])
    if len(names) > 1 or key.endswith(("xyxy", "xywh")):
        return key.endswith(("h", "height"))
    if (boxes[:, 2:] <= boxes[:, :2]).any():
        return True
    far_corners = boxes[:, :2] + boxes[:, 2:]
    for row in set(map(int, np.argsort(far_corners, axis=0)[-3:].ravel())):
        try:
            scan = scans[row].read()
        except Exception:  # It is reported later, with every other unreadable file.
            continue
        if isinstance(scan, Scan) and (far_corners[row] > np.array(scan.pixels.shape[2:0:-1]) + 1).any():
            return False
    request.account.note(
        "The boxes are read as x, y, width, height, which gives the larger of two possible regions. "
        "If they hold two corners, name their column box_xyxy."
    )
    return True
