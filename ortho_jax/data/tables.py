"""Label tables, with their patients, masks and boxes."""

import functools
import logging
import math
import re
from pathlib import Path

from ortho_jax.data import decoding, folders
from ortho_jax.data.entries import Entry, Listing, check_count, load_file
from ortho_jax.data.feature_tables import feature_columns, list_features
from ortho_jax.data.finder import FileFinder, with_files
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.pixels import Box, Picture
from ortho_jax.data.spelling import text_key
from ortho_jax.data.spreadsheet import Sheet, column_key, names_exams, number, read_sheet, row_splits
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

_FEATURES_WITHOUT_FILES = 8


def _open(path: Path, options: ReadOptions, labelled: bool) -> tuple[Sheet, FileFinder]:
    sheet = read_sheet(path, options.named_columns, labelled)
    check_count(len(sheet.rows))
    return sheet, FileFinder(Path(options.image_root).expanduser() if options.image_root else path.parent)


def _joined(sheet: Sheet, finder: FileFinder, numeric: list[int]) -> Sheet:
    """For a table whose column of files has an unusual name, or that has a row for each patient."""
    ids = [sheet.roles[role] for role in ("path", "patient") if role in sheet.roles]
    others = [index for index in range(len(sheet.header)) if index not in (*sheet.roles.values(), *numeric)]
    return with_files(sheet, finder, ids + others)


def _images_or_features(
    sheet: Sheet, finder: FileFinder, labelled: bool, images_meant: bool
) -> tuple[Sheet, list[int]]:
    """The sheet with its files found, or else with the columns of its features."""
    if finder.finds_any(sheet.column("path")):
        return sheet, []
    numeric = feature_columns(sheet, labelled)
    if (images_meant or not numeric) and (joined := _joined(sheet, finder, numeric)) is not sheet:
        return joined, []
    names_files = any(cell.lower().endswith(decoding.SUFFIXES) for cell in sheet.rows[0])
    heading = column_key(sheet.header[sheet.roles["path"]]) if "path" in sheet.roles else ""
    # A few numbers beside images that are not found are facts about them, such as age.
    needed = _FEATURES_WITHOUT_FILES if names_files else 2 if re.match("im|scan|file|path", heading) else 1
    return sheet, numeric if len(numeric) >= needed else []


def list_table(path: Path, options: ReadOptions, labelled: bool, in_folder: bool = False) -> Listing:
    """`in_folder` says that the user gave the table's folder, and so means its images."""
    sheet, finder = _open(path, options, labelled)
    images_meant = in_folder or bool(options.image_root) or path.stem.lower() == "labels"
    sheet, features = _images_or_features(sheet, finder, labelled, images_meant)
    no_labels = InputError(f"{path} has no label column among {listing(sheet.header)}. Pass --label_column.")
    if features:
        if labelled and "label" not in sheet.roles:
            raise no_labels
        return list_features(path, sheet, features)
    if "path" not in sheet.roles:
        raise InputError(
            f"{path} has no column of image files or folders among {listing(sheet.header)}. "
            "Pass --path_column or --image_root."
        )
    written = sheet.column("path")
    names = [finder.name(name) or f"row {line}" for name, line in zip(written, sheet.lines, strict=True)]
    splits, parents = folders.split_off(names)
    labels, notes = sheet.column("label"), []
    if labelled and "label" not in sheet.roles:
        labels = folders.folder_labels(parents)[0]
        spare = [name for index, name in enumerate(sheet.header) if name and index not in sheet.roles.values()]
        if spare or len(set(labels)) < 2:
            raise no_labels
        notes.append("The table has no label column, so labels come from the folders.")
    patients, relatives = _patients(sheet, options, names, folders.folder_patients(parents, labels))
    boxes = _boxes(path, sheet)
    cut = [bool(mask or box) for mask, box in zip(sheet.column("mask"), boxes, strict=True)]
    regions = zip(written, sheet.column("mask"), boxes, sheet.column("slice"), strict=True)
    loaders = [functools.partial(_load_row, finder, options, *region) for region in regions]
    splits = row_splits(path, sheet) if "split" in sheet.roles else splits
    rows = zip(names, loaders, labels, patients, splits, relatives, map(folders.stem, names), strict=True)
    note = f"{sum(cut)} of {len(cut)} images are cut to their box, or to the box around their mask."
    return Listing(
        [Entry(*row) for row in rows],
        tuple(notes),
        masks=frozenset(map(finder.name, sheet.column("mask"))),
        regions=all(cut),
        preparation=(note,) if any(cut) else (),
    )


def _patients(sheet: Sheet, options: ReadOptions, names: list[str], by_folder: list[str]) -> tuple[list[str], ...]:
    """Each row's patient, and an id that it must also share a fold with."""
    listed = sheet.column("patient")
    slides, cases = map(list, zip(*map(folders.breakhis_patient, names), strict=True))
    by_path = slides if all(slides) else by_folder
    if len(set(map(text_key, listed))) < 2:
        return by_path if any(by_path) else listed, cases
    # Exams or lesions that each lie within one folder belong to that folder's patient.
    nested = len(set(zip(listed, by_path, strict=True))) == len(set(listed))
    exams = not options.patient_column and names_exams(sheet.header[sheet.roles["patient"]])
    if exams and nested and all(by_path) and len(set(by_path)) >= folders.MIN_PATIENT_FOLDERS:
        log.info("The folders are taken for patients. To group by the table instead, pass --patient_column.")
        return by_path, cases
    return listed, cases


def describes_folder(path: Path, options: ReadOptions) -> int:
    """2 if a table lists its folder's images, 1 if it gives the labels that their folders lack, or else 0."""
    sheet, finder = _open(path, options, labelled=True)
    if not {"label", "patient"} & set(sheet.roles) or "prediction" in sheet.header:
        return 0
    if finder.finds_any(sheet.column("path")):
        return 2
    count, joined = len(sheet.rows), _joined(sheet, finder, feature_columns(sheet, labelled=True))
    if joined is sheet or not 1 < len(set(map(text_key, sheet.column("label")))) <= count / 2:
        return 0
    parents = folders.split_off([finder.name(name) for name in joined.column("path")])[1]
    return int(len({parts[:1] for parts in parents}) in (1, count))


def _load_row(finder: FileFinder, options: ReadOptions, name: str, mask: str, box: Box | None, frame: str) -> Picture:
    if frame and not text_key(frame).isdigit():
        raise InputError(f"the slice {frame!r} is not a whole number")
    mask_path = finder.path(mask, "its mask is ") if mask else None
    return load_file(finder.path(name), options, mask_path, box, int(text_key(frame)) if frame else None)


def _boxes(path: Path, sheet: Sheet) -> list[Box | None]:
    """From left/top/right/bottom, x1/y1/x2/y2 or x/y/width/height columns."""
    if "box" in sheet.roles:
        raise InputError(f"{path}: one box column is ambiguous. Use xmin, ymin, xmax, ymax or x, y, width, height.")
    keys = {re.sub("^(b?box|roi)", "", column_key(name)): index for index, name in enumerate(sheet.header)}
    keys |= sheet.roles
    corners = ["left top right bottom", "x1 y1 x2 y2", "x0 y0 x1 y1"]
    extents = [
        f"{corner} {extent}" for corner in ("x y", "x0 y0", "x1 y1", "left top") for extent in ("width height", "w h")
    ]
    form = next((form for form in corners + extents if set(form.split()) <= set(keys)), None)
    if form is None:
        return [None] * len(sheet.rows)

    def parse(row: list[str], line: int) -> Box | None:
        cells = [row[keys[key]] for key in form.split()]
        if not any(cells):
            return None
        left, top, right, bottom = values = [number(cell) for cell in cells]
        if not all(map(math.isfinite, values)) or max(values) <= 1:
            raise InputError(f"{path}, row {line}: the box {listing(cells)} is not four numbers of pixels.")
        if form in extents:
            right, bottom = left + right, top + bottom
        return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)

    return list(map(parse, sheet.rows, sheet.lines))
