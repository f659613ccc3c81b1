"""Numbers as spreadsheets write them: with either decimal mark, thousands separators or brackets."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

# Spaces and apostrophes between thousands, and signs of currency or per cent, leave the value as it is.
_DECORATION = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)|[$€£¥%]")
_NUMERAL = re.compile(r"[-+(]?[\d.,]+([eE][-+]?\d+)?\)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}(\D\d*)?") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}


def parse_numbers(cells: Sequence[str], decimal: str = ".") -> np.ndarray:
    """Returns a column's values as floats, with NaN where a cell holds no number.

    The column shows its own decimal mark. `decimal` is used if all its cells, like 2,561, can be read both ways.

    >>> parse_numbers(["2,561", "726", "(1,000.5)", "n/a"]).tolist()
    [2561.0, 726.0, -1000.5, nan]
    >>> parse_numbers(["2,561", "0,5"]).tolist()
    [2.561, 0.5]
    """
    decimal = decimal_mark(cells) or decimal
    return np.array([_parse(cell, decimal) for cell in cells], float)


def in_plain_notation(columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Rewrites the cells, such as 2.561, that only a table's other columns show to be in decimal-comma notation."""
    marks = {name: decimal_mark(set(cells)) for name, cells in columns.items()}
    if set(marks.values()) - {""} != {","}:
        return dict(columns)

    def plain(cell: str) -> str:
        is_unclear = any(pattern.fullmatch(_undecorated(cell)) for pattern in _GROUPED.values())
        return f"{_parse(cell, ','):.15g}" if is_unclear else cell

    return {name: cells if marks[name] else list(map(plain, cells)) for name, cells in columns.items()}


def decimal_mark(cells: Iterable[str]) -> str:
    """Returns the decimal mark of the first cell that can be read in only one way, or "" if there is none."""
    for cell in cells:
        numeral = _undecorated(cell)
        marks = [character for character in numeral if character in ".,"]
        if not marks or not _NUMERAL.fullmatch(numeral):
            continue
        if len(set(marks)) == 2:
            return marks[-1]
        if not _GROUPED[marks[0]].fullmatch(numeral.strip("()")):
            if len(marks) == 1:
                return marks[0]
        elif len(marks) > 1:
            return _OTHER_MARK[marks[0]]
    return ""


def _undecorated(cell: str) -> str:
    numeral = _DECORATION.sub("", unicodedata.normalize("NFKC", cell)).replace("\N{MINUS SIGN}", "-").strip()
    return f"-{numeral[:-1]}" if numeral.endswith("-") else numeral


def _parse(cell: str, decimal: str) -> float:
    if decimal == "." and "_" not in cell:  # Python would read the id 1_2 as 12.
        try:
            return float(cell)
        except ValueError:
            pass
    numeral = _undecorated(cell)
    if not _NUMERAL.fullmatch(numeral):
        return math.nan
    if numeral.startswith("(") and numeral.endswith(")"):
        numeral = f"-{numeral[1:-1]}"
    thousands = _OTHER_MARK[decimal]
    if _GROUPED[thousands].fullmatch(numeral):
        numeral = numeral.replace(thousands, "")
    try:
        return float(numeral.replace(",", "."))
    except ValueError:
        return math.nan
