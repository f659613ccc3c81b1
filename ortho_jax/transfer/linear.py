"""The linear model that every saved classifier comes down to, and its calibration."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import optimize, special


@dataclasses.dataclass(frozen=True)
class Linear:
    """Scores = features @ weights + intercept, one column per class. The highest wins.

    With `bounds`, of shape `(2, features)`, each feature is first clipped to them.
    """

    weights: np.ndarray
    intercept: np.ndarray
    bounds: np.ndarray | None = None

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features if self.bounds is None else features.clip(*self.bounds)) @ self.weights + self.intercept

    def used(self) -> np.ndarray:
        """Which features have a weight for any class."""
        return np.count_nonzero(self.weights, axis=1) > 0


@dataclasses.dataclass(frozen=True)
class Fit:
    """What a recipe makes of a training set.

    Attributes:
      score: features to scores.
      inner_scores: the training examples' scores from models that had not seen their patients.
      choices: what was chosen from the data, such as C.
    """

    score: Callable[[np.ndarray], np.ndarray]
    inner_scores: np.ndarray
    choices: dict[str, float]


def standard_deviations(features: np.ndarray) -> np.ndarray:
    """Per feature; 1 for a constant one, whose deviation is only rounding."""
    deviations = features.std(0, dtype=np.float64)
    return np.where(np.ptp(features, axis=0) > 0, deviations, 1.0)


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> Linear:
    """A temperature and an offset per class, whose softmax gives probabilities (after Platt 1999).

    The targets are smoothed as Platt's are, so that a perfect separation does not claim certainty.
    """
    count = scores.shape[1]
    sizes = np.bincount(labels, minlength=count)[labels, None]
    targets = (sizes * np.eye(count)[labels] + 1) / (sizes + count)
    scale = float((scores - scores.mean(0)).std()) or 1.0

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(parameters[0] * scores / scale + parameters[1:], axis=1)
        error = np.exp(logs) - targets
        return -np.sum(targets * logs), np.r_[np.sum(error * scores) / scale, error.sum(0)]

    bounds = [(1e-3, None)] + [(None, None)] * count  # Positive, so that it keeps the ranking.
    best = optimize.minimize(loss, np.r_[1.0, np.zeros(count)], jac=True, bounds=bounds).x
    return Linear(np.eye(count) * best[0] / scale, best[1:])
