"""How much a model's scores depend on which cases it was trained on."""

from collections.abc import Sequence

import numpy as np


def instability(
    scores: Sequence[np.ndarray], rows: Sequence[np.ndarray], labels: np.ndarray, training_share: float
) -> float:
    """Returns the share of the scores' variance, apart from the labels' part, that another training set would redraw.

    It is near 1 for a model that fits noise, and near 0 for one that its data pins down.

    Args:
      scores: several sets of `(cases, outputs)` scores, each from models that had not seen the scored case.
      rows: the indices of each set's cases.
      labels: `(all cases, columns)`: one-hot classes, or the values of a continuous outcome.
      training_share: the share of all the cases that each of those models was trained on.
    """
    pooled, cases = np.concatenate(scores), np.concatenate(rows)
    repeats = np.bincount(cases)
    freedom = len(cases) - np.count_nonzero(repeats)
    design = np.c_[np.ones(len(cases)), labels[cases]]
    unexplained = np.sum((pooled - design @ np.linalg.lstsq(design, pooled)[0]) ** 2) / len(cases)
    if freedom == 0 or unexplained == 0:
        return 1.0
    sums = np.zeros((len(repeats), pooled.shape[1]))
    np.add.at(sums, cases, pooled)
    between_models = np.sum((pooled - sums[cases] / repeats[cases, None]) ** 2) / freedom
    # Training sets from one sample overlap, so they differ less than those from new samples would.
    return float(min(1.0, between_models / (1 - training_share) / unexplained))
