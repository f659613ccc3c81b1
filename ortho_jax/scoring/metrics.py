"""Classification metrics, with bootstrap intervals that resample patients and not images."""

import dataclasses
from collections.abc import Sequence

import numpy as np

RESAMPLES = 1000
HEADLINE = ("accuracy", "balanced_accuracy", "f1", "auc")

Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Each metric's value, and its value on each bootstrap resample."""

    values: dict[str, float]
    resampled: dict[str, np.ndarray] = dataclasses.field(repr=False)

    @property
    def intervals(self) -> dict[str, Interval]:
        """95% percentile intervals."""
        return {name: _interval(draws) for name, draws in self.resampled.items()}

    def minus(self, other: "Scores") -> "Scores":
        """Paired differences. Both must come from the same examples and seed."""
        return Scores(
            {name: self.values[name] - other.values[name] for name in HEADLINE if name in self.values},
            {name: self.resampled[name] - other.resampled[name] for name in HEADLINE if name in self.values},
        )


def _interval(draws: np.ndarray) -> Interval:
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def score(
    labels: np.ndarray,
    predictions: np.ndarray,
    probabilities: np.ndarray,
    units: np.ndarray,
    classes: Sequence[str],
    *,
    positive: int | None = None,
    weights: np.ndarray | None = None,
    seed: int = 0,
) -> Scores:
    """F1 is the macro mean unless `positive` is given; AUC is the mean of one class against the rest.

    A metric that the labels leave undefined, such as an absent class's sensitivity, is left out.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    units = np.unique(units, return_inverse=True)[1]
    count, rng = units.max() + 1, np.random.default_rng(seed)

    def under(rows: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return _weighted_metrics(rows, labels, predictions, probabilities, classes, positive)

    values = {name: float(value[0]) for name, value in under(weights[None]).items() if np.isfinite(value[0])}
    draws = (rng.multinomial(count, np.full(count, 1 / count), 100) for _ in range(RESAMPLES // 100))
    batches = [under(draw[:, units] * weights) for draw in draws]
    return Scores(values, {name: np.concatenate([batch[name] for batch in batches]) for name in values})


def _weighted_metrics(
    weights: np.ndarray,
    labels: np.ndarray,
    predictions: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    positive: int | None,
) -> dict[str, np.ndarray]:
    """Every metric under each row of weights."""
    is_class, is_called = (np.eye(len(classes))[indices] for indices in (labels, predictions))
    actual, called, hits = weights @ is_class, weights @ is_called, weights @ (is_class * is_called)
    total = weights.sum(1, keepdims=True)
    sensitivity, specificity = hits / actual, 1 - (called - hits) / (total - actual)
    f1 = 2 * hits / (actual + called)
    aucs = np.stack([_auc(weights, is_class[:, k], probabilities[:, k]) for k in range(len(classes))], 1)

    def mean(per_class: np.ndarray) -> np.ndarray:
        return np.nansum(per_class, 1) / np.isfinite(per_class).sum(1)

    metrics = {
        "accuracy": hits.sum(1) / total[:, 0],
        "balanced_accuracy": mean(sensitivity),
        "f1": mean(f1) if positive is None else f1[:, positive],
        "auc": mean(aucs),
        "majority_accuracy": actual.max(1) / total[:, 0],
        "majority_balanced_accuracy": 1 / (actual > 0).sum(1),
    }
    for index, name in enumerate(classes):
        metrics |= {f"sensitivity_{name}": sensitivity[:, index], f"specificity_{name}": specificity[:, index]}
    return metrics


def _auc(weights: np.ndarray, is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The chance that a positive outscores a negative, counting a tie as a half."""
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (np.add.reduceat((weights * m)[:, order], starts, 1) for m in (is_positive, 1 - is_positive))
    wins = positives * (negatives.cumsum(1) - negatives / 2)
    return wins.sum(1) / (positives.sum(1) * negatives.sum(1))
