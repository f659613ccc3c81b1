"""The default recipe: ridge regression on each block of features, with the blocks weighed on inner folds.

One regression on all the columns would let thousands of image features drown six good numbers. So each
block gets its own, and one more takes all blocks together, for what only shows when they are compared.
The regressions' scores are then added with the non-negative weights that predict the inner folds best.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from ortho_jax.errors import InputError
from ortho_jax.transfer.recipes.base import ARRAY_CHECKS, Fit, InnerFolds, RecipeClassifier, RecipeEstimator
from ortho_jax.transfer.recipes.blocks import Block, Features, spans, spans_of
from ortho_jax.transfer.recipes.discriminant import fit_discriminant
from ortho_jax.transfer.recipes.linear import Linear, column_means, fill_blanks
from ortho_jax.transfer.recipes.recipe import Recipe
from ortho_jax.transfer.recipes.ridge_solvers import solve_by_columns, solve_by_rows

# Each block is scaled to a total variance of 1, so one grid suits any backbone. The grid for many columns is
# short, because 200 cases choose badly from a long one. The first of each is taken unless another does better.
STRENGTHS = (0.3, 1.0, 3.0)
STRENGTHS_FOR_FEW_COLUMNS = (1.0, 0.01, 0.1, 10.0)

_LEAD_NEEDED = 0.5  # By how many standard errors another strength must do better.
_PULL_TO_EVEN_WEIGHTS = 10  # As a prior with a variance of 1/10 on the differences between the blocks' weights.
_FEW_COLUMNS = 256
_LEAST_BLOCK_WEIGHT = 1e-3  # So that cases still get different scores when no block predicts anything.


class BlockRidgeClassifier(RecipeClassifier):
    """Ridge regression on the classes, which are weighted equally, with each block of columns weighed as a whole.

    Args:
      blocks: the blocks that the columns form, such as `Features.blocks`. By default, they are all one block.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> BlockRidgeClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(self, blocks: Sequence[Block] | None = None) -> None:
        self.blocks = blocks

    def fit_on_folds(self, features: np.ndarray, labels: np.ndarray, folds: InnerFolds) -> Fit:
        """Regresses each class on its own corner of a simplex, then finds the class from the regression's scores."""
        corners = linalg.helmert(labels.max() + 1).T
        subsets = [*folds.training, np.ones(len(labels), bool)]
        weights = np.array([_balanced_weights(labels, subset) for subset in subsets])
        targets = corners[labels]
        model, inner_scores, choices = _fit_blocks(features, self.blocks, targets, weights, folds, in_units=False)
        to_classes = fit_discriminant(inner_scores, labels, corners)
        model = dataclasses.replace(
            model, weights=model.weights @ to_classes.weights, intercept=to_classes(model.intercept)
        )
        return Fit(model, to_classes(inner_scores), choices)


class BlockRidgeRegressor(RegressorMixin, RecipeEstimator):
    """As `BlockRidgeClassifier`, but for a number, such as a measurement or the rank of a grade."""

    def __init__(self, blocks: Sequence[Block] | None = None) -> None:
        self.blocks = blocks

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, folds: ArrayLike | None = None) -> Self:
        """Fits the regressor. Rows with the same entry in `groups`, such as a patient's, share an inner fold.

        `folds` gives each row's inner fold outright.
        """
        features, values = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, **ARRAY_CHECKS)
        inner = InnerFolds.plan(np.zeros(len(values), int), groups, folds)
        weights = np.vstack([inner.training, np.ones(len(values))])
        targets = values.astype(np.float64)[:, None]
        self.fit_ = Fit(*_fit_blocks(features, self.blocks, targets, weights, inner, in_units=True))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns a number for each row."""
        return self._scores(X)[:, 0]


RECIPE = Recipe(
    BlockRidgeClassifier(),
    "Features were clipped to their training range and standardised, and blanks took the training mean. Ridge "
    "regression, with any classes weighted equally, was fitted to each block of features and to all blocks together. "
    "The inner folds' squared error chose each regression's strength and its non-negative weight in the sum. Three "
    "or more unordered classes were then told apart by shrunken linear discriminant analysis of that sum.",
    regressor=BlockRidgeRegressor(),
    pooling="early",
    balanced=True,
)


@dataclasses.dataclass(frozen=True)
class _Regression:
    """One ridge regression at its best strength. It scores `design @ coefficients - offset`.

    `agreement` is the covariance of its inner scores with the targets.
    """

    coefficients: np.ndarray
    offset: np.ndarray
    inner_scores: np.ndarray
    strength: float
    agreement: float


def _balanced_weights(labels: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Returns 0 outside the subset. Inside it, the weights average 1 and each class has the same sum."""
    sizes = np.bincount(labels[subset])
    return subset * subset.sum() / len(sizes) / sizes[labels]


def _fit_blocks(
    features: np.ndarray,
    blocks: Sequence[Block] | None,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: InnerFolds,
    *,
    in_units: bool,
) -> tuple[Linear, np.ndarray, dict[str, float]]:
    """Returns the model of the targets, its inner scores and its choices.

    `weights` has a row for each inner fold's training set, and a last one for the whole set. With `in_units`, the
    scores are scaled to predict the targets. Otherwise they are a weighted mean of the regressions', so that
    the models of different folds share one scale.
    """
    blocks = blocks or Features.plain(features).blocks
    if (width := sum(block.width for block in blocks)) != features.shape[1]:
        raise InputError(f"The blocks cover {width} columns, but there are {features.shape[1]}.")
    means = column_means(features)
    filled = fill_blanks(features, means)
    # A feature that barely varies here gets a huge coefficient, so new cases are held to this range.
    bounds = np.stack([filled.min(0), filled.max(0)])
    design = filled - means
    scale = _column_scales(design, bounds[0] < bounds[1], blocks)
    design *= scale
    typical_target = np.average(targets, 0, weights[-1])
    targets = targets - typical_target

    candidates = [(span, 1) for span in spans_of(blocks)]
    if len(blocks) > 1:
        candidates.append((slice(None), len(blocks)))
    regressions = [
        _best_regression(design[:, span], count, targets, weights, folds.fold_of) for span, count in candidates
    ]
    shares = _stacking_weights([regression.inner_scores for regression in regressions], targets, weights[-1])
    if not in_units:
        shares /= shares.sum()

    coefficients = np.zeros((width, targets.shape[1]))
    intercept, inner_scores = typical_target, typical_target
    for (span, _), regression, share in zip(candidates, regressions, shares, strict=True):
        coefficients[span] += share * regression.coefficients
        intercept = intercept - share * regression.offset
        inner_scores = inner_scores + share * regression.inner_scores
    choices = {"ridge_strength": regressions[shares.argmax()].strength, "features_retained": width}
    if len(blocks) > 1:
        credits = _credits(regressions, shares).tolist()
        choices |= {f"weight_{block.name}": credit for block, credit in zip(blocks, credits, strict=True)}
    coefficients *= scale[:, None]
    return Linear(coefficients, intercept - means @ coefficients, bounds, means), inner_scores, choices


def _column_scales(centred: np.ndarray, varies: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """Returns the factors that give each block a total variance of 1, shared evenly by its parts and their columns."""
    variances = np.einsum("ij,ij->j", centred, centred) / len(centred)
    varies = varies & (variances > 0)
    columns_sharing = np.ones_like(variances)
    for block, block_span in zip(blocks, spans_of(blocks), strict=True):
        for part in spans(block.parts):
            columns_sharing[block_span][part] = len(block.parts) * varies[block_span][part].sum()
    return np.divide(1, np.sqrt(variances * columns_sharing), out=np.zeros_like(variances), where=varies)


def _best_regression(
    design: np.ndarray, num_blocks: int, targets: np.ndarray, weights: np.ndarray, fold_of: np.ndarray
) -> _Regression:
    """Returns the regression on these columns at the strength that does best on the inner folds."""
    few_columns = design.shape[1] < min(len(design), _FEW_COLUMNS)
    solve = solve_by_columns if few_columns else solve_by_rows
    strengths = np.array(STRENGTHS_FOR_FEW_COLUMNS if few_columns else STRENGTHS)
    solutions = solve(design, targets, weights, num_blocks * strengths)
    inner_scores = solutions.scores[:, fold_of, np.arange(len(design))].astype(np.float64)
    # With more columns than rows, weights alone leave unseen rows leaning towards the largest class.
    shares = weights[-1] / weights[-1].sum()
    lean = shares @ inner_scores
    inner_scores -= lean[:, None]
    best = _best_strength(inner_scores, targets, weights[-1])
    coefficients = solutions.coefficients[best]
    offset = shares @ (design @ coefficients) + lean[best]
    agreement = shares @ np.vecdot(inner_scores[best], targets)
    return _Regression(coefficients, offset, inner_scores[best], float(strengths[best]), agreement)


def _best_strength(inner_scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> int:
    """Returns the index of the strength with the least squared error, with the first given a head start.

    A greater strength shrinks the scores, which changes no ranking. So each is judged at its best scale.
    """
    agreements = np.vecdot(inner_scores, targets) @ weights
    sizes = np.vecdot(inner_scores, inner_scores) @ weights
    scales = np.divide(agreements, sizes, out=np.zeros_like(sizes), where=agreements > 0)
    errors = weights * np.square(scales[:, None, None] * inner_scores - targets).sum(2)
    excess = errors - errors[0]
    standard_errors = excess.std(1) / np.sqrt(len(targets))
    return int(np.argmin(excess.mean(1) + _LEAD_NEEDED * standard_errors))


def _stacking_weights(inner_scores: Sequence[np.ndarray], targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the non-negative weights whose sum of the scores has the least squared error (Breiman 1996).

    A few dozen cases of a rare class set them only roughly, so they are pulled a little towards each other.
    """
    count, roots = len(inner_scores), np.sqrt(weights)[:, None]
    columns = np.stack([(roots * scores).ravel() for scores in inner_scores], axis=1)
    wanted = (roots * targets).ravel()
    pull = np.sqrt(_PULL_TO_EVEN_WEIGHTS * np.mean(wanted**2)) * (np.eye(count) - 1 / count)
    shares, _ = optimize.nnls(np.vstack([columns, pull]), np.concatenate([wanted, np.zeros(count)]))
    return shares + _LEAST_BLOCK_WEIGHT


def _credits(regressions: Sequence[_Regression], shares: np.ndarray) -> np.ndarray:
    """Returns each block's part in what the inner folds' scores got right. The parts add up to 1.

    The last regression is that of all blocks. Its part is divided as the blocks' own regressions do alone.
    """
    agreements = np.array([max(regression.agreement, 1e-12) for regression in regressions])
    earned = shares * agreements
    credits = earned[:-1] + earned[-1] * agreements[:-1] / agreements[:-1].sum()
    return credits / credits.sum()
