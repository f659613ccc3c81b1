"""How well one class's probabilities match how often it occurs."""

import numpy as np
import scipy  # It loads each submodule on first use, and a plain prediction needs few.

_LARGEST_LOG_ODDS = 15.0
_NEWTON_STEPS = 50


def calibration_slope(
    is_positive: np.ndarray, probabilities: np.ndarray, units: np.ndarray, weights: np.ndarray | float = 1.0
) -> tuple[float, tuple[float, float]] | None:
    """Returns the slope of a logistic regression on the log odds (Cox 1958), and its 95% interval.

    It is 1 if the probabilities are right, and less if they are too extreme. The interval is from the
    sandwich variance over units. There is no slope if the probabilities separate the classes or never vary.
    """
    log_odds = scipy.special.logit(probabilities).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
    positives, negatives = log_odds[is_positive], log_odds[~is_positive]
    num_units = len(np.unique(units))
    if min(len(positives), len(negatives)) == 0 or num_units < 3:
        return None
    if positives.min() >= negatives.max() or positives.max() <= negatives.min():
        return None
    design = np.stack([np.ones(len(log_odds)), log_odds - log_odds.mean()], axis=1)
    coefficients = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = scipy.special.expit(design @ coefficients)
        gradients = design * (weights * (is_positive - fitted))[:, None]
        inverse_information = np.linalg.pinv(design.T * weights * fitted * (1 - fitted) @ design)
        step = inverse_information @ gradients.sum(0)
        coefficients += step
        if np.abs(step).max() < 1e-8:
            break
    influence_of_units = np.bincount(units, gradients @ inverse_information[1])
    variance = np.sum(influence_of_units**2) * num_units / (num_units - 2)
    slope, margin = float(coefficients[1]), float(scipy.stats.t.ppf(0.975, num_units - 2) * np.sqrt(variance))
    return slope, (slope - margin, slope + margin)
