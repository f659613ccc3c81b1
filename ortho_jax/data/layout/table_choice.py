"""Chooses, among the tables in a folder, those that describe its images."""

import re
from collections.abc import Sequence
from pathlib import Path

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats import registry
from ortho_jax.data.layout import headings, joining
from ortho_jax.data.layout.finder import Finder
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.identifiers import MIN_GROUPS, is_id_column
from ortho_jax.data.layout.inventory import Inventory
from ortho_jax.data.layout.levels import Folders
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import WORKBOOKS, EmptyTable, Sheet
from ortho_jax.data.layout.table_paths import Located, choose_path_columns, locate
from ortho_jax.data.manifest import Cases
from ortho_jax.data.options import is_none
from ortho_jax.errors import InputError, listing

_MOST_NESTED_TABLES = 4  # More, below the top folder, are notes on single cases.
_OUTPUT = re.compile("submission|prediction|readme|licen[sc]e", re.IGNORECASE)


def sheets_about(finder: Finder, request: Request) -> list[Sheet]:
    """Returns the tables to read a folder by, the one with the labels first."""
    inventory = finder.inventory
    on_top = [name for name in inventory.tables if "/" not in name]
    nested = inventory.tables if len(inventory.tables) <= _MOST_NESTED_TABLES else []
    paths = [inventory.root / name for name in on_top or nested if not _OUTPUT.search(name)]
    # A labels.txt often lists only the names of the classes.
    official = [path for path in paths if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]
    official = [path for path in official if path.parent == inventory.root]
    sheets = [headings.open_sheet(path, request) for path in official]
    others = [sheet for path in paths if path not in official and (sheet := _try_sheet(path, inventory, request))]
    if len(sheets) == 1:
        return sheets + _with_patients(sheets[0], others, finder, request)
    fitting = {sheet.path: located for sheet in others if (located := _fit(sheet, finder, request))}
    labelled = [
        sheet for sheet in others if sheet.path in fitting and _gives_labels(fitting[sheet.path], finder, request)
    ]
    complete = [sheet for sheet in others if sheet.path in fitting and _covers(fitting[sheet.path], inventory)]
    unmatched = [
        sheet for sheet in others if re.search("label|truth", sheet.path.stem.lower()) and len(sheet.columns) > 1
    ]
    if request.labelled and not (sheets or labelled or complete) and not _named_classes(inventory):
        return unmatched[:1]  # Reading it tells why it does not fit.
    sheets = sheets or labelled or complete[:1]
    sheets.sort(key=lambda sheet: joining.split_in_name(sheet.path) != "train")
    splits = [joining.split_in_name(sheet.path) for sheet in sheets]
    are_splits = all(splits) and len(set(splits)) == len(splits)
    if len(sheets) > 1 and not are_splits:
        sheets = [sheet for sheet in sheets if not _is_metadata(sheet, request)] or sheets
    if len(sheets) > 1 and not are_splits:
        root = flag("image_root", inventory.root)
        readings = {f"{flag('data', sheet.path)} {root}": f"has {listing(sheet.columns, 5)}" for sheet in sheets}
        readings[f"{flag('data', ','.join(str(sheet.path) for sheet in sheets))} {root}"] = "to read them together"
        raise Ambiguous(
            f"{inventory.root} holds several label tables: {listing(sheet.path.name for sheet in sheets)}.", readings
        )
    rest = [sheet for sheet in others if not any(sheet is chosen for chosen in sheets)]
    return sheets + _with_patients(sheets[0], rest, finder, request) if sheets else []


def _is_metadata(sheet: Sheet, request: Request) -> bool:
    """Tells whether a table is named as notes on the images, and has no column that is named as labels."""
    has_labels = request.options.label_column or headings.headed(sheet, *headings.LABEL_HEADINGS)
    return "meta" in sheet.path.stem.lower() and not has_labels


def _named_classes(inventory: Inventory) -> set[str]:
    """Returns the classes that the folders plainly give, if they do."""
    try:
        level = Folders.of(list(inventory.scans)).class_level()
    except Ambiguous:
        return set()
    if level is None or len(level) < 2 or (level.is_coded and len(level) >= MIN_GROUPS):
        return set()
    return level.distinct


def _with_patients(main: Sheet, others: Sequence[Sheet], finder: Finder, request: Request) -> list[Sheet]:
    """Returns a second table that gives the patients which the first lacks, if there is one."""
    if headings.headed(main, *headings.PATIENT_HEADINGS):
        return []
    for sheet in others:
        if headings.headed(sheet, Heading.PATIENT, Heading.EXAM) and _fit(sheet, finder, request):
            try:
                joined = joining.join(main, sheet)
            except InputError:
                continue
            patients = headings.headed(joined, Heading.PATIENT)
            usable = all(joined.columns[patients[0]]) if patients else headings.headed(joined, Heading.EXAM)
            if len(joined) == len(main) and usable:
                return [sheet]
    return []


def _try_sheet(path: Path, inventory: Inventory, request: Request) -> Sheet | None:
    try:
        sheet = headings.open_sheet(path, request)
    except InputError as error:
        # Passing over a label table would lose its patients and its test split.
        if request.labelled and not isinstance(error, EmptyTable) and _may_list_images(path, inventory):
            raise InputError(f"{error} If it is no label table, move it out of the folder.") from error
        return None
    return None if "prediction" in sheet.columns else sheet


def _may_list_images(path: Path, inventory: Inventory) -> bool:
    """Tells whether a table that cannot be read mentions many of the images. A workbook always may."""
    if path.suffix.lower() in WORKBOOKS:
        return True
    with path.open("rb") as file:
        opening = file.read(2**20).replace(b"\0", b"").decode("latin-1")
    cells = {registry.without_suffix(cell.strip()) for cell in re.split(r'[,;|"/\\\t\n]', opening)}
    stems = {registry.without_suffix(name).rpartition("/")[2] for name in inventory.scans}
    return 2 * len(cells & stems) > min(len(stems), 20)


def _fit(sheet: Sheet, finder: Finder, request: Request) -> Located | None:
    """Returns the table with its images found, or None if it is not about them."""
    options = request.options
    typed = [value for value in (options.label_column, options.patient_column) if not is_none(value)]
    if len(sheet.columns) < 2 or not all(headings.has_all(sheet, value) for value in typed):
        return None
    if options.layout:  # Its sequences are no columns of the table.
        request = request.with_options(path_column="")
    try:
        paths = choose_path_columns(sheet, finder, request, images_meant=True)
    except Ambiguous as error:
        if any(setting.startswith("--path_column") and "none" not in setting for setting in error.readings):
            raise
        return None
    except InputError:
        return None
    located = locate(sheet, paths, finder, request) if paths else None
    # A row for each folder of a class explains the classes' names, and lists no cases.
    if located and located.by_folder and len(sheet) == len(_named_classes(finder.inventory)):
        return None
    return located


def _gives_labels(located: Located, finder: Finder, request: Request) -> bool:
    """Tells whether a table has a label column, or else columns that may be one where the folders have no classes."""
    sheet = located.sheet
    usual = headings.headed(sheet, *headings.LABEL_HEADINGS, but=located.scans)
    if request.options.label_column or any(len(set(sheet.columns[name])) > 1 for name in usual):
        return True
    facts = (Heading.BACKGROUND, Heading.SPLIT, *headings.PATIENT_HEADINGS)
    spare = [name for name in sheet.columns if name not in located.scans and not headings.is_headed(name, *facts)]
    return bool(spare) and not _named_classes(finder.inventory)


def _covers(located: Located, inventory: Inventory) -> bool:
    """Tells whether a table without labels gives patients or splits for every image."""
    sheet = located.sheet
    listed = {scan.name for scans in located.scans.values() for scan in scans}
    spare = {name: cells for name, cells in sheet.columns.items() if name not in located.scans}
    has_ids = any(is_id_column(name, cells, [""] * len(cells)) for name, cells in spare.items())
    useful = has_ids or headings.headed(sheet, Heading.SPLIT, *headings.PATIENT_HEADINGS)
    return bool(useful) and listed.issuperset(inventory.scans)


def refuse_rival_folders(cases: Cases, sheet: Sheet, request: Request) -> None:
    """Stops if folders of classes and a table of patients, which may be about something else, disagree."""
    lists_files = any(
        cell.lower().endswith(registry.SUFFIXES) for cells in sheet.columns.values() for cell in cells[:1]
    )
    lists_files = lists_files or bool(headings.headed(sheet, *headings.IMAGE_HEADINGS))
    is_for_labels = re.search("label|truth", sheet.path.stem.lower()) or request.options.label_column
    if lists_files or is_for_labels or len(cases.label_cells) != 1:
        return
    folders = Folders.of(cases.names)
    try:
        level = folders.class_level()
    except Ambiguous:
        return
    ((heading, cells),) = cases.label_cells.items()
    if level is None or not 1 < len(level) < len(sheet) / 2 or headings.same_grouping(level.names, cells):
        return
    by_folders = folders.ambiguity("", [level]).readings
    readings = by_folders | {flag("label_column", heading): f"the classes are {headings.examples(cells)}"}
    raise Ambiguous(f"The folders and the column {heading!r} of {sheet.path.name} give different classes.", readings)
