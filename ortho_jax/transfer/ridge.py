"""The default recipe: ridge regression on the classes, with each class weighted equally."""

from collections.abc import Callable

import numpy as np

from ortho_jax.transfer.linear import Fit, Linear

# In units of the number of features, so that one grid suits any backbone. It is narrow because
# 200 images choose badly from a wide one.
STRENGTHS = (0.3, 1.0, 3.0)

_TOLERANCE = 1e-5
_LARGEST_GRAM = 2000  # Past this many examples, building the matrix costs more than it saves.


def balanced_weights(labels: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Zero outside the subset. Inside it, they average 1 and each class has the same sum."""
    sizes = np.bincount(labels[subset])
    return subset * subset.sum() / len(sizes) / sizes[labels]


def _conjugate_gradients(apply: Callable[[np.ndarray], np.ndarray], targets: np.ndarray) -> np.ndarray:
    """Solves one system along the last axis for each of the others. SciPy's would take them one by one."""
    solution, residual, direction = np.zeros_like(targets), targets, targets
    size = np.vecdot(targets, targets)[..., None]
    goal = _TOLERANCE**2 * size
    while (unsolved := size > goal).any():
        image = apply(direction)
        step = np.divide(size, np.vecdot(direction, image)[..., None], out=np.zeros_like(size), where=unsolved)
        solution, residual, previous = solution + step * direction, residual - step * image, size
        size = np.vecdot(residual, residual)[..., None]
        direction = residual + np.divide(size, previous, out=np.zeros_like(size), where=unsolved) * direction
    return solution


def _ridge_models(design: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A model for each strength and each row of `weights`, all from the same passes over the design.

    Returns:
      Each model's coefficients as a mix of the examples, and its scores of every example. Both have
      the shape `(strengths, rows, classes, examples)`.
    """
    count, weights = labels.max() + 1, weights[:, None].astype(design.dtype)
    roots, shares = np.sqrt(weights), weights / weights.sum(2, keepdims=True)
    ridges = design.shape[1] * np.array(STRENGTHS, design.dtype).reshape(-1, 1, 1, 1)
    gram = design @ design.T if len(design) <= min(_LARGEST_GRAM, design.shape[1]) else None

    def mixes(duals: np.ndarray) -> np.ndarray:
        return roots * duals - shares * np.vecdot(roots, duals)[..., None]

    def scores(mix: np.ndarray) -> np.ndarray:
        rows = mix.reshape(-1, len(design))
        raw = (rows @ design @ design.T if gram is None else rows @ gram).reshape(mix.shape)
        return raw - np.vecdot(shares, raw)[..., None]

    # The classes' targets add up to zero, so the last class's model follows from the others.
    targets = np.ones_like(ridges) * roots * (np.eye(count, dtype=design.dtype)[:-1, labels] - 1 / int(count))
    mix = mixes(_conjugate_gradients(lambda duals: roots * scores(mixes(duals)) + ridges * duals, targets))
    mix = np.concatenate([mix, -mix.sum(2, keepdims=True)], axis=2)
    return mix, scores(mix)


def fit_ridge(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Fit:
    """Standardises the features, picks the strength by the balanced squared error over `folds`, and refits."""
    count, (names, fold_of) = labels.max() + 1, np.unique(folds, return_inverse=True)
    subsets = [*(folds != name for name in names), np.ones(len(labels), bool)]
    weights = np.array([balanced_weights(labels, subset) for subset in subsets])
    centre = features.mean(0)
    design = features - centre
    # A feature that barely varies here gets a huge coefficient, so new examples are held to this range.
    bounds = np.stack([features.min(0), features.max(0)])
    deviations = np.sqrt(np.einsum("ij,ij->j", design, design) / len(design)) * (bounds[0] < bounds[1])
    scale = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    design *= scale
    mix, scores = _ridge_models(design, labels, weights)
    unseen = scores[:, fold_of, :, np.arange(len(labels))].swapaxes(0, 1).astype(np.float64)
    # With more features than examples, weights alone leave unseen examples leaning to the large class.
    lean = np.average(unseen, 1, weights[-1], keepdims=True)
    errors = np.square(unseen - lean - (np.eye(count)[labels] - 1 / count)).sum(2) @ weights[-1]
    best = int(errors.argmin())
    coefficients = (mix[best, -1] @ design * scale).T
    intercept = -np.average(features @ coefficients, 0, weights[-1]) - lean[best, 0]
    choices = {"ridge_strength": STRENGTHS[best], "features_retained": features.shape[1]}
    return Fit(Linear(coefficients, intercept, bounds), unseen[best] - lean[best], choices)
