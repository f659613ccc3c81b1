"""Several findings for each case, as columns of marks or listed in one cell."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.spelling import is_missing, natural_order, text_key, unify_spellings
from ortho_jax.errors import InputError

UNKNOWN = -1
_MARKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x"], 1),
    **dict.fromkeys(["0", "false", "no", "n"], 0),
    **dict.fromkeys(["-1", "unk", "unknown", "uncertain"], UNKNOWN),
}
_VECTOR = re.compile(r"[\[(] *(-1|[01])(\.0*)?([, ]+(-1|[01])(\.0*)?)+ *[\])]")
_MOST_COMBINATIONS = 20  # More numbers with commas are measurements.
_SEPARATORS = (*"|;,+&/", " and ", " ")
_NO_FINDING = re.compile(r"no[ _]?findings?|none|nothing|-")


def marks(cells: Sequence[str]) -> np.ndarray | None:
    """Returns a column of 0 and 1, or of yes and no, as numbers with -1 for unknown; None for any other column."""
    meaning = {cell: UNKNOWN if is_missing(cell) else _MARKS.get(text_key(cell)) for cell in set(cells)}
    if None in meaning.values() or not {0, 1} & set(meaning.values()):
        return None
    return np.array([meaning[cell] for cell in cells], np.int8)


def is_one_hot(columns: Sequence[np.ndarray]) -> bool:
    """Tells whether exactly one of these columns of marks is set in every row that has any mark."""
    table = np.stack(columns, axis=1)
    table = table[(table != UNKNOWN).any(axis=1)]
    blank_means_no = not (table == 0).any()
    return bool(((table == 1).sum(axis=1) == 1).all() and (blank_means_no or (table != UNKNOWN).all()))


def columns_of_marks(label_cells: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """Returns the `marks` of each of several label columns."""
    columns = {}
    for name, cells in label_cells.items():
        column = marks(cells)
        if column is None and not all(map(is_missing, set(cells))):
            raise InputError(f"Each of several label columns must hold 0 and 1, but {name!r} does not.")
        columns[name] = np.full(len(cells), UNKNOWN, np.int8) if column is None else column
    return columns


def unpacked(label_cells: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
    """Returns a column of vectors such as [0, 1, 0] as a column for each position, and other labels as they are."""
    cells = next(iter(label_cells.values()), [])
    if len(label_cells) != 1 or not all(map(_VECTOR.fullmatch, set(cells))):
        return label_cells
    vectors = [re.findall(r"(-?[01])(?:\.0*)?", cell) for cell in cells]
    if len(set(map(len, vectors))) > 1:
        return label_cells
    return {str(position): list(column) for position, column in enumerate(zip(*vectors, strict=True))}


def _tokens(cell: str, separator: str) -> list[str]:
    if re.fullmatch(r"[\[{].*[\]}]", cell):  # A list as Python prints it.
        cell = cell[1:-1]
    return [token for part in cell.split(separator) if (token := part.strip(" '\""))]


def separator_in(cells: Sequence[str], outcome: str) -> str:
    """Returns what stands between several findings in a cell, or "" if each cell is one class."""
    if outcome not in ("", "findings"):
        return ""
    distinct = {text_key(cell) for cell in set(cells) if not is_missing(cell)}
    present = [mark for mark in _SEPARATORS if any(len(_tokens(cell, mark)) > 1 for cell in distinct)]
    if outcome:
        return next((mark for mark in present if mark in "|;," or _combines(distinct, mark)), "|")
    if np.isfinite(parse_numbers(list(distinct))).all() and not _lists_codes(distinct):
        return ""
    in_lists = all(cell.startswith(("[", "{")) and cell.endswith(("]", "}")) for cell in distinct)
    return next((mark for mark in present if mark in "|;" or in_lists or _combines(distinct, mark)), "")


def _lists_codes(distinct: set[str]) -> bool:
    """Tells whether cells such as 1,2 list codes that also occur alone, and are no decimals."""
    combined = [cell.split(",") for cell in distinct if "," in cell]
    are_halves = {tokens[-1] for tokens in combined} <= {"5"}
    return not are_halves and len(distinct) <= _MOST_COMBINATIONS and all(map(distinct.issuperset, combined))


def _combines(distinct: set[str], separator: str) -> bool:
    """Tells whether cells combine the same tokens freely, unlike "carcinoma, ductal" and "carcinoma, lobular"."""
    lists = [_tokens(cell, separator) for cell in distinct]
    alone = {tokens[0] for tokens in lists if len(tokens) == 1}
    combined = [tokens for tokens in lists if len(tokens) > 1]
    if any(len(set(tokens)) < len(tokens) for tokens in combined):  # Gleason 3+3.
        return False
    if 2 * sum(alone.issuperset(tokens) for tokens in combined) >= len(combined):
        return True
    first, later = {tokens[0] for tokens in combined}, {token for tokens in combined for token in tokens[1:]}
    are_codes = separator == " " and all(map(str.isdigit, first | later))
    return (separator == "," or are_codes) and bool(first & later or alone & later)


def split_cells(cells: Sequence[str], separator: str) -> dict[str, np.ndarray]:
    """Returns a column of marks for each finding that the cells list."""
    tokens = {cell: [] if is_missing(cell) else _tokens(cell, separator) for cell in set(cells)}
    written = [token for cell in cells for token in tokens[cell]]
    spelling = dict(zip(written, unify_spellings(written), strict=True))
    names = sorted({name for name in spelling.values() if not _NO_FINDING.fullmatch(name.lower())}, key=natural_order)
    # A blank cell means that nothing was found, unless the table has a word for that.
    blank = UNKNOWN if len(names) < len(set(spelling.values())) else 0
    found = {cell: {spelling[token] for token in own} for cell, own in tokens.items()}
    return {
        name: np.array([blank if is_missing(cell) else name in found[cell] for cell in cells], np.int8)
        for name in names
    }


def either(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Merges findings: present if any is, absent if all are, and otherwise unknown."""
    table = np.stack(columns)
    return np.where(table.max(axis=0) == 1, 1, table.min(axis=0)).astype(np.int8)
