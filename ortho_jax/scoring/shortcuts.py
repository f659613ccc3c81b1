"""How well a trivial fact about each case, such as its file's width, predicts the label."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy  # It loads each submodule on first use, and a plain prediction needs few.

from ortho_jax.scoring import intervals
from ortho_jax.scoring.predictions import Predictions

NOTABLE_AUC = 0.6

_BINS = 4
_MOST_LEVELS = 30
_RIDGE = 3.0  # In cases: a value that fewer cases have says little.


@dataclasses.dataclass(frozen=True)
class Shortcut:
    """The cross-validated AUC that a cue reaches alone, with its 95% interval."""

    auc: float = 0.5
    interval: intervals.Interval = (0.5, 0.5)
    varies: bool = True

    @property
    def predicts(self) -> bool:
        """Whether the AUC is both clearly above chance and large enough to matter."""
        return self.interval[0] > 0.5 and self.auc >= NOTABLE_AUC


def encode_cue(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a design matrix for columns of numbers or text, without any column that never varies.

    Each common value gets an indicator. Numbers also get their rank and their quartile, so that a linear
    model finds a trend, a range or one exact value. No label is involved.
    """
    parts = []
    for column in columns:
        _, levels, sizes = np.unique(column, return_inverse=True, return_counts=True)
        commonest = np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]
        parts.append(levels[:, None] == commonest[sizes[commonest] > 2])
        if np.issubdtype(column.dtype, np.number) and len(sizes) > 2:
            ranks = (scipy.stats.rankdata(levels) - 0.5) / len(levels)
            parts += [4 * ranks[:, None], (ranks * _BINS).astype(int)[:, None] == np.arange(_BINS)]
    design = np.hstack(parts).astype(float)
    return design[:, np.ptp(design, axis=0) > 0]


def score_cue(design: np.ndarray, cases: Predictions, folds: np.ndarray, seed: int) -> Shortcut | None:
    """Cross-validates a class-balanced ridge regression on an encoded cue, in the folds of the model's `cases`.

    A continuous outcome is split at its median. Returns None if fewer than two classes are present.
    """
    known = cases.is_known()
    design, folds, cases = design[known], folds[known], cases.take(known)
    labels = cases.labels if cases.classes else cases.labels > np.median(cases.labels)
    present, labels = np.unique(labels, return_inverse=True)
    if len(present) < 2:
        return None
    scores = np.zeros((len(labels), len(present)))
    for fold in np.unique(folds):
        held = folds == fold
        if not held.all():
            scores[held] = _ridge_scores(design[~held], np.eye(len(present))[labels[~held]], design[held])
    probabilities = scipy.special.softmax(scores.round(9), axis=1)  # Rounding errors must not break ties.
    classes = tuple(map(str, present))
    guesses = Predictions(classes, labels, scores.argmax(1), probabilities, cases.units, instability=1.0)
    result = intervals.mean_score([guesses], seed)
    return Shortcut(result.values["auc"], result.intervals["auc"])


def _ridge_scores(design: np.ndarray, one_hot: np.ndarray, new_design: np.ndarray) -> np.ndarray:
    weights = 1 / (one_hot @ one_hot.sum(0))
    weights /= weights.mean()
    centre = np.average(design, axis=0, weights=weights)
    weighted = (design - centre).T * weights
    normal_matrix = weighted @ (design - centre) + _RIDGE * np.eye(design.shape[1])
    return (new_design - centre) @ np.linalg.solve(normal_matrix, weighted @ one_hot)
