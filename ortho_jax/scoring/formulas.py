"""Every metric as a function of the weights of groups of cases, so that a resample is one row of weights.

A metric that the labels leave undefined, such as an absent class's sensitivity, comes out as NaN.
"""

import numpy as np
import scipy  # It loads each submodule on first use, and a plain prediction needs few.

from ortho_jax.scoring.predictions import Predictions

Draws = dict[str, np.ndarray]


class Formulas:
    """The metrics of some predictions. Each method takes `(draws, groups)` weights and gives a value per draw.

    Args:
      cases: the predictions.
      groups: each case's group, whose weight it takes.
      num_groups: the number of columns of the weights.
    """

    def __init__(self, cases: Predictions, groups: np.ndarray, num_groups: int) -> None:
        self._cases, self._groups = cases, groups
        entries = (cases.case_weights(), (groups, np.arange(len(cases))))
        self._members = scipy.sparse.csc_array(entries, shape=(num_groups, len(cases)))
        self._wins = [self._win_matrix(index) for index in range(len(cases.classes))]

    @np.errstate(invalid="ignore", divide="ignore")
    def overall(self, weights: np.ndarray) -> Draws:
        """Returns the metrics that sum up all the classes, or those of a continuous outcome."""
        cases = self._cases
        if not cases.classes:
            return self._continuous(weights)
        actual, called, hits = self._counts(weights)
        total = actual.sum(1)
        f1 = 2 * hits / (actual + called)
        squared_errors = np.square(cases.probabilities - np.eye(len(cases.classes))[cases.labels]).sum(1)
        metrics = {
            "accuracy": hits.sum(1) / total,
            "balanced_accuracy": np.where((actual > 0).sum(1) > 1, _mean_of_defined(hits / actual), np.nan),
            "f1": _mean_of_defined(f1) if cases.positive is None else f1[:, cases.positive],
            "auc": _mean_of_defined(self._aucs(weights, actual)),
            # Halved, so that it lies between 0 and 1 and two classes give the usual figure.
            "brier": self._sum(weights, squared_errors) / total / 2,
            "majority_accuracy": actual.max(1) / total,
            "majority_balanced_accuracy": 1 / (actual > 0).sum(1),
        }
        if cases.ordered:
            steps = np.abs(cases.labels - cases.predicted)
            grades = np.arange(len(cases.classes))
            by_chance = np.vecdot(actual @ np.square(grades[:, None] - grades), called) / total
            metrics["quadratic_kappa"] = 1 - self._sum(weights, steps**2) / by_chance
            metrics["mean_absolute_error"] = self._sum(weights, steps) / total
            metrics["within_one_grade"] = self._sum(weights, steps <= 1) / total
        return metrics

    @np.errstate(invalid="ignore", divide="ignore")
    def by_class(self, weights: np.ndarray) -> Draws:
        """Returns the metrics of each class against the rest, under names such as "sensitivity_benign"."""
        if not self._cases.classes:
            return {}
        actual, called, hits = self._counts(weights)
        total = actual.sum(1, keepdims=True)
        true_negatives = total - actual - called + hits
        columns = {
            "sensitivity": hits / actual,
            "specificity": true_negatives / (total - actual),
            "ppv": hits / called,
            "npv": true_negatives / (total - called),
            "auc": self._aucs(weights, actual),
        }
        return {
            f"{metric}_{name}": values[:, index]
            for index, name in enumerate(self._cases.classes)
            for metric, values in columns.items()
        }

    def _sum(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns each draw's weighted sum of the cases' values."""
        return weights @ (self._members @ values.astype(np.float64))

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the weight of the cases that are of each class, that are called so, and that are both."""
        one_hot = np.eye(len(self._cases.classes))
        is_class, is_called = one_hot[self._cases.labels], one_hot[self._cases.predicted]
        return self._sum(weights, is_class), self._sum(weights, is_called), self._sum(weights, is_class * is_called)

    def _win_matrix(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the groups that have cases of a class, and how often those outscore each group's other cases.

        A tie is a half.
        """
        is_class, scores = self._cases.labels == index, self._cases.ranked()[:, index]
        levels, level_of = np.unique(scores[is_class], return_inverse=True)
        weights, shape = self._cases.case_weights(), (len(levels) + 1, self._members.shape[0])
        # A row for each level: the weight of each group's other cases that it is the first to tie with, or to beat.
        beaten = np.zeros(shape)
        for side in ("left", "right"):
            first_level = np.searchsorted(levels, scores[~is_class], side)
            np.add.at(beaten, (first_level, self._groups[~is_class]), weights[~is_class] / 2)
        groups, group_of = np.unique(self._groups[is_class], return_inverse=True)
        at_level = scipy.sparse.csr_array((weights[is_class], (group_of, level_of)), shape=(len(groups), shape[0]))
        return groups, at_level @ beaten.cumsum(0)

    def _aucs(self, weights: np.ndarray, actual: np.ndarray) -> np.ndarray:
        wins = np.stack([np.vecdot(weights[:, groups], weights @ matrix.T) for groups, matrix in self._wins], axis=1)
        return wins / (actual * (actual.sum(1, keepdims=True) - actual))

    def _continuous(self, weights: np.ndarray) -> Draws:
        truth, predicted = self._cases.labels, self._cases.predicted
        total = self._sum(weights, np.ones(len(truth)))

        def mean(values: np.ndarray) -> np.ndarray:
            return self._sum(weights, values) / total

        def covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            first, second = first - np.median(first), second - np.median(second)  # A constant becomes exactly 0.
            return mean(first * second) - mean(first) * mean(second)

        def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return covariance(first, second) / np.sqrt(covariance(first, first) * covariance(second, second))

        squared_error = mean(np.square(predicted - truth))
        return {
            "mean_absolute_error": mean(np.abs(predicted - truth)),
            "root_mean_squared_error": np.sqrt(squared_error),
            "r2": 1 - squared_error / covariance(truth, truth),
            "pearson": correlation(truth, predicted),
            "spearman": correlation(scipy.stats.rankdata(truth), scipy.stats.rankdata(predicted)),
        }


def _mean_of_defined(per_class: np.ndarray) -> np.ndarray:
    return np.nansum(per_class, axis=1) / np.isfinite(per_class).sum(1)
