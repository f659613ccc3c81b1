"""Tables of ready-made features."""

import logging
import math
import re
from pathlib import Path

import numpy as np

from ortho_jax.data.entries import Entry, Listing
from ortho_jax.data.spelling import text_key
from ortho_jax.data.spreadsheet import Sheet, column_key, names_role, number, row_splits
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

# Row numbers and ids often follow the sorted labels, so as features they would leak them.
_NOT_A_FEATURE = re.compile(r"|unnamed\d*|(row|sample|image|record|case|study)?(id|index|idx|no|nr|number)|row|fold")
_NAMES_AN_ID = re.compile(r"(?i:.*[\W_](u?id|no|nr|idx)|accession.*|slice|frame)|.*[a-z]I[Dd]")
_ROLES_BESIDE_FEATURES = ("path", "label", "patient", "split")
_ROWS_SAMPLED = 20
_ROWS_TO_SHOW_A_COUNT = 10


def feature_columns(sheet: Sheet, labelled: bool) -> list[int]:
    """The columns without a role that hold mostly numbers. For training, not ids or coded labels."""
    sample = sheet.rows[:_ROWS_SAMPLED]
    return [
        index
        for index, name in enumerate(sheet.header)
        if index not in map(sheet.roles.get, _ROLES_BESIDE_FEATURES)
        and not names_role(name, _ROLES_BESIDE_FEATURES)
        and not _NOT_A_FEATURE.fullmatch(column_key(name))
        and 2 * sum(math.isfinite(number(row[index])) for row in sample) > len(sample)
        and not (labelled and (_holds_ids(sheet, index) or _repeats_labels(sheet, index)))
    ]


def _repeats_labels(sheet: Sheet, column: int) -> bool:
    """Such as label_code beside label."""
    if not re.search("label|class|diagnos|target|outcome", column_key(sheet.header[column])):
        return False
    pairs = {(text_key(label), row[column]) for label, row in zip(sheet.column("label"), sheet.rows, strict=True)}
    return len(pairs) == len(dict(pairs))


def _holds_ids(sheet: Sheet, column: int) -> bool:
    """Whole numbers that are named as ids, or that rise from each row to the next."""
    if not all(number(row[column]).is_integer() for row in sheet.rows):
        return False
    rising = np.diff([number(row[column]) for row in sheet.rows]) > 0
    return bool(_NAMES_AN_ID.fullmatch(sheet.header[column]) or (len(rising) >= _ROWS_TO_SHOW_A_COUNT and rising.all()))


def list_features(path: Path, sheet: Sheet, columns: list[int]) -> Listing:
    features = np.array([[number(row[index]) for index in columns] for row in sheet.rows], np.float32)
    faults = [f"row {sheet.lines[r]} of {sheet.header[columns[c]]}" for r, c in np.argwhere(~np.isfinite(features))]
    if faults:
        raise InputError(f"{path}: these features are not numbers: {listing(faults)}.")
    used = {*columns, *map(sheet.roles.get, _ROLES_BESIDE_FEATURES)}
    unused = [name or "(unnamed)" for index, name in enumerate(sheet.header) if index not in used]
    if unused:
        log.info("Not used as features: %s.", listing(unused))
    names = [name or f"row {line}" for name, line in zip(sheet.column("path"), sheet.lines, strict=True)]
    rows = zip(names, sheet.column("label"), sheet.column("patient"), row_splits(path, sheet), strict=True)
    entries = [Entry(name, None, label, patient, split) for name, label, patient, split in rows]
    header = tuple(sheet.header[index] for index in columns)
    note = f"No image is used. The features are the table's columns {listing(header)}."
    return Listing(entries, arrays=features, feature_names=header, preparation=(note,))
