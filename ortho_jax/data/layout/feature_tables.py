"""Tables of ready-made features."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from ortho_jax.data.layout import headings
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.numerals import decimal_mark, parse_numbers
from ortho_jax.data.spelling import column_key, is_missing
from ortho_jax.errors import InputError, listing

# Row numbers and ids often follow the sorted labels, so as features they would leak them.
_NOT_A_FEATURE = re.compile(r"|unnamed\d*|(row|sample|image|record|case|study)?(id|index|idx|no|nr|number)|row|fold")
_NAMES_AN_ID = re.compile(r"(?i:.*[\W_](u?id|no|nr|idx)|accession.*|slice|frame)|.*[a-z]I[Dd]")
_NAMES_A_LABEL = re.compile("label|class|diagnos|target|outcome")
_OTHER_ROLES = (*headings.IMAGE_HEADINGS, *headings.PATIENT_HEADINGS, Heading.NAME, Heading.SPLIT)
_ROWS_SAMPLED = 20
_ROWS_TO_SHOW_A_COUNT = 10


def numeric_columns(sheet: Sheet) -> list[str]:
    """Returns the columns that hold mostly numbers and whose names give them no other role."""
    return [
        name
        for name, cells in sheet.columns.items()
        if not headings.is_headed(name, *_OTHER_ROLES, Heading.LABEL, Heading.CLASS)
        and not _NOT_A_FEATURE.fullmatch(column_key(name))
        and _is_numeric(cells)
    ]


def _is_numeric(cells: Sequence[str]) -> bool:
    filled = list(itertools.islice(itertools.filterfalse(is_missing, cells), _ROWS_SAMPLED))
    return 2 * int(np.isfinite(parse_numbers(filled)).sum()) > len(filled)


def read_features(sheet: Sheet, taken: Collection[str], labels: Sequence[str] | None) -> dict[str, np.ndarray]:
    """Returns the numeric columns other than `taken`, with NaN for blanks.

    Given the training `labels`, it leaves out ids and coded copies of those labels.
    """
    names = [name for name in numeric_columns(sheet) if name not in taken]
    decimal = next(filter(None, (decimal_mark(sheet.columns[name]) for name in names)), ".")
    features = {name: parse_numbers(sheet.columns[name], decimal) for name in names}
    if labels is not None:
        features = {
            name: values
            for name, values in features.items()
            if not _holds_ids(name, values)
            and not (_NAMES_A_LABEL.search(column_key(name)) and _follows(sheet.columns[name], labels))
        }
    largest = np.finfo(np.float32).max
    faults = [
        f"row {sheet.lines[row]} of {name}"
        for name, values in features.items()
        for row in np.flatnonzero(~(np.abs(values) <= largest))
        if not is_missing(sheet.columns[name][row])
    ]
    if faults:
        raise InputError(f"{sheet.path}: these features are not numbers: {listing(faults)}.")
    if not features:
        raise InputError(f"{sheet.path} has no column of images, and none of features, among {listing(sheet.columns)}.")
    return features


def _follows(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Tells whether each label has one value, as label_code has beside label."""
    return len(set(zip(labels, cells, strict=True))) == len(set(labels))


def _holds_ids(name: str, values: np.ndarray) -> bool:
    """Tells whether whole numbers are named as ids, or rise from each row to the next."""
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    counts_rows = len(values) > _ROWS_TO_SHOW_A_COUNT and (np.diff(values) > 0).all()
    return bool(_NAMES_AN_ID.fullmatch(name) or counts_rows)
