"""The default recipe: ridge regression on the classes, with each class weighted equally."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from ortho_jax.transfer.linear import Fit, Linear

# In units of the number of features, so that one grid suits any backbone. It is narrow because
# 200 images choose badly from a wide one.
STRENGTHS = (0.3, 1.0, 3.0)


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels)
    return len(labels) / len(sizes) / sizes[labels]


def ridge_path(features: np.ndarray, labels: np.ndarray, strengths: Sequence[float]) -> Iterator[Linear]:
    """The model at each strength, from one Gram matrix on the smaller side."""
    count, weights = labels.max() + 1, balanced_weights(labels).astype(features.dtype)
    centre, roots = weights @ features / len(labels), np.sqrt(weights)[:, None]
    design = features - centre
    deviations = design.std(0) * (np.ptp(features, axis=0) > 0)
    scale = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    design *= scale
    design *= roots
    targets = roots * (np.eye(count, dtype=features.dtype)[labels] - 1 / count)
    by_example = len(design) < design.shape[1]
    gram = design @ design.T if by_example else design.T @ design
    diagonal = gram.diagonal().copy()
    for strength in strengths:
        np.fill_diagonal(gram, diagonal + strength * design.shape[1])
        factor = linalg.cho_factor(gram, check_finite=False)
        if by_example:
            solution = design.T @ linalg.cho_solve(factor, targets, check_finite=False)
        else:
            solution = linalg.cho_solve(factor, design.T @ targets, check_finite=False)
        coefficients = solution * scale[:, None]
        yield Linear(coefficients, -centre @ coefficients)


def fit_ridge(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Fit:
    """Picks the strength by the balanced squared error over `folds`, and refits."""
    count, weights = labels.max() + 1, balanced_weights(labels)
    scores = np.empty((len(STRENGTHS), len(labels), count))
    for fold in np.unique(folds):
        held = folds == fold
        unseen = features[held]
        scores[:, held] = [model(unseen) for model in ridge_path(features[~held], labels[~held], STRENGTHS)]
    # With more features than examples, weights alone leave unseen examples leaning to the large class.
    lean = np.average(scores, 1, weights, keepdims=True)
    errors = np.square(scores - lean - (np.eye(count)[labels] - 1 / count)).sum(2) @ weights
    best = int(errors.argmin())
    (model,) = ridge_path(features, labels, [STRENGTHS[best]])
    choices = {"ridge_strength": STRENGTHS[best], "features_retained": features.shape[1]}
    return Fit(Linear(model.weights, model.intercept - lean[best, 0]), scores[best] - lean[best], choices)
