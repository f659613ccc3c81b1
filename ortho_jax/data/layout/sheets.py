"""CSV and Excel files as people save them, to named columns of text."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ortho_jax.data.formats.registry import SUFFIXES
from ortho_jax.data.options import MAX_TABLE_BYTES, check_count
from ortho_jax.errors import InputError, listing

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]  # Those that Excel writes most.
_SEPARATORS = ",;\t| "
_HEADER_SEARCH_ROWS = 50
_ROWS_PER_CASE = 5  # Rows may be blank, repeated or left out, so a table may have more of them than the limit.
_ESCAPED_FORMULA = re.compile(r"'\s*[=+\-@]")

Rows = Iterator[list[str]]


class EmptyTable(InputError):
    """It has no rows, so passing over it loses nothing."""


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table's cells by column. `lines` gives each row's number in the file at `path`."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Sequence[int]) -> Sheet:
        """Returns the rows at these positions."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return Sheet(self.path, columns, [self.lines[row] for row in rows])


def read_sheet(path: Path, recognised: Callable[[Sequence[str]], int], limit: int) -> Sheet:
    """Finds the header under any title, on any worksheet, with any separator.

    Args:
      path: a CSV or a workbook.
      recognised: counts the usual column names in a row.
      limit: the most cases that the command takes.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB.")
    is_workbook = path.suffix.lower() in WORKBOOKS
    try:
        grids = _worksheets(path) if is_workbook else _separated(path)
        openings = [_opening(grid) for grid in grids]
        headers = [_find_header(rows, recognised) for rows in openings]
        if not any(map(any, itertools.chain(*openings))):
            raise EmptyTable(f"{path} is empty.")
        # Spaces also occur within cells, so they separate columns only where nothing else does.
        if not is_workbook and any(score[1] > 1 for score, _ in headers[:-1]):
            headers.pop()
        best = max(range(len(headers)), key=lambda index: headers[index][0])
        (count, _), top = headers[best]
        if is_workbook and count > 1 and sum(score[0] == count for score, _ in headers) > 1:
            raise InputError(f"Several sheets of {path} look like label tables. Save the one to use on its own.")
        numbered = enumerate(itertools.chain(openings[best][top:], grids[best]), top + 1)
        filled = ((line, row) for line, row in numbered if any(row) and not _is_comment(row))
        rows = dict(itertools.islice(filled, _ROWS_PER_CASE * limit + 2))
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}") from error
    if len(rows) > _ROWS_PER_CASE * limit + 1:
        check_count(len(rows), limit)
    return _sheet(path, rows, has_header=bool(count) or not _starts_with_data(list(rows.values())[:2]))


def _opening(grid: Rows) -> list[list[str]]:
    try:
        return list(itertools.islice(grid, _HEADER_SEARCH_ROWS))
    except csv.Error:  # Under the wrong separator, a long line is one overlong cell.
        return []


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def _names_a_file(row: Sequence[str]) -> bool:
    return any(cell.lower().endswith(SUFFIXES) for cell in row)


def _find_header(rows: list[list[str]], recognised: Callable[[Sequence[str]], int]) -> tuple[tuple[int, int], int]:
    """Returns how many usual names and cells the header has, and its position."""
    widths = [sum(map(bool, row)) for row in rows]
    usual_width = sorted(filter(None, widths))[sum(map(bool, widths)) // 2] if any(widths) else 0
    # A title is narrower than the table. A header may lack the name of a column of row numbers.
    wide = [index for index, width in enumerate(widths) if width >= max(min(2, usual_width), usual_width - 1, 1)]
    if not wide:
        return (0, 0), 0
    above_data = itertools.takewhile(lambda index: not _names_a_file(rows[index]), range(len(rows)))
    counts = {index: recognised(rows[index]) for index in above_data if widths[index] >= min(2, usual_width)}
    top = max(counts, key=lambda index: (counts[index], index in wide), default=wide[0])
    if not counts.get(top):
        return (0, min(usual_width, widths[wide[0]])), wide[0]
    return (counts[top], min(usual_width, widths[top])), top


def _starts_with_data(rows: list[list[str]]) -> bool:
    """Tells whether the first row has the form of the second, so that it is no header."""
    forms = [[re.sub(r"\d+", "0", cell) for cell in row] for row in rows]
    alike = [first for first, second in zip(forms[0], forms[-1], strict=False) if first == second and "0" in first]
    return _names_a_file(rows[0]) or (len(rows) > 1 and bool(alike))


def _sheet(path: Path, rows: dict[int, list[str]], has_header: bool) -> Sheet:
    header = rows.pop(next(iter(rows))) if has_header else [""] * max(map(len, rows.values()))
    rows = {line: row for line, row in rows.items() if row != header}  # Pasted tables repeat their header.
    if not rows:
        raise EmptyTable(f"{path} has a header but no rows.")
    ragged = [line for line, row in rows.items() if any(row[len(header) :])]
    if ragged:
        raise InputError(f"{path}: rows {listing(ragged)} have more cells than the header. Quote cells with commas.")
    columns: dict[str, list[str]] = {}
    for position, heading in enumerate(header):
        cells = [row[position] if position < len(row) else "" for row in rows.values()]
        name = " ".join(heading.split()) or f"{'unnamed' if has_header else 'column'}_{position + 1}"
        while name in columns and columns[name] != cells:
            name += "*"  # The same name to `column_key`, but one that a flag can choose.
        if heading or any(cells):
            columns[name] = cells
    return Sheet(path, columns, list(rows))


def _cleaned(row: Iterable[str]) -> list[str]:
    """Strips cells of spaces, and of the apostrophe that keeps a spreadsheet from running them as formulas."""
    return [cell[1:] if cell[:1] == "'" and _ESCAPED_FORMULA.match(cell) else cell.strip() for cell in row]


def _separated(path: Path) -> list[Rows]:
    """Returns the file's rows under each separator."""
    import charset_normalizer

    # With this threshold, no odd text rules out an encoding that decodes it.
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=100)
    if not matches:
        raise InputError(f"{path} is not text in a known encoding. Save it as 'CSV UTF-8' or as .xlsx.")
    is_utf_8 = any("utf_8" in match.could_be_from_charset for match in matches)  # Never so by chance.
    encoding = "utf_8_sig" if is_utf_8 else matches[0].encoding

    def rows(separator: str) -> Rows:
        with path.open(encoding=encoding, newline="") as file:
            yield from map(_cleaned, csv.reader(file, delimiter=separator, skipinitialspace=True))

    return [rows(separator) for separator in _SEPARATORS]


def _worksheets(path: Path) -> list[Rows]:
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
    return [(_cleaned(map(_cell_text, row)) for row in rows) for rows in values]


def _fill_down(rows: list[list[Any]], merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copies a cell that is merged downwards, such as a patient's, to each of its rows."""
    for (top, left), (bottom, right) in merged:
        if left == right:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
