"""The linear model that every saved classifier comes down to, and the scaling of its columns."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Linear:
    """Scores = features @ weights + intercept, with a column for each class, or one for a number.

    Attributes:
      bounds: `(2, features)`. Each feature is first clipped to these.
      fill: `(features,)`. These stand in for blanks.
    """

    weights: np.ndarray
    intercept: np.ndarray
    bounds: np.ndarray | None = None
    fill: np.ndarray | None = None

    def __call__(self, features: ArrayLike) -> np.ndarray:
        """Returns a row of scores for each row of features."""
        values = np.asarray(features)
        if self.fill is not None:
            values = fill_blanks(values, self.fill)
        if self.bounds is not None:
            values = values.clip(*self.bounds)
        return values @ self.weights + self.intercept

    def used(self) -> np.ndarray:
        """Returns whether each feature has a weight in any score."""
        return np.count_nonzero(self.weights, axis=1) > 0


def column_means(values: np.ndarray) -> np.ndarray:
    """Returns the mean of each column's filled cells, and 0 for a column of blanks."""
    means = values.mean(0)
    with_blanks = np.isnan(means)
    if with_blanks.any():
        columns = values[:, with_blanks]
        means[with_blanks] = np.nansum(columns, 0) / np.maximum(np.isfinite(columns).sum(0), 1)
    return means


def fill_blanks(values: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Returns the values with each NaN replaced by its column's entry in `fill`."""
    blank = np.isnan(values)
    return np.where(blank, fill, values) if blank.any() else values


def standard_deviations(values: np.ndarray) -> np.ndarray:
    """Returns that of each column, and 1 for a constant one, whose deviation is only rounding."""
    deviations = values.std(0, dtype=np.float64)
    return np.where(np.ptp(values, axis=0) > 0, deviations, 1.0)


def score_per_class(weights: np.ndarray, intercept: np.ndarray) -> Linear:
    """Returns a classifier's model. scikit-learn gives two classes one score, which becomes a score for each."""
    if weights.shape[1] == 1:
        return Linear(np.hstack([-weights, weights]), np.concatenate([-intercept, intercept]))
    return Linear(weights, intercept)
