"""From a model's scores to probabilities, and from those to a prediction.

There is one rule: the prediction is the class whose probability is highest relative to its threshold.
The thresholds add up to 1, so of two classes it is the one whose probability exceeds its threshold.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # It loads each submodule on first use, and a plain prediction needs few.

_LOG_SLOPE_RANGE = (-3.0, 5.0)  # The lowest keeps the order of the cases visible in printed probabilities.
_ROUNDING_NOISE = 1e-9
_LARGEST_LOG_ODDS = 100.0  # Keeps every threshold above zero.


def decide(probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Returns the index of each case's predicted class.

    >>> decide(np.array([[0.7, 0.3], [0.9, 0.1]]), thresholds=np.array([0.8, 0.2])).tolist()
    [1, 0]
    """
    return np.argmax(probabilities / thresholds, axis=1)


@dataclasses.dataclass(frozen=True)
class Decision:
    """Probabilities are `softmax(scores @ weights + intercept)`, and `decide` turns them into a class.

    With no classes the outcome is continuous: the one score is the prediction.
    """

    classes: tuple[str, ...]
    weights: np.ndarray
    intercept: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def continuous(cls) -> Decision:
        """Returns the decision that passes a number through."""
        return cls((), np.zeros((1, 0)), np.zeros(0), np.zeros(0))

    @classmethod
    def most_probable(cls, classes: Sequence[str]) -> Decision:
        """Returns the decision for a network's logits."""
        return cls.released(classes, np.eye(len(classes)), np.zeros(len(classes)))

    @classmethod
    def blind(cls, classes: Sequence[str], mix: np.ndarray, num_scores: int) -> Decision:
        """Returns the decision that ignores the scores: it gives the classes' shares, and predicts the commonest."""
        count = len(classes)
        return cls(tuple(classes), np.zeros((num_scores, count)), np.log(mix), np.full(count, 1 / count))

    @classmethod
    def released(cls, classes: Sequence[str], weights: np.ndarray, intercept: np.ndarray) -> Decision:
        """Returns the decision of a stored classifier without thresholds, in which the highest score wins."""
        return cls(tuple(classes), weights, intercept, scipy.special.softmax(intercept))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Decision:
        """The inverse of `to_json`."""
        arrays = [np.array(stored[name], float) for name in ("weights", "intercept", "thresholds")]
        return cls(tuple(stored["classes"]), *arrays)

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as lists."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Returns a row for each case and a column for each class."""
        logits = np.asarray(scores, np.float64) @ self.weights + self.intercept
        return scipy.special.softmax(logits, axis=1) if self.classes else logits

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Returns indices into `classes`, or the values of a continuous outcome."""
        if not self.classes:
            return np.asarray(scores[:, 0], np.float64)
        return decide(self.probabilities(scores), self.thresholds)

    def at_sensitivity(self, sensitivity: float, positive: int, positive_scores: np.ndarray) -> Decision:
        """Returns this decision with the threshold that finds a share of new cases of the class `positive`.

        Args:
          sensitivity: that share.
          positive: an index into `classes`.
          positive_scores: the scores of cases of that class, from models that were not fitted on them.
        """
        # In logarithms, so that which cases pass does not depend on the slope.
        logits = np.asarray(positive_scores, np.float64) @ self.weights + self.intercept
        log_thresholds = np.log(self.thresholds)
        strongest_rival = np.delete(logits - log_thresholds, positive, axis=1).max(1)
        tipping_points = (logits[:, positive] - strongest_rival).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        # A new case falls below the k-th lowest of n with the chance k / (n + 1), which is Weibull's quantile.
        tipping_point = np.quantile(tipping_points, 1 - sensitivity, method="weibull")
        log_thresholds[positive] = tipping_point - 1e-5  # So that cases that tie with it are found.
        return dataclasses.replace(self, thresholds=scipy.special.softmax(log_thresholds))


def fit_decision(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    mix: np.ndarray,
    *,
    balanced: bool = True,
    slope: float | None = None,
) -> Decision:
    """Calibrates a model, without changing which class has the highest score.

    The scores are put on a standard scale, and a slope turns them into log odds (after Platt 1999).

    Args:
      scores: the training cases' scores from inner folds. There is a column for each class, or one
        column that rises with ordered classes.
      labels: those cases' indices into `classes`.
      classes: the names.
      mix: each class's share of all the cases.
      balanced: whether the scores already weigh the classes equally. The thresholds are then `mix`.
      slope: by default, the one that fits the labels best.
    """
    weights, offset = _class_scores(scores, labels, len(classes))
    if not balanced:  # Its lean towards the larger class is taken out of the probabilities.
        offset = -np.average(scores @ weights, axis=0, weights=1 / np.bincount(labels)[labels])
    centred = scores @ weights + offset
    size = float(np.sqrt(np.mean(centred**2)))
    factor = 1 / size if size > _ROUNDING_NOISE else 0.0
    if slope is None:
        slope = _fit_slope(factor * centred, labels, np.log(mix))
    intercept = slope * factor * offset + np.log(mix)
    thresholds = mix if balanced else scipy.special.softmax(intercept)
    return Decision(tuple(classes), slope * factor * weights, intercept, thresholds)


def _class_scores(scores: np.ndarray, labels: np.ndarray, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights and the offset that give each class a score, with a mean near zero."""
    if scores.shape[1] == num_classes:
        return np.eye(num_classes) - 1 / num_classes, np.zeros(num_classes)
    # The grade whose typical score is nearest wins. Those typical scores lie on a rising line.
    step = max(0.0, np.polyfit(labels, scores[:, 0], 1)[0])
    grades = np.arange(num_classes) - labels.mean()
    return grades[None], -grades * (scores.mean() + step * grades / 2)


def _fit_slope(scores: np.ndarray, labels: np.ndarray, offsets: np.ndarray) -> float:
    """Returns the positive slope of least cross-entropy."""
    num_classes = scores.shape[1]
    # One case's worth of doubt, so that a perfect separation does not claim certainty.
    doubt = 1 / len(labels)
    targets = (1 - doubt) * np.eye(num_classes)[labels] + doubt / num_classes

    def cross_entropy(log_slope: float) -> float:
        return -np.sum(targets * scipy.special.log_softmax(np.exp(log_slope) * scores + offsets, axis=1))

    best = scipy.optimize.minimize_scalar(cross_entropy, bounds=_LOG_SLOPE_RANGE, options={"xatol": 1e-3})
    return float(np.exp(best.x))
