"""Metrics with 95% intervals, alone and as paired differences.

The intervals come from a Bayesian bootstrap (Rubin 1981), which gives each patient a random weight. It has
two additions, whose coverage benchmarks/interval_coverage.py measures.

- A resample holds no mistake that the sample lacks, so a few patients who are all classified rightly would
  give an interval of no width. Each class therefore gets two imagined patients of a small random weight: one
  predicted wrongly, which counts in the bad end of the interval, and one rightly, which counts in the good
  end. For a proportion this comes close to Jeffreys's interval.
- In cross-validation each case also trains the models that score the others, so the errors are correlated.
  The weights vary more, by as much as the scores depend on the choice of training cases.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from ortho_jax.scoring.formulas import Draws, Formulas
from ortho_jax.scoring.predictions import Predictions

RESAMPLES = 1000
HEADLINE = ("accuracy", "balanced_accuracy", "f1", "auc", "quadratic_kappa", "mean_absolute_error", "r2", "pearson")

_MOST_GROUPS = 500  # More patients than this share weights, which bounds the cost and keeps the variance.
# The mean weight of the wrongly predicted imagined patients: of each class, for a metric of one class; and of all
# classes together, for an overall metric and for a difference.
_IMAGINED_IN_A_CLASS = 0.5
_IMAGINED_OVERALL = 0.75
_IMAGINED_IN_PAIRS = 0.5
_LEAST_VARIANCE_OF_REFITTED_PAIRS = 1.5  # Even stable models, if alike, differ mostly by their training sets' noise.

Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Each metric's value and its 95% interval. A metric that the labels leave undefined is left out."""

    values: dict[str, float]
    intervals: dict[str, Interval]


@dataclasses.dataclass(frozen=True)
class _Resampled:
    """Each metric's value, and its draws with the wrongly and with the rightly predicted imagined patients."""

    values: Draws
    worse: Draws
    better: Draws

    def scores(self) -> Scores:
        values = {name: float(value[0]) for name, value in self.values.items() if np.isfinite(value[0])}
        intervals = {}
        for name, value in values.items():
            ends = [value]
            for draws in (self.worse[name], self.better[name]):
                defined = draws[np.isfinite(draws)]
                ends += np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else []
            intervals[name] = min(value, round(min(ends), 12)), max(value, round(max(ends), 12))  # Not -1e-17 for 0.
        return Scores(values, intervals)


def measure(cases: Predictions) -> dict[str, float]:
    """Returns the overall metrics without intervals, which is much quicker."""
    values = Formulas(cases, np.zeros(len(cases), int), 1).overall(np.ones((1, 1)))
    return {name: float(value[0]) for name, value in values.items() if np.isfinite(value[0])}


def score(cases: Predictions, seed: int = 0) -> Scores:
    """Returns all the metrics of one outcome: the overall ones, and those of each class against the rest.

    F1 is the macro mean unless a class is positive. The AUC is the mean over the classes.
    """
    overall = mean_score([cases], seed)
    imagined = _IMAGINED_IN_A_CLASS * len(np.unique(cases.labels))
    by_class = _resample(cases, Formulas.by_class, _variance([cases]), imagined, seed).scores()
    return Scores(overall.values | by_class.values, overall.intervals | by_class.intervals)


def mean_score(outcomes: Sequence[Predictions], seed: int = 0) -> Scores:
    """Returns the means of several outcomes' overall metrics. Their `units` must number the same patients."""
    return _resample_mean(outcomes, _variance(outcomes), _IMAGINED_OVERALL, seed).scores()


def difference(first: Sequence[Predictions], second: Sequence[Predictions], seed: int = 0) -> Scores:
    """Returns the `HEADLINE` metrics of one model minus those of another, on the same cases in the same order.

    Each model has an entry for each outcome, and the metrics are the means over those.
    """
    refitted = any(cases.instability is not None for cases in (*first, *second))
    variance = max(_variance([*first, *second]), _LEAST_VARIANCE_OF_REFITTED_PAIRS) if refitted else 1.0
    one, other = (_resample_mean(outcomes, variance, _IMAGINED_IN_PAIRS, seed) for outcomes in (first, second))
    names = [name for name in HEADLINE if name in one.values]
    scores = _Resampled(
        values={name: one.values[name] - other.values[name] for name in names},
        worse={name: one.worse[name] - other.better[name] for name in names},
        better={name: one.better[name] - other.worse[name] for name in names},
    ).scores()
    if refitted and "balanced_accuracy" in scores.values:
        # A refit moves the threshold as the rare class's few cases dictate, and accuracy moves with it.
        margin = float(np.ptp(scores.intervals["balanced_accuracy"])) / 2
        value, (low, high) = scores.values["accuracy"], scores.intervals["accuracy"]
        scores.intervals["accuracy"] = min(low, value - margin), max(high, value + margin)
    return scores


def _variance(outcomes: Sequence[Predictions]) -> float:
    """Returns the variance of a patient's weight, whose mean is 1. A model that fits only noise doubles it."""
    return 1 + float(np.mean([cases.instability or 0 for cases in outcomes]))


def _resample_mean(outcomes: Sequence[Predictions], variance: float, imagined: float, seed: int) -> _Resampled:
    """Resamples the outcomes with the same weights, and averages each metric over those that define it."""
    parts = [
        _resample(cases, Formulas.overall, variance, imagined / len(outcomes), seed, number)
        for number, cases in enumerate(outcomes)
    ]
    mean = _Resampled({}, {}, {})
    for name in parts[0].values:
        if defined := [part for part in parts if np.isfinite(part.values[name][0])]:
            mean.values[name] = np.mean([part.values[name] for part in defined], axis=0)
            mean.worse[name] = np.mean([part.worse[name] for part in defined], axis=0)
            mean.better[name] = np.mean([part.better[name] for part in defined], axis=0)
    return mean


def _resample(
    cases: Predictions,
    metrics: Callable[[Formulas, np.ndarray], Draws],
    variance: float,
    imagined: float,
    seed: int,
    outcome_number: int = 0,
) -> _Resampled:
    values = metrics(Formulas(cases, np.zeros(len(cases), int), 1), np.ones((1, 1)))
    present, groups = np.unique(_groups_of(cases.units), return_inverse=True)
    extended, count = _with_imagined_patients(cases)
    num_groups = len(present) + 2 * count
    formulas = Formulas(extended, np.r_[groups, len(present) : num_groups], num_groups)
    real = _patient_weights(variance, seed, int(present.max()) + 1)[:, present]
    shape = imagined / count / variance
    extra = np.random.default_rng([seed, 1 + outcome_number]).gamma(shape, variance, (RESAMPLES, count))
    absent = np.zeros_like(extra)
    worse, better = np.hstack([real, extra, absent]), np.hstack([real, absent, extra])
    return _Resampled(values, metrics(formulas, worse), metrics(formulas, better))


def _groups_of(units: np.ndarray) -> np.ndarray:
    """Gives the first patients a group each, and each later one a random one of those groups."""
    later = np.random.default_rng(0).integers(_MOST_GROUPS, size=units.max() + 1)
    return np.where(units < _MOST_GROUPS, units, later[units])


@functools.lru_cache(maxsize=4)
def _patient_weights(variance: float, seed: int, count: int) -> np.ndarray:
    """Returns `(RESAMPLES, count)` weights. A patient's do not depend on how many others follow."""
    return np.random.default_rng(seed).gamma(1 / variance, variance, (count, RESAMPLES)).T


def _with_imagined_patients(cases: Predictions) -> tuple[Predictions, int]:
    """Appends wrongly predicted patients, then as many rightly predicted ones, and returns how many that is."""
    weights = cases.case_weights()
    if cases.classes:
        labels = np.unique(cases.labels)
        wrong = np.roll(labels, 1) if len(labels) > 1 else (labels + 1) % len(cases.classes)
        sizes = [_typical_size(cases.units[cases.labels == k], weights[cases.labels == k]) for k in labels]
        probabilities = np.eye(len(cases.classes))[np.r_[wrong, labels]]
    else:
        sides = np.array([-1, 1])
        labels = cases.labels.mean() + sides * cases.labels.std()
        wrong = labels - sides * np.abs(cases.predicted - cases.labels).max()
        sizes = [_typical_size(cases.units, weights)] * 2
        probabilities = np.zeros((4, 0))
    extended = dataclasses.replace(
        cases,
        labels=np.r_[cases.labels, labels, labels],
        predicted=np.r_[cases.predicted, wrong, labels],
        probabilities=np.vstack([cases.probabilities, probabilities]),
        scores=np.vstack([cases.ranked(), probabilities]),
        weights=np.r_[weights, sizes, sizes],
    )
    return extended, len(labels)


def _typical_size(units: np.ndarray, weights: np.ndarray) -> float:
    """Returns the total weight of the patient to whom a typical case belongs."""
    sizes = np.bincount(units, weights)
    return float(sizes @ sizes / sizes.sum())
