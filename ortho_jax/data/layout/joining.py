"""Makes one table of several: by stacking their rows, or by joining them on a column of ids."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ortho_jax.data.formats.registry import SUFFIXES, without_suffix
from ortho_jax.data.layout import headings
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.spelling import SPLIT_NAMES, column_key, id_key, text_key
from ortho_jax.errors import InputError, listing

_NO_ROW = -1


def combine(sheets: Sequence[Sheet]) -> Sheet:
    """Stacks the tables that list different cases alike, then joins the others to them."""
    first = sheets[0]
    sheets = [_seen_from(first.path.parent, sheet) for sheet in sheets]
    alike = [sheet for sheet in sheets if sheet is first or _lists_other_cases(first, sheet)]
    others = [sheet for sheet in sheets if not any(sheet is stacked for stacked in alike)]
    return functools.reduce(join, others, _stack(alike) if len(alike) > 1 else first)


def split_in_name(path: Path) -> str:
    """Returns the split that a name such as train_labels.csv gives, or ""."""
    return next((SPLIT_NAMES[word] for word in re.split(r"[\W_]+", path.stem.lower()) if word in SPLIT_NAMES), "")


def _seen_from(folder: Path, sheet: Sheet) -> Sheet:
    """Makes the paths of a table in another folder absolute."""
    own = sheet.path.parent.absolute()
    if own == folder.absolute():
        return sheet

    def moved(cell: str) -> str:
        is_path = "/" in cell or cell.lower().endswith(SUFFIXES)
        return str(own / cell) if is_path and (own / cell).exists() else cell

    return dataclasses.replace(sheet, columns={name: list(map(moved, cells)) for name, cells in sheet.columns.items()})


def _lists_other_cases(first: Sheet, second: Sheet) -> bool:
    ours, theirs = ({column_key(name) for name in sheet.columns} for sheet in (first, second))
    splits = {split_in_name(first.path), split_in_name(second.path)}
    return ours == theirs or (bool(ours & theirs) and len(splits - {""}) == 2)


def _stack(sheets: Sequence[Sheet]) -> Sheet:
    names = {column_key(name): name for sheet in reversed(sheets) for name in sheet.columns}
    columns: dict[str, list[str]] = {names[column_key(name)]: [] for sheet in sheets for name in sheet.columns}
    for sheet in sheets:
        own = {column_key(name): cells for name, cells in sheet.columns.items()}
        for name, cells in columns.items():
            cells += own.get(column_key(name), [""] * len(sheet))
    splits = [split_in_name(sheet.path) for sheet in sheets for _ in sheet.lines]
    if len(set(splits)) > 1 and not any(headings.is_headed(name, Heading.SPLIT) for name in columns):
        columns["split"] = splits
    return Sheet(sheets[0].path, columns, [line for sheet in sheets for line in sheet.lines])


def join(left: Sheet, right: Sheet) -> Sheet:
    """Adds the columns of `right` to the rows of `left` that have the same id. Others get blanks."""
    pairs = _key_columns(left, right)
    left_keys = _keys(left, [name for name, _ in pairs])
    rows_of = collections.defaultdict(list)
    for row, key in enumerate(_keys(right, [name for _, name in pairs])):
        rows_of[key].append(row)
    if repeated := [key for key, count in collections.Counter(left_keys).items() if count > 1 < len(rows_of[key])]:
        ids = listing("/".join(key) for key in repeated)
        raise InputError(f"{left.path} and {right.path} cannot be joined, because both have several rows for {ids}.")
    matched = [(own, other) for own, key in enumerate(left_keys) for other in rows_of.get(key) or [_NO_ROW]]
    joined = left.take([own for own, _ in matched])
    known = {column_key(name): name for name in left.columns}
    for name, cells in right.columns.items():
        added = ["" if other == _NO_ROW else cells[other] for _, other in matched]
        if name in dict(pairs).values():
            continue
        twin = known.get(column_key(name))
        if twin is None:
            joined.columns[name] = added
        elif any(new and text_key(new) != text_key(old) for old, new in zip(joined.columns[twin], added, strict=True)):
            joined.columns[f"{twin}*"] = added  # If the column matters, the user is asked to choose.
    return joined


def _cell_key(cell: str) -> str:
    return id_key(without_suffix(cell.replace("\\", "/").rpartition("/")[2]))


def _keys(sheet: Sheet, names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(_cell_key, sheet.columns[name]) for name in names), strict=True))


def _key_columns(left: Sheet, right: Sheet) -> list[tuple[str, str]]:
    """Returns the pair of columns that share most ids, and further pairs if that one leaves rows alike."""

    def ids_by_column(sheet: Sheet) -> dict[str, set[str]]:
        names = [name for name in sheet.columns if not headings.is_headed(name, Heading.BACKGROUND)]
        return {name: set(map(_cell_key, sheet.columns[name])) - {""} for name in names}

    ours, theirs = ids_by_column(left), ids_by_column(right)
    shared = {(a, b): len(ours[a] & theirs[b]) for a in ours for b in theirs}
    usable = [(a, b) for (a, b), count in shared.items() if 2 * count > min(len(ours[a]), len(theirs[b]))]
    usable = [(a, b) for a, b in usable if not headings.is_headed(b, *headings.LABEL_HEADINGS, Heading.SPLIT)]
    same_name = [(a, b) for a, b in usable if column_key(a) == column_key(b)]
    id_headings = (*headings.PATIENT_HEADINGS, *headings.IMAGE_HEADINGS, Heading.NAME)
    by_values = [(a, b) for a, b in usable if headings.is_headed(a, *id_headings) and 2 * len(theirs[b]) > len(right)]
    if not (same_name or by_values):
        raise InputError(
            f"{left.path} and {right.path} share no column of ids. "
            f"One has {listing(left.columns)}, and the other {listing(right.columns)}."
        )
    best = max(same_name or by_values, key=shared.__getitem__)
    return [best] if len(theirs[best[1]]) == len(right) else [best, *(pair for pair in same_name if pair != best)]
