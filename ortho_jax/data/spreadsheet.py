"""CSV and Excel files as people save them, to a header, rows of text and each column's role."""

import csv
import dataclasses
import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ortho_jax.data.options import MAX_TABLE_BYTES
from ortho_jax.data.spelling import SPLIT_NAMES, text_key
from ortho_jax.errors import InputError, listing

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)

# For each role, tiers of column names in lower case without punctuation. Two in one tier are ambiguous.
_ROLES = {
    "path": [
        "path|(file|image|img|scan)(path|file|filename)|filename|file",
        "(image|img|scan)(name|id)?",
        "name|id|sample(id)?",
    ],
    "label": ["labels?", "class(name|label|id)?|diagnosis|dx|category|target|pathology|finding|outcome", "y"],
    "patient": [
        "(patient|pat|pt|subject|subj|participant|person)(id|no|nr|num|number|code)?|pid|mrn",
        "(case|group)(s|id|no|number)?|patientname",
        "(study|exam|slide|lesion)(id|no|number)?",
    ],
    "split": ["split|subset|partition|set"],
    "mask": ["(mask|roi|seg|segmentation)(path|file|filename)?|maskname"],
    "slice": ["(slice|frame)(index|no|number)?"],
    "box": ["b?box|boundingbox"],
    "left": ["(b?box|roi)?(xmin|minx|left)"],
    "top": ["(b?box|roi)?(ymin|miny|top)"],
    "right": ["(b?box|roi)?(xmax|maxx|right)"],
    "bottom": ["(b?box|roi)?(ymax|maxy|bottom)"],
}
_HEADER_SEARCH_ROWS = 50


class EmptyTable(InputError):
    """It has no rows, so passing over it loses nothing."""


@dataclasses.dataclass(frozen=True)
class Sheet:
    """`roles` maps a role to its column; `lines` gives each row's number in the file."""

    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    roles: dict[str, int]

    def column(self, role: str) -> list[str]:
        """A role's cells, or blanks if the sheet has no such column."""
        return [row[self.roles[role]] if role in self.roles else "" for row in self.rows]


def number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def row_splits(path: Path, sheet: Sheet) -> list[str]:
    cells = [text_key(cell) or "train" for cell in sheet.column("split")]
    unknown = sorted(set(cells) - set(SPLIT_NAMES))
    if unknown:
        column = sheet.header[sheet.roles["split"]]
        raise InputError(f"{path}: column {column!r} holds {listing(unknown)}, not train, validation or test.")
    return [SPLIT_NAMES[cell] for cell in cells]


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def names_role(name: str, roles: Iterable[str]) -> bool:
    """Whether this is a usual name for a column with one of these roles."""
    return any(re.fullmatch(tier, column_key(name)) for role in roles for tier in _ROLES[role])


def names_exams(name: str) -> bool:
    """Whether a column of this name holds things of which a patient may have several."""
    return bool(re.fullmatch(_ROLES["patient"][-1], column_key(name)))


def read_sheet(path: Path, named: Mapping[str, str], labelled: bool = True) -> Sheet:
    """Finds the header under any title, on any sheet, with any separator. `named` fixes columns by role."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB.")
    patterns = _ROLES | {role: [re.escape(column_key(name))] for role, name in named.items()}

    def score(row: list[str]) -> tuple[int, int]:
        keys = [column_key(cell) for cell in row]
        return sum(any(re.fullmatch("|".join(tiers), k) for k in keys) for tiers in patterns.values()), len(row)

    try:
        grids = [iter(grid) for grid in _grids(path)]
        openings = [list(itertools.islice(grid, _HEADER_SEARCH_ROWS)) for grid in grids]
        found = [(score(row), -g, -r) for g, rows in enumerate(openings) for r, row in enumerate(rows) if any(row)]
        if not found:
            raise EmptyTable(f"{path} is empty.")
        (recognised, _), grid, top = max(found)
        if path.suffix.lower() in WORKBOOKS and len({g for (n, _), g, _ in found if n == recognised > 1}) > 1:
            raise InputError(f"Several sheets of {path} look like label tables. Save the one to use on its own.")
        cells = [[cell.strip() for cell in row] for row in itertools.chain(openings[-grid], grids[-grid])]
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}") from error
    header = cells[-top]
    body = {
        line: row + [""] * (len(header) - len(row))
        for line, row in enumerate(cells[1 - top :], 2 - top)
        if any(row) and row != header and not (row[0].startswith("#") and not any(row[1:]))
    }
    if not body:
        raise EmptyTable(f"{path} has a header but no rows.")
    ragged = [line for line, row in body.items() if any(row[len(header) :])]
    if ragged:
        raise InputError(f"{path}: rows {listing(ragged)} have more cells than the header. Quote cells with commas.")
    return Sheet(header, list(body.values()), list(body), _roles(path, header, patterns, named, labelled))


def _grids(path: Path) -> list[Iterable[list[str]]]:
    """Every way to see the file as rows: one per worksheet, or one per separator."""
    if path.suffix.lower() in WORKBOOKS:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_path(path)
            merges = path.suffix.lower() != ".ods"  # Calamine does not report those.
            sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names]
            values = [sheet.to_python(skip_empty_area=False) for sheet in sheets]
            for sheet, rows in zip(sheets, values, strict=True):
                _fill_down(rows, sheet.merged_cell_ranges if merges else [])
        except CalamineError as error:
            raise InputError(f"{path} is not a readable workbook: {error}") from error
        return [[[_cell_text(cell) for cell in row] for row in sheet] for sheet in values]
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    return [csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True) for mark in ",;\t|"]


def _fill_down(rows: list[list[Any]], merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A cell merged downwards, such as a patient's, holds for each of its rows."""
    for (top, left), (bottom, right) in merged:
        if left == right:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _roles(
    path: Path, header: list[str], patterns: Mapping[str, list[str]], named: Mapping[str, str], labelled: bool
) -> dict[str, int]:
    keys = [column_key(name) for name in header]
    roles: dict[str, int] = {}
    for role in [*named, *(role for role in patterns if role not in named)]:
        tiers = [[i for i, key in enumerate(keys) if re.fullmatch(tier, key)] for tier in patterns[role]]
        matches = next((free for tier in tiers if (free := [i for i in tier if i not in roles.values()])), [])
        if len(matches) > 1 and (labelled or role not in ("label", "patient")):
            fix = f"Choose with --{role}_column." if role in ("path", "label", "patient") else "Rename all but one."
            raise InputError(f"{path}: the {role} could be any of {listing(header[i] for i in matches)}. {fix}")
        if matches:
            roles[role] = matches[0]
        elif role in named:
            raise InputError(f"{path} has no column {named[role]!r}. It has {listing(header)}.")
    return roles
