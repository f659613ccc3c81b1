"""Columns of the user's table, such as age or zone, as features."""

import dataclasses
import logging
from typing import Self

import numpy as np

from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.spelling import is_missing, text_key
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100

_MOST_NUMBERED_CATEGORIES = 10  # Such as the stages 1, 2, 3 and 3b. With more, the column is one of numbers.


@dataclasses.dataclass(frozen=True)
class Covariate:
    """A column of numbers, or of the categories in `levels`.

    Attributes:
      log_offset: if set, the feature is `log(number + log_offset)`, so that a few huge values do not decide its fit.
    """

    name: str
    levels: tuple[str, ...] = ()
    log_offset: float | None = None

    @classmethod
    def from_cells(cls, name: str, cells: np.ndarray) -> Self:
        """Returns the covariate that a column holds: numeric if every filled cell is a number."""
        filled = [cell for cell in cells.tolist() if not is_missing(cell)]
        if not filled:
            raise InputError(f"The covariate {name!r} is blank for every case.")
        numbers = parse_numbers(filled)
        is_number = np.isfinite(numbers)
        if is_number.all():
            return cls(name, log_offset=_log_offset(numbers))
        if len(np.unique(numbers[is_number])) > _MOST_NUMBERED_CATEGORIES:
            raise _not_numbers(name, np.array(filled)[~is_number])
        levels = sorted({text_key(cell) for cell in filled})
        if len(levels) > MAX_CATEGORIES:
            raise InputError(
                f"The covariate {name!r} has {len(levels)} different values, as ids or free text would. "
                f"The limit is {MAX_CATEGORIES} categories."
            )
        return cls(name, tuple(levels))

    @property
    def width(self) -> int:
        """The number of its features."""
        return len(self.levels) or 1

    def encode(self, cells: np.ndarray) -> np.ndarray:
        """Returns the number, or a 1 or 0 for each category. A blank, or a category that is new, gives NaN."""
        blank = np.array([is_missing(cell) for cell in cells.tolist()], bool)
        if not self.levels:
            numbers = np.full(len(cells), np.nan)
            numbers[~blank] = parse_numbers(cells[~blank].tolist())
            if (unreadable := ~blank & ~np.isfinite(numbers)).any():
                raise _not_numbers(self.name, cells[unreadable])
            if self.log_offset is not None:
                numbers = np.log(np.maximum(numbers, 0) + self.log_offset)
            return numbers[:, None]
        keys = np.array([text_key(cell) for cell in cells.tolist()])
        matches = keys[:, None] == np.array(self.levels)
        known = matches.any(1)
        if (new := ~known & ~blank).any():
            names = listing(np.unique(cells[new]))
            log.warning("No training case had these values of %r, so they count as blank: %s.", self.name, names)
        return np.where(known[:, None], matches, np.nan)


def _log_offset(numbers: np.ndarray) -> float | None:
    """Returns an offset for numbers with a long upper tail, such as sizes and concentrations, and None for others."""
    if numbers.min() < 0 or len(np.unique(numbers)) <= _MOST_NUMBERED_CATEGORIES:
        return None
    skewness = np.mean((numbers - numbers.mean()) ** 3) / numbers.std() ** 3
    return float(np.median(numbers[numbers > 0]) / 10) if skewness > 1 else None


def _not_numbers(name: str, cells: np.ndarray) -> InputError:
    examples = listing(map(repr, np.unique(cells).tolist()), 5)
    return InputError(f"The covariate {name!r} holds numbers, but also {examples}. Make those numbers or blanks.")
