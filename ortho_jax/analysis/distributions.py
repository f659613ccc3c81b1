"""How pooled features are distributed in each class (Chan 2023, figures 3.4 to 3.6)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

Curve = tuple[np.ndarray, np.ndarray]

_BINS = 200
_TOP_FEATURES = 5


def density(values: np.ndarray, low: float, high: float) -> Curve:
    """Returns a Gaussian kernel density on a range, with Scott's bandwidth, reflected at the range's ends."""
    counts, edges = np.histogram(values, _BINS, (float(low), float(high)))
    width = edges[1] - edges[0]
    bandwidth = np.std(values) * len(values) ** -0.2 if len(values) else 0
    smooth = ndimage.gaussian_filter1d(counts / max(len(values), 1) / width, max(bandwidth / width, 1))
    return edges[:-1] + width / 2, smooth


def class_densities(features: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, dict[str, Curve]]:
    """Returns densities by title and class.

    They are of the features' means, of their standard deviations, and of the values of the five features whose
    class means lie furthest apart.
    """
    groups = [features[labels == index] for index in range(len(classes))]
    means = [group.mean(0) for group in groups]
    samples = {"feature means": means, "feature standard deviations": [group.std(0) for group in groups]}
    for feature in np.argsort(-np.ptp(means, axis=0), kind="stable")[:_TOP_FEATURES]:
        samples[f"feature {feature}"] = [group[:, feature] for group in groups]
    densities = {}
    for title, per_class in samples.items():
        pooled = np.concatenate(per_class)
        densities[title] = {n: density(v, pooled.min(), pooled.max()) for n, v in zip(classes, per_class, strict=True)}
    return densities


def effective_rank(features: np.ndarray) -> float:
    """Returns exp of the entropy of the centred features' normalised singular values (Roy and Vetterli 2007).

    >>> round(effective_rank(np.eye(5)), 6)
    4.0
    """
    values = np.linalg.svdvals(features - features.mean(0, dtype=np.float64))
    return float(np.exp(special.entr(values / values.sum()).sum())) if values.any() else 0.0
