"""Decides which columns of a table lead to its images, or that it has none."""

import dataclasses
import re
from collections.abc import Sequence

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout import headings
from ortho_jax.data.layout.feature_tables import numeric_columns
from ortho_jax.data.layout.finder import Finder, Found, Unfound, sample
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.layout.table_regions import names_masks
from ortho_jax.data.options import comma_list, is_none
from ortho_jax.data.spelling import column_key
from ortho_jax.errors import InputError, listing

_PLAINLY_FEATURES = 30  # Numeric columns. No one keeps so many notes beside a list of images.
_ID_HEADINGS = (*headings.IMAGE_HEADINGS, Heading.NAME, *headings.PATIENT_HEADINGS)


def choose_path_columns(sheet: Sheet, finder: Finder, request: Request, *, images_meant: bool) -> list[str]:
    """Returns a column for each sequence, or none for a table of features.

    `images_meant` says that the user gave the images' folder, so that the table is about them.
    """
    typed = request.options.path_column
    if typed:
        return [] if is_none(typed) else headings.named(sheet, typed)
    if files := _file_columns(sheet, finder, request):
        return files
    images_meant = images_meant or bool(request.options.image_root) or sheet.path.stem.lower() == "labels"
    return _ids_or_features(sheet, finder, request, images_meant)


def _ids_or_features(sheet: Sheet, finder: Finder, request: Request, images_meant: bool) -> list[str]:
    """Decides about a table without paths that exist. Its numbers are features only if nothing speaks of images."""
    features, has_root = numeric_columns(sheet), bool(request.options.image_root)
    measured = [name for name in features if len(set(sheet.columns[name])) > 2]
    plainly_features = len(measured) >= _PLAINLY_FEATURES or re.search("feature|radiomic", sheet.path.stem.lower())
    if features and plainly_features and not images_meant:
        return []
    near_images = has_root or finder.sees_images()
    about_images = [name for name, cells in sheet.columns.items() if finder.holds_paths(cells)]
    about_images += headings.headed(sheet, *headings.IMAGE_HEADINGS)
    as_features = {flag("path_column", "none"): f"to classify the numbers in {listing(features, 4)}, and no image"}
    if near_images and (column := id_column(sheet, finder, request)):
        if images_meant or about_images or not features or len(sheet.columns) == 2:
            return [column]
        readings = {flag("path_column", column): "to classify the images that it names"}
        raise Ambiguous(f"{sheet.path} holds numbers, and its ids also name images beside it.", readings | as_features)
    unique = [
        name for name, cells in sheet.columns.items() if name not in features and len(set(cells)) == len(cells) > 2
    ]
    ids = about_images + headings.headed(sheet, *_ID_HEADINGS) + unique
    speaks_of_images = (near_images and (images_meant or ids)) or (about_images and not plainly_features)
    if features and not speaks_of_images:
        if unread := next(filter(None, (finder.file_named_by(sheet.columns[name]) for name in ids)), ""):
            cause = f"The ids of {sheet.path} name files such as {unread}, whose format is not read. Convert them."
            raise Ambiguous(cause, as_features)
        return []
    cause = _nothing_found(sheet, (ids or list(sheet.columns))[0], finder, near_images)
    if features and not has_root:
        raise Ambiguous(cause, {"--image_root=DIR": "if the images lie elsewhere"} | as_features)
    raise InputError(cause)


def _nothing_found(sheet: Sheet, column: str, finder: Finder, near_images: bool) -> str:
    example = next(iter(sample(sheet.columns[column])), "")
    nearest = finder.nearest(example) if near_images else ""
    comparison = f"and the nearest file is {nearest}" if nearest else f"and {finder.root} holds no image"
    return (
        f"No column of {sheet.path} leads to its images. In {column!r}, {example} is missing, {comparison}. "
        "Correct the ids, or pass --path_column or --image_root."
    )


def _file_columns(sheet: Sheet, finder: Finder, request: Request) -> list[str]:
    """Returns the columns whose cells are paths or file names that exist, without those of masks."""
    regions = set(map(column_key, comma_list(request.options.region_column)))
    written = [
        name
        for name, cells in sheet.columns.items()
        if finder.holds_paths(cells) and not names_masks(name) and column_key(name) not in regions
    ]
    usual = [name for heading in headings.IMAGE_HEADINGS for name in headings.headed(sheet, heading)]
    distinct: dict[tuple[str, ...], str] = {}  # Columns that lead to the same files are one.
    for name in dict.fromkeys([*usual, *written]):
        cells = sheet.columns[name]
        if not (finder.leads_straight(cells) or finder.sees_images()):
            continue
        found = [scan for own in finder.find(cells[:: 1 + len(cells) // 20]) for scan in own]
        if not all(isinstance(scan, Unfound) for scan in found):
            distinct.setdefault(tuple(scan.address for scan in found), name)
    files = [name for name in distinct.values() if name in written] or list(distinct.values())[:1]
    if len(files) > 1 and set(files) & set(usual):
        readings = {flag("path_column", name): f"holds {headings.examples(sheet.columns[name])}" for name in files}
        readings[flag("path_column", ",".join(files))] = "if they are the sequences of one case"
        raise Ambiguous(f"{sheet.path}: the path could be any of {listing(files)}.", readings)
    if files and not set(files) & set(usual):  # A sequence whose files are all missing must not go unnoticed.
        return [name for name in written if name in files or "/" in "".join(sample(sheet.columns[name]))]
    return files


def id_column(sheet: Sheet, finder: Finder, request: Request) -> str | None:
    """Returns the column whose ids name most rows' files or folders, if there is one."""
    typed = request.options.patient_column
    usual = headings.named(sheet, typed) if typed and not is_none(typed) else []
    usual += [name for heading in _ID_HEADINGS for name in headings.headed(sheet, heading)]
    others = [
        name
        for name, cells in sheet.columns.items()
        if not headings.is_headed(name, *headings.LABEL_HEADINGS, Heading.BACKGROUND, Heading.SPLIT)
        and 2 * len(set(cells)) > len(cells)
        and not names_masks(name)
        and name not in usual
    ]
    for names, by_number in ((usual + others, False), (usual, True)):
        shares = {name: finder.share_found(sheet.columns[name], by_number=by_number) for name in names}
        matching = [name for name, share in shares.items() if share > 0.5]
        # Numbers in a column of no usual name may match by chance, and the most exact match has most distinct ids.
        matching = [name for name in matching if name in usual or not _is_counted(sheet.columns[name])] or matching
        if len(matching) > 1 and all(_is_counted(sheet.columns[name]) and name not in usual for name in matching):
            readings = {
                flag("path_column", name): f"holds {headings.examples(sheet.columns[name])}" for name in matching
            }
            raise Ambiguous(f"{sheet.path}: the numbers in {listing(matching)} all match the images' names.", readings)
        if matching:
            return max(matching, key=lambda name: len(set(sheet.columns[name])))
    return None


def _is_counted(cells: Sequence[str]) -> bool:
    return all(cell.isdigit() for cell in cells)


@dataclasses.dataclass(frozen=True)
class Located:
    """A table with a row for each scan.

    Attributes:
      scans: for each path column, each row's scan.
      by_folder: whether rows named folders or patients, which could hold several scans each.
    """

    sheet: Sheet
    scans: dict[str, list[Found]]
    by_folder: bool = False


def locate(sheet: Sheet, columns: Sequence[str], finder: Finder, request: Request) -> Located:
    """Finds each row's scans. A row that names a folder of several scans becomes a row for each."""
    found = {}
    for name in columns:
        by_number = headings.is_headed(name, *_ID_HEADINGS) or bool(
            request.options.path_column or request.options.patient_column
        )
        per_row = finder.find(sheet.columns[name], by_number=by_number)
        found[name] = [
            own or [Unfound(f"row {line}", "missing")] for own, line in zip(per_row, sheet.lines, strict=True)
        ]
    if len(columns) > 1:
        return Located(sheet, {name: list(map(_one_scan, per_row)) for name, per_row in found.items()})
    ((name, per_row),) = found.items()
    if all(len(own) == 1 for own in per_row):
        return Located(sheet, {name: [own[0] for own in per_row]})
    rows = [row for row, own in enumerate(per_row) for _ in own]
    return Located(sheet.take(rows), {name: [scan for own in per_row for scan in own]}, by_folder=True)


def _one_scan(found: Sequence[Found]) -> Found:
    if len(found) == 1:
        return found[0]
    names = listing((scan.name for scan in found), 3)
    return Unfound(found[0].name, f"a sequence is one file or DICOM series, but its folder holds {names}")
