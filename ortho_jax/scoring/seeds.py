"""Summaries and comparisons of a score that was measured with several seeds."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats


@dataclasses.dataclass(frozen=True)
class Difference:
    """A difference of two means, with its 95% interval. That is None if either side has a single seed."""

    value: float
    interval: tuple[float, float] | None


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float | None]:
    """Returns the mean and the sample standard deviation, which is None for a single value."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None


def welch_difference(first: Sequence[float], second: Sequence[float]) -> Difference:
    """Returns the first mean minus the second, with Welch's interval, which allows unequal variances.

    >>> difference = welch_difference([0.91, 0.92, 0.93], [0.80, 0.82, 0.84])
    >>> [round(bound, 2) for bound in difference.interval]
    [0.06, 0.14]
    """
    value = float(np.mean(first) - np.mean(second))
    if min(len(first), len(second)) < 2:
        return Difference(value, None)
    if np.ptp(first) == np.ptp(second) == 0:
        return Difference(value, (value, value))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # SciPy warns of a constant side.
        low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.95)
    return Difference(value, (float(low), float(high)))
