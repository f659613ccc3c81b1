"""Decides which columns of a table hold its labels."""

import itertools
import re
from collections.abc import Collection

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout import findings, headings, identifiers
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.levels import Folders, Level
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.spelling import column_key
from ortho_jax.errors import InputError, listing

FINDING_PREFIX = "finding_"

_MOST_CLASSES = 20
_MOST_MARK_COLUMNS = 50


def choose_label_cells(
    sheet: Sheet, taken: Collection[str], folders: Folders | None, request: Request
) -> dict[str, list[str]]:
    """Returns the labels by column, or under an empty name if they are the folders'.

    Args:
      sheet: the table.
      taken: the columns that have another role.
      folders: those of the table's images; None for a table of features.
      request: with `labelled=None`, a table that does not plainly hold labels has none.
    """
    if request.labelled is False:
        return {}
    if request.options.label_column:
        return {name: sheet.columns[name] for name in headings.named(sheet, request.options.label_column)}
    try:
        return _inferred(sheet, taken, folders, request)
    except InputError:
        if request.labelled:
            raise
        return {}


def _inferred(sheet: Sheet, taken: Collection[str], folders: Folders | None, request: Request) -> dict[str, list[str]]:
    has_x = any(re.search("(?<![a-z])x$", name.lower()) for name in sheet.columns if name not in taken)
    coordinates = [name for name in sheet.columns if has_x and column_key(name) == "y"]
    taken = {*taken, *coordinates}
    usual = headings.headed(sheet, *headings.LABEL_HEADINGS, but=taken)
    if usual:
        name = headings.the_only(sheet, usual, "label")
        return {name: sheet.columns[name]}
    prefixed = {name: cells for name, cells in sheet.columns.items() if name.lower().startswith(FINDING_PREFIX)}
    if len(prefixed) > 1 and all(findings.marks(cells) is not None for cells in prefixed.values()):
        return {name[len(FINDING_PREFIX) :]: cells for name, cells in prefixed.items()}
    spare = [name for name in sheet.columns if name not in taken and not _is_background(name, sheet.columns[name])]
    ticked = [name for name in spare if findings.marks(sheet.columns[name]) is not None]
    most_classes = min(_MOST_CLASSES, max(2, len(sheet) // 2))
    few_valued = [name for name in spare if 1 < len(set(sheet.columns[name])) <= most_classes]
    readings = [[name] for name in few_valued if name not in ticked or len(ticked) == 1]
    if len(ticked) > 1:
        one_hot = _one_hot_columns(sheet, ticked)
        readings = [one_hot] if one_hot else [ticked, *readings]
    level = _class_level(folders, [sheet.columns[name] for name in taken])
    if folders and level:
        agreeing = [name for name in few_valued if headings.same_grouping(sheet.columns[name], level.names)]
        if agreeing:
            return {agreeing[0]: sheet.columns[agreeing[0]]}
        if not readings:
            request.account.note("The table has no label column, so labels come from the folders.")
            return {"": level.names}
        layout = flag("layout", folders.pattern(level, folders.patient_level(level.names)))
        by_folders = {layout: f"with the folder as the data, for {headings.examples(level.names)}"}
        raise _no_label_column(sheet, readings, by_folders)
    if len(readings) == 1 and _is_plain(readings[0], spare, sheet, about_images=folders is not None):
        if len(readings[0]) == 1:
            request.account.note(f"The labels are the column {readings[0][0]}, the only one that can hold them.")
        return {name: sheet.columns[name] for name in readings[0]}
    raise _no_label_column(sheet, readings, {})


def _is_background(name: str, cells: list[str]) -> bool:
    if headings.is_headed(name, Heading.BACKGROUND, Heading.NAME, *headings.IMAGE_HEADINGS):
        return True
    return identifiers.is_id_column(name, cells, [""] * len(cells)) and len(set(cells)) > _MOST_CLASSES / 2


def _one_hot_columns(sheet: Sheet, ticked: list[str]) -> list[str]:
    """Returns the neighbouring columns of which each row has exactly one set, if there are any."""
    columns = [
        column for name in ticked[:_MOST_MARK_COLUMNS] if (column := findings.marks(sheet.columns[name])) is not None
    ]
    runs = [run for run in itertools.combinations(range(len(columns) + 1), 2) if run[1] - run[0] > 1]
    for start, stop in sorted(runs, key=lambda run: run[0] - run[1]):
        # Two opposite columns among several, such as frontal and lateral, need not be the labels.
        if (stop - start > 2 or len(ticked) <= 3) and findings.is_one_hot(columns[start:stop]):
            return ticked[start:stop]
    return []


def _is_plain(reading: list[str], spare: list[str], sheet: Sheet, about_images: bool) -> bool:
    """Tells whether the only candidate is the label: no other column could be, or these are findings or one-hot."""
    if about_images:
        return len(reading) > 1 or spare == reading
    # Among features, columns of 0 and 1 are usually features too.
    return len(reading) == 1 and not any(cell[:1].isdigit() for cell in sheet.columns[reading[0]])


def _class_level(folders: Folders | None, id_columns: list[list[str]]) -> Level | None:
    """Returns the folders that may be classes. Those that the table's own ids name are cases or patients."""
    try:
        level = folders.class_level() if folders else None
    except Ambiguous:
        return None
    if level is None or len(level) < 2:
        return None
    like_ids = level.is_coded and len(level) >= identifiers.MIN_GROUPS
    return None if like_ids and any(headings.same_grouping(cells, level.names) for cells in id_columns) else level


def _no_label_column(sheet: Sheet, readings: list[list[str]], other_choices: dict[str, str]) -> InputError:
    cause = f"{sheet.path} has no label column with a usual name among {listing(sheet.columns, 30)}."
    alone = [[name] for names in readings if len(names) > 1 for name in names]
    choices = {
        flag("label_column", ",".join(names)): f"holds {headings.examples(sheet.columns[names[0]])}"
        for names in (readings + alone)[:12]
    }
    choices |= other_choices
    return (
        Ambiguous(f"{cause} Pass --label_column.", choices) if choices else InputError(f"{cause} Pass --label_column.")
    )
