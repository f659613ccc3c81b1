"""The same predictions, scored apart for each value of a column."""

from collections.abc import Sequence

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.spelling import is_missing, natural_order, unify_spellings
from ortho_jax.errors import InputError
from ortho_jax.scoring.assessment import Assessment

MOST_LEVELS = 30
BLANK = "(blank)"

_MOST_NUMERIC_LEVELS = 8

Subgroups = dict[str, dict[str, Assessment]]


def subgroup_masks(data: Dataset, column: str) -> dict[str, np.ndarray]:
    """Returns the cases of each value of a column. A measurement, such as age, is split at its median."""
    cells = np.array([BLANK if is_missing(cell) else cell for cell in unify_spellings(data.column(column).tolist())])
    numbers, blank = parse_numbers(cells.tolist()), cells == BLANK
    is_site = bool(data.site_column) and data.column(column) is data.columns[data.site_column]
    if np.isfinite(numbers[~blank]).all() and len(set(cells)) > _MOST_NUMERIC_LEVELS and not is_site:
        median = np.nanmedian(numbers)
        masks = {f"up to {median:g}": numbers <= median, f"over {median:g}": numbers > median, BLANK: blank}
        return {level: mask for level, mask in masks.items() if mask.any()}
    return {level: cells == level for level in sorted(set(cells.tolist()), key=natural_order)}


def check_subgroups(data: Dataset, columns: Sequence[str]) -> None:
    """Raises an error unless each column exists and has few enough values to score each."""
    for column in columns:
        if (count := len(subgroup_masks(data, column))) > MOST_LEVELS:
            raise InputError(f"The column {column!r} has {count} values, past the limit of {MOST_LEVELS} subgroups.")


def by_subgroup(data: Dataset, assessment: Assessment, columns: Sequence[str]) -> Subgroups:
    """Returns the same predictions, assessed apart for each value of each column."""
    return {
        column: {level: assessment.take(mask) for level, mask in subgroup_masks(data, column).items()}
        for column in columns
    }
