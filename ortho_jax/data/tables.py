"""Label tables, with their masks and boxes, and tables of ready-made features."""

import collections
import functools
import logging
import math
import re
import unicodedata
from pathlib import Path

import numpy as np

from ortho_jax.data import decoding, folders
from ortho_jax.data.dataset import SPLIT_NAMES, text_key
from ortho_jax.data.entries import Entry, Listing, check_count, load_file
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.pixels import Box, Picture
from ortho_jax.data.spreadsheet import Sheet, column_key, names_role, read_sheet
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

# Row numbers and ids often follow the sorted labels, so as features they would leak them.
_NOT_A_FEATURE = re.compile(r"|unnamed\d*|(row|sample|image|record|case|study)?(id|index|idx|no|nr|number)|row|fold")
_FEATURES_WITHOUT_FILES = 8
_ROLES_BESIDE_FEATURES = ("path", "label", "patient", "split")


def list_table(path: Path, options: ReadOptions, labelled: bool) -> Listing:
    named = {role: getattr(options, f"{role}_column") for role in ("path", "label", "patient")}
    sheet = read_sheet(path, {role: name for role, name in named.items() if name and name.lower() != "none"})
    check_count(len(sheet.rows))
    if not sheet.rows:
        raise InputError(f"{path} has a header but no rows.")
    root = Path(options.image_root).expanduser() if options.image_root else path.parent
    finder = _FileFinder(root)
    written = [name.replace("\\", "/") for name in sheet.column("path")]
    if _holds_features(sheet, written, finder):
        if labelled and "label" not in sheet.roles:
            raise InputError(f"{path} has no label column among {listing(sheet.header)}. Pass --label_column.")
        return _list_features(path, sheet)
    if "path" not in sheet.roles:
        raise InputError(f"{path} has no column of image files among {listing(sheet.header)}. Pass --path_column.")
    names = [finder.name(name) or f"row {line}" for name, line in zip(written, sheet.lines, strict=True)]
    splits, parents = folders.split_off(names)
    labels, notes = sheet.column("label"), []
    if labelled and "label" not in sheet.roles:
        labels = folders.folder_labels(parents)[0]
        spare = [name for index, name in enumerate(sheet.header) if name and index not in sheet.roles.values()]
        if spare or len(set(labels)) < 2:
            raise InputError(f"{path} has no label column among {listing(sheet.header)}. Pass --label_column.")
        notes.append("The table has no label column, so labels come from the folders.")
    patients, relatives = sheet.column("patient"), [""] * len(names)
    if "patient" not in sheet.roles:
        patients, relatives = map(list, zip(*map(folders.breakhis_patient, names), strict=True))
        patients = patients if all(patients) else folders.folder_patients(parents, labels)
    boxes = _boxes(path, sheet)
    cut = [bool(mask or box) for mask, box in zip(sheet.column("mask"), boxes, strict=True)]
    if any(cut):
        notes.append(f"{sum(cut)} of {len(cut)} images are cut to their box, or to the box around their mask.")
    regions = zip(written, sheet.column("mask"), boxes, sheet.column("slice"), strict=True)
    loaders = [functools.partial(_load_row, finder, options, *region) for region in regions]
    splits = _splits(path, sheet) if "split" in sheet.roles else splits
    entries = [Entry(*row) for row in zip(names, loaders, labels, patients, splits, relatives, strict=True)]
    masks = frozenset(finder.name(mask.replace("\\", "/")) for mask in sheet.column("mask"))
    return Listing(entries, tuple(notes), masks=masks, regions=all(cut))


def names_images(path: Path) -> bool:
    """Whether a table found in an image folder describes that folder's images."""
    try:
        sheet = read_sheet(path, {})
    except InputError:
        return False
    finder = _FileFinder(path.parent)
    described = bool({"label", "patient"} & set(sheet.roles)) and "prediction" not in sheet.header
    return described and any(finder.matches(name.replace("\\", "/")) for name in sheet.column("path")[:20])


def _load_row(
    finder: "_FileFinder", options: ReadOptions, name: str, mask: str, box: Box | None, frame: str
) -> Picture:
    if frame and not text_key(frame).isdigit():
        raise InputError(f"the slice {frame!r} is not a whole number")
    mask_path = finder.path(mask.replace("\\", "/"), "its mask is ") if mask else None
    return load_file(finder.path(name), options, mask_path, box, int(text_key(frame)) if frame else None)


class _FileFinder:
    """Finds a table's files despite letter case, a missing extension or another machine's folders."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @staticmethod
    def _parts(name: str) -> list[str]:
        parts = unicodedata.normalize("NFC", folders.stem(name)).split("/")
        return [part.strip().lstrip("0") if part.isdigit() else part.strip() for part in parts]  # Excel drops zeros.

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for name in folders.walk(self.root):
            if decoding.is_image(self.root / name):
                index[self._parts(name)[-1]].append(name)
        return index

    def matches(self, name: str) -> list[str]:
        if not name or (self.root / name).is_file():
            return [name] if name else []
        wanted = [part for part in self._parts(name) if part != "."]
        # One path must end the other: class_a/1.png is no stand-in for a missing class_b/1.png.
        found = [
            candidate
            for candidate in self._by_stem.get(wanted[-1] if wanted else "", [])
            if all(a == b for a, b in zip(self._parts(candidate)[::-1], wanted[::-1], strict=False))
        ]
        return [c for c in found if c.casefold().endswith(name.casefold().rsplit("/")[-1])] or found

    def name(self, name: str) -> str:
        found = self.matches(name)
        return found[0] if len(found) == 1 else name

    def path(self, name: str, subject: str = "") -> Path:
        found = self.matches(name)
        if len(found) != 1:
            raise InputError(subject + (f"ambiguous: {listing(found, 3)}" if found else "missing"))
        return self.root / found[0]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _boxes(path: Path, sheet: Sheet) -> list[Box | None]:
    """From left/top/right/bottom, x1/y1/x2/y2 or x/y/width/height columns."""
    if "box" in sheet.roles:
        raise InputError(f"{path}: one box column is ambiguous. Use xmin, ymin, xmax, ymax or x, y, width, height.")
    keys = {re.sub("^(b?box|roi)", "", column_key(name)): index for index, name in enumerate(sheet.header)}
    keys |= sheet.roles
    corners = ["left top right bottom", "x1 y1 x2 y2", "x0 y0 x1 y1"]
    extents = [f"{corner} {extent}" for corner in ("x y", "left top") for extent in ("width height", "w h")]
    form = next((form for form in corners + extents if set(form.split()) <= set(keys)), None)
    if form is None:
        return [None] * len(sheet.rows)

    def parse(row: list[str], line: int) -> Box | None:
        cells = [row[keys[key]] for key in form.split()]
        if not any(cells):
            return None
        left, top, right, bottom = values = [_number(cell) for cell in cells]
        if not all(map(math.isfinite, values)) or max(values) <= 1:
            raise InputError(f"{path}, row {line}: the box {listing(cells)} is not four numbers of pixels.")
        if form in extents:
            right, bottom = left + right, top + bottom
        return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)

    return list(map(parse, sheet.rows, sheet.lines))


def _splits(path: Path, sheet: Sheet) -> list[str]:
    cells = [text_key(cell) or "train" for cell in sheet.column("split")]
    unknown = sorted(set(cells) - set(SPLIT_NAMES))
    if unknown:
        column = sheet.header[sheet.roles["split"]]
        raise InputError(f"{path}: column {column!r} holds {listing(unknown)}, not train, validation or test.")
    return [SPLIT_NAMES[cell] for cell in cells]


def _feature_columns(sheet: Sheet) -> list[int]:
    """The columns without a role that hold mostly numbers."""
    sample = sheet.rows[:20]
    return [
        index
        for index, name in enumerate(sheet.header)
        if index not in map(sheet.roles.get, _ROLES_BESIDE_FEATURES)
        and not names_role(name, _ROLES_BESIDE_FEATURES)
        and not _NOT_A_FEATURE.fullmatch(column_key(name))
        and 2 * sum(math.isfinite(_number(row[index])) for row in sample) > len(sample)
    ]


def _holds_features(sheet: Sheet, names: list[str], finder: _FileFinder) -> bool:
    """A table that names image files is about them, unless they are absent and the numbers many."""
    count = len(_feature_columns(sheet))
    needed = _FEATURES_WITHOUT_FILES if any(cell.lower().endswith(decoding.SUFFIXES) for cell in sheet.rows[0]) else 1
    return count >= needed and not any(finder.matches(name) for name in names[:20])


def _list_features(path: Path, sheet: Sheet) -> Listing:
    columns = _feature_columns(sheet)
    features = np.array([[_number(row[index]) for index in columns] for row in sheet.rows], np.float32)
    faults = [f"row {sheet.lines[r]} of {sheet.header[columns[c]]}" for r, c in np.argwhere(~np.isfinite(features))]
    if faults:
        raise InputError(f"{path}: these features are not numbers: {listing(faults)}.")
    used = {*columns, *map(sheet.roles.get, _ROLES_BESIDE_FEATURES)}
    unused = [name or "(unnamed)" for index, name in enumerate(sheet.header) if index not in used]
    if unused:
        log.info("Not used as features: %s.", listing(unused))
    names = [name or f"row {line}" for name, line in zip(sheet.column("path"), sheet.lines, strict=True)]
    rows = zip(names, sheet.column("label"), sheet.column("patient"), _splits(path, sheet), strict=True)
    entries = [Entry(name, None, label, patient, split) for name, label, patient, split in rows]
    return Listing(entries, arrays=features, feature_names=tuple(sheet.header[index] for index in columns))
