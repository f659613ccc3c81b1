"""Lists the cases of a table: its images or features, with their regions, labels, ids and other columns."""

import dataclasses
from collections.abc import Collection, Sequence

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats.dicom_headers import Content
from ortho_jax.data.layout import headings, identifiers, table_regions
from ortho_jax.data.layout.feature_tables import numeric_columns, read_features
from ortho_jax.data.layout.finder import Finder, Found
from ortho_jax.data.layout.folders import cases_of_scans
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.levels import Folders
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.layout.table_labels import choose_label_cells
from ortho_jax.data.layout.table_paths import Located, choose_path_columns, locate
from ortho_jax.data.manifest import Cases
from ortho_jax.data.numerals import in_plain_notation
from ortho_jax.data.options import check_count, is_none
from ortho_jax.data.spelling import SPLIT_NAMES, is_missing, text_key
from ortho_jax.errors import InputError, listing

_REMEMBERED = ("path_column", "label_column", "patient_column", "region_column")


def list_table(sheet: Sheet, finder: Finder, request: Request, *, images_meant: bool = False) -> Cases:
    """Returns a table's cases. `images_meant` says that the user gave the folder of its images."""
    request = _with_remembered_columns(sheet, request)
    paths = choose_path_columns(sheet, finder, request, images_meant=images_meant)
    if not paths:
        return _list_features(sheet, request)
    return list_located(_without_documents(locate(sheet, paths, finder, request), request), finder, request)


def _with_remembered_columns(sheet: Sheet, request: Request) -> Request:
    """Takes the columns that were named for a classifier's training, if the new table has them too."""
    if request.preparation is None:
        return request
    remembered = {name: getattr(request.preparation.options, name) for name in _REMEMBERED}
    usable = {
        name: value
        for name, value in remembered.items()
        if value and not getattr(request.options, name)
        if headings.has_all(sheet, value) or (is_none(value) and name != "patient_column")
    }
    return request.with_options(**usable)


def _without_documents(located: Located, request: Request) -> Located:
    """Drops the rows that name a segmentation, a dose map or a report, as an archive's list of files has."""
    first = next(iter(located.scans.values()))
    kept = [row for row, scan in enumerate(first) if scan.header is None or scan.header.content is Content.IMAGE]
    if len(kept) in (0, len(first)):
        return located
    dropped = sorted(set(range(len(first))) - set(kept))
    request.account.leave_out("rows that name DICOM files other than scans", (first[row].name for row in dropped))
    scans = {name: [own[row] for row in kept] for name, own in located.scans.items()}
    return Located(located.sheet.take(kept), scans, located.by_folder)


def list_located(located: Located, finder: Finder, request: Request) -> Cases:
    """Returns the cases of a table whose scans are found."""
    sheet, paths = located.sheet, list(located.scans)
    first: list[Found] = located.scans[paths[0]]
    folders = Folders.of([scan.name for scan in first])
    region_columns = table_regions.find_region_columns(sheet, finder, paths, request)
    patient = _patient_column(sheet, request)
    if patient is None and located.by_folder:
        patient = paths[0]
    split = _split_column(sheet)
    taken = {*paths, *region_columns.names, patient, split}
    label_cells = choose_label_cells(sheet, {name for name in taken if name}, folders, request)
    labels = _joined(label_cells.values(), len(sheet))
    spare = {name: cells for name, cells in sheet.columns.items() if name not in taken and name not in label_cells}
    spare = in_plain_notation(spare)
    cases = cases_of_scans(first, folders.splits if split is None else _splits(sheet, split))
    stated, likely = _ids(sheet, patient, folders, labels, request)
    # Beside a column of patients, another id may join a few of them. One that joins many names a cohort.
    fewest = len(set(stated)) / 4 if patient and headings.is_headed(patient, Heading.PATIENT) else 0
    likely |= {origin: ids for origin, ids in _likely_ids(spare, labels).items() if len(set(ids)) >= fewest}
    cases = dataclasses.replace(
        cases,
        scans={name if len(paths) > 1 else "": list(scans) for name, scans in located.scans.items()},
        label_cells=label_cells,
        regions=table_regions.read_regions(sheet, region_columns, list(located.scans.values()), finder, request),
        gathered=[True] * len(sheet) if located.by_folder or request.options.layout else [],
        stated_ids=stated,
        likely_ids={**cases.likely_ids, **likely},
        columns=spare,
    )
    if len(paths) > 1:
        request.account.note(f"Each case has the sequences {listing(paths)}.")
    _note_spare(spare, request)
    return _without_repeats(cases, sheet, request) if request.labelled else cases


def _list_features(sheet: Sheet, request: Request) -> Cases:
    check_count(len(sheet), request.limit)
    name_column = next(iter(headings.headed(sheet, *headings.IMAGE_HEADINGS, Heading.NAME)), None)
    patient, split = _patient_column(sheet, request), _split_column(sheet)
    taken = {name for name in (name_column, patient, split) if name}
    label_cells = choose_label_cells(sheet, taken, None, request)
    labels = _joined(label_cells.values(), len(sheet))
    spare = {name: cells for name, cells in sheet.columns.items() if name not in taken and name not in label_cells}
    likely = _likely_ids(spare, labels, numeric=set(numeric_columns(sheet)))
    # New cases keep every number, because the classifier picks its own columns from them.
    ids = {name for name in spare if f"the column {name}" in likely and request.labelled}
    features = read_features(sheet, taken | set(label_cells) | ids, labels if request.labelled else None)
    others = {name: cells for name, cells in spare.items() if name not in features}
    written = sheet.columns[name_column] if name_column else [""] * len(sheet)
    _note_spare(others, request)
    return Cases(
        names=[name or f"row {line}" for name, line in zip(written, sheet.lines, strict=True)],
        scans={},
        splits=["train"] * len(sheet) if split is None else _splits(sheet, split),
        paths=[name.casefold() for name in written] if all(written) else [],
        label_cells=label_cells,
        stated_ids=_cells_of_ids(sheet, patient),
        likely_ids=likely,
        columns=in_plain_notation(spare),
        features=features,
    )


def _note_spare(spare: Collection[str], request: Request) -> None:
    if spare:
        request.account.note(f"Further columns, used only if a flag names them: {listing(spare, 40)}.")


def _joined(columns: Collection[Sequence[str]], count: int) -> list[str]:
    """Returns one text for each row that is equal where its labels are."""
    return ["|".join(map(text_key, cells)) for cells in zip(*columns, strict=True)] if columns else [""] * count


def _patient_column(sheet: Sheet, request: Request) -> str | None:
    typed = request.options.patient_column
    if typed:
        return None if is_none(typed) else headings.the_only(sheet, headings.named(sheet, typed), "patient")
    labels = headings.named(sheet, request.options.label_column) if request.labelled is not False else []
    # A column called "group" or "study" with few values holds classes or cohorts.
    enough = min(identifiers.MIN_GROUPS, len(sheet) // 2 + 1)
    few = [
        name
        for name, cells in sheet.columns.items()
        if not headings.is_headed(name, Heading.PATIENT) and len(set(cells)) < enough
    ]
    candidates = headings.headed(sheet, *headings.PATIENT_HEADINGS, but=[*labels, *few])
    if not candidates:
        return None
    return headings.the_only(sheet, candidates, "patient") if request.labelled else candidates[0]


def _cells_of_ids(sheet: Sheet, column: str | None) -> list[str]:
    return ["" if is_missing(cell) else cell for cell in sheet.columns[column]] if column else []


def _ids(
    sheet: Sheet, column: str | None, folders: Folders, labels: Sequence[str], request: Request
) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the ids that the table or else the folders state, and the folders' if they only may be patients."""
    listed = _cells_of_ids(sheet, column)
    level = None if request.options.layout else folders.patient_level(labels)
    if column and not all(listed) and not request.options.patient_column and headings.is_headed(column, Heading.EXAM):
        return level.names if level else [], {f"the column {column}": listed}  # Archives number only some lesions.
    if level is None:
        return listed, {}
    if column is None or len(set(map(text_key, listed))) < 2:
        return level.names, {}
    if request.options.patient_column or headings.is_headed(column, Heading.PATIENT):
        return listed, {}
    # Exams or lesions that each lie within one folder belong to that folder's patient.
    nested = len(set(zip(listed, level.names, strict=True))) == len(set(listed))
    enough = len(level) >= identifiers.MIN_GROUPS
    if nested and enough and all(level.names) and headings.is_headed(column, Heading.EXAM):
        request.account.note(
            "The folders are taken for patients. To group by the table instead, pass --patient_column."
        )
        return level.names, {}
    return listed, {"their folders": level.names} if enough else {}


def _likely_ids(
    spare: dict[str, list[str]], labels: Sequence[str], numeric: Collection[str] = ()
) -> dict[str, list[str]]:
    return {
        f"the column {name}": ["" if is_missing(cell) else cell for cell in cells]
        for name, cells in spare.items()
        if identifiers.is_id_column(name, cells, labels, may_be_feature=name in numeric)
    }


def _split_column(sheet: Sheet) -> str | None:
    """Returns the column of splits. One that only numbers folds or subsets is a spare column."""
    names = headings.headed(sheet, Heading.SPLIT)
    worded = [name for name in names if not all(text_key(cell)[-1:].isdigit() for cell in set(sheet.columns[name]))]
    if len(worded) > 1 and not headings.same_grouping(*(sheet.columns[name] for name in worded[:2])):
        raise InputError(f"{sheet.path}: the split could be any of {listing(worded)}. Rename all but one.")
    return worded[0] if worded else None


def _splits(sheet: Sheet, column: str) -> list[str]:
    keys = [text_key(cell) or "train" for cell in sheet.columns[column]]
    if unknown := sorted(set(keys) - set(SPLIT_NAMES)):
        raise InputError(f"{sheet.path}: column {column!r} holds {listing(unknown)}, not train, validation or test.")
    return [SPLIT_NAMES[key] for key in keys]


def _without_repeats(cases: Cases, sheet: Sheet, request: Request) -> Cases:
    """Makes one case of the rows that have the same scans and region."""
    rows_of: dict[object, list[int]] = {}
    for row, key in enumerate(zip(cases.regions, cases.splits, *cases.scans.values(), strict=True)):
        rows_of.setdefault(key, []).append(row)
    if len(rows_of) == len(cases):
        return cases
    labels = _joined(cases.label_cells.values(), len(cases))
    disputed = [rows for rows in rows_of.values() if len({labels[row] for row in rows}) > 1]
    merged = cases.take([rows[0] for rows in rows_of.values()])
    if disputed and (request.options.outcome != "findings" or len(cases.label_cells) > 1):
        lines = listing(sheet.lines[row] for row in disputed[0])
        raise Ambiguous(
            f"{sheet.path}: {len(disputed)} images are listed with different labels, such as "
            f"{cases.names[disputed[0][0]]} in rows {lines}. Correct the rows, or give each its region.",
            {flag("outcome", "findings"): "if each row gives one of an image's several findings"},
        )
    if disputed:
        ((heading, cells),) = cases.label_cells.items()
        listed = ["|".join(dict.fromkeys(cells[row] for row in rows)) for rows in rows_of.values()]
        return dataclasses.replace(merged, label_cells={heading: listed})
    repeats = [cases.names[row] for rows in rows_of.values() for row in rows[1:]]
    request.account.leave_out("rows that repeat another's image and label", repeats)
    return merged
