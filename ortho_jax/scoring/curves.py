"""The points of the curves that describe the probabilities of one class."""

import numpy as np
from sklearn import metrics

Curve = tuple[np.ndarray, np.ndarray]


def roc_curve(is_positive: np.ndarray, scores: np.ndarray) -> Curve:
    """Returns one minus the specificity, and the sensitivity, at each threshold."""
    false_positive_rates, sensitivities, _ = metrics.roc_curve(is_positive, scores)
    return false_positive_rates, sensitivities
