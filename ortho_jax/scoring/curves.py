"""The points of the curves that describe the probabilities of one class."""

import numpy as np
from sklearn import metrics

_CASES_PER_BIN = 30

Curve = tuple[np.ndarray, np.ndarray]


def roc_curve(is_positive: np.ndarray, scores: np.ndarray) -> Curve:
    """Returns one minus the specificity, and the sensitivity, at each threshold."""
    false_positive_rates, sensitivities, _ = metrics.roc_curve(is_positive, scores)
    return false_positive_rates, sensitivities


def calibration_curve(is_positive: np.ndarray, probabilities: np.ndarray) -> Curve:
    """Returns the mean probability and the share of positives in 3 to 10 bins."""
    num_bins = min(len(probabilities), int(np.clip(len(probabilities) // _CASES_PER_BIN, 3, 10)))
    # Bins of equally many cases would all crowd near zero for a rare class, so likely cases count for more.
    weights = probabilities + probabilities.mean() + np.finfo(float).tiny
    shares = np.linspace(0, 1, num_bins + 1)[1:-1]
    edges = np.quantile(probabilities, shares, method="inverted_cdf", weights=weights)
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    sizes = np.bincount(bins)
    return np.bincount(bins, probabilities) / sizes, np.bincount(bins, is_positive) / sizes


def net_benefit_curve(is_positive: np.ndarray, probabilities: np.ndarray) -> Curve:
    """Returns thresholds, and the net benefit of treating the cases that reach each (Vickers and Elkin 2006).

    That is the share of true positives, minus the share of false positives times the threshold's odds.
    """
    thresholds = np.linspace(0.01, 0.99, 99)
    treated = probabilities >= thresholds[:, None]
    true_positives, false_positives = (treated & is_positive).mean(1), (treated & ~is_positive).mean(1)
    return thresholds, true_positives - false_positives * thresholds / (1 - thresholds)
