"""The recipes of Chan 2023, section 3.2.3, with every choice made on inner folds.

Features are divided by their standard deviation. An L1-penalised squared-hinge SVM selects some,
and an L2-penalised hinge SVM classifies. Both are the models of scikit-learn's `LinearSVC`.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ortho_jax.errors import InputError
from ortho_jax.transfer.recipes.base import Fit, InnerFolds, RecipeClassifier
from ortho_jax.transfer.recipes.hinge_dual import dual_path
from ortho_jax.transfer.recipes.liblinear import fit_svm
from ortho_jax.transfer.recipes.linear import Linear, column_means, fill_blanks, standard_deviations
from ortho_jax.transfer.recipes.recipe import Recipe

C_GRID = tuple(np.linspace(0.02, 0.10, 17).round(3).tolist())

_FIRST_CANDIDATES = 64
_FARTHEST_MEAN = 100  # In standard deviations.


class TwoSvmClassifier(RecipeClassifier):
    """An L1 SVM that selects features, then an L2 SVM that classifies. C is that of `LinearSVC`.

    Args:
      selection_grid: the L1 SVM's values of C. If there are none, every feature is kept.
      classifier_grid: the L2 SVM's values of C. If there are none, the L1 SVM classifies.
    """

    def __init__(self, selection_grid: Sequence[float] = C_GRID, classifier_grid: Sequence[float] = C_GRID) -> None:
        self.selection_grid = selection_grid
        self.classifier_grid = classifier_grid

    def fit_on_folds(self, features: np.ndarray, labels: np.ndarray, folds: InnerFolds) -> Fit:
        """Takes the C values with the best mean accuracy over the folds, the smallest on a tie, and refits."""
        selection_grid, classifier_grid = sorted(self.selection_grid), sorted(self.classifier_grid)
        if not (selection_grid or classifier_grid):
            raise InputError("At least one of selection_grid and classifier_grid must hold a value of C.")
        means = column_means(features)
        features = fill_blanks(features, means)
        scores = grid_scores(features, labels, folds, selection_grid, classifier_grid)
        correct = scores.argmax(2) == labels
        accuracies = np.mean([correct[:, folds.fold_of == fold].mean(1) for fold in range(len(folds.training))], 0)
        best = accuracies.round(12).argmax()

        grids = {"c_selection": selection_grid, "c_classifier": classifier_grid}
        searched = {name: grid for name, grid in grids.items() if grid}
        best_point = list(itertools.product(*searched.values()))[best]
        choices = dict(zip(searched, best_point, strict=True))
        best_grids = [[choices[name]] if name in choices else [] for name in grids]
        (model,) = grid_models(features, labels, *best_grids)
        choices["features_retained"] = int(model.used().sum()) if selection_grid else features.shape[1]
        return Fit(dataclasses.replace(model, fill=means), scores[best], choices)


_DIVIDED = "Features were divided by their standard deviation"
_CHOSEN = "chosen from 0.02 to 0.10 in steps of 0.005 by the inner folds' accuracy."

SVM = Recipe(
    TwoSvmClassifier(selection_grid=()),
    f"{_DIVIDED} and classified by a linear hinge-loss SVM, with C {_CHOSEN}",
    slow=True,
)
TWO_SVM = Recipe(
    TwoSvmClassifier(),
    f"{_DIVIDED}, selected by an L1-penalised squared-hinge SVM and classified by a linear hinge-loss SVM, "
    f"with both C {_CHOSEN}",
    slow=True,
)
L1_SVM = Recipe(
    TwoSvmClassifier(classifier_grid=()),
    f"{_DIVIDED} and classified by an L1-penalised squared-hinge SVM, with C {_CHOSEN}",
    slow=True,
)


def select_features(features: ArrayLike, labels: np.ndarray) -> np.ndarray:
    """Returns whether the L1 SVM keeps each feature, at the grid's largest C."""
    values = np.asarray(features)
    (model,) = grid_models(fill_blanks(values, column_means(values)), labels, [max(C_GRID)], [])
    return model.used()


def grid_scores(
    features: np.ndarray,
    labels: np.ndarray,
    folds: InnerFolds,
    selection_grid: Sequence[float],
    classifier_grid: Sequence[float],
) -> np.ndarray:
    """Returns every row's out-of-fold scores at each grid point: `(points, rows, classes)`."""
    points = max(1, len(selection_grid)) * max(1, len(classifier_grid))
    scores = np.empty((points, len(labels), labels.max() + 1))
    for fold, training in enumerate(folds.training):
        held_out = folds.fold_of == fold
        unseen = features[held_out].astype(np.float64)
        models = grid_models(features[training], labels[training], selection_grid, classifier_grid)
        scores[:, held_out] = [model(unseen) for model in models]
    return scores


def grid_models(
    features: np.ndarray, labels: np.ndarray, selection_grid: Sequence[float], classifier_grid: Sequence[float]
) -> Iterator[Linear]:
    """Yields the model at each point of the grid, selection's C first. An empty grid leaves that SVM out."""
    deviations = standard_deviations(features)
    # The thesis does not centre, but a column as far from 0 as a date would drown the others in rounding.
    means = features.mean(0, dtype=np.float64)
    offsets = means - means.clip(-_FARTHEST_MEAN * deviations, _FARTHEST_MEAN * deviations)
    scaled = (features - offsets) / deviations
    models = _sparse_path(scaled, labels, selection_grid)
    if classifier_grid:
        selections = map(Linear.used, models) if selection_grid else [np.ones(len(deviations), bool)]
        models = _classifiers(scaled, labels, selections, classifier_grid)
    for model in models:
        weights = model.weights / deviations[:, None]
        yield Linear(weights, model.intercept - offsets @ weights)


def _signs(labels: np.ndarray) -> np.ndarray:
    """Returns `(rows, classes)`, with 1 at each row's class and -1 elsewhere."""
    return 2.0 * np.eye(labels.max() + 1)[labels] - 1


def _sparse_path(features: np.ndarray, labels: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """Yields the L1 SVM at each C, solved on only those features that can enter it.

    A weight is zero at the optimum if its gradient is at most 1 in size. So the solver gets the
    last solution's features and those nearest to entering, until no other feature breaks that rule.
    """
    signs = _signs(labels)

    def gradient_sizes(model: Linear) -> np.ndarray:
        shortfalls = np.maximum(0, 1 - signs * model(features))
        return 2 * np.abs(features.T @ (signs * shortfalls)).max(1)

    model = Linear(np.zeros((features.shape[1], signs.shape[1])), np.zeros(signs.shape[1]))
    pulls = gradient_sizes(model)
    for c in grid:
        candidates = model.used()
        while True:
            outside = np.flatnonzero(~candidates)
            extra = max(_FIRST_CANDIDATES, int(candidates.sum()) // 2)
            candidates[outside[np.argsort(-pulls[outside])[:extra]]] = True
            model = _expanded(fit_svm(features[:, candidates], labels, c, sparse=True), candidates)
            pulls = gradient_sizes(model)
            if not (c * pulls[~candidates] > 1).any():
                break
        yield model


def _classifiers(
    features: np.ndarray, labels: np.ndarray, selections: Iterable[np.ndarray], grid: Sequence[float]
) -> Iterator[Linear]:
    """Yields the L2 SVM at each C for each selection, and reuses them while the selection is unchanged."""
    previous, models = None, []
    for kept in selections:
        if previous is None or (kept != previous).any():
            previous, models = kept, list(_hinge_path(features, labels, kept, grid))
        yield from models


def _hinge_path(features: np.ndarray, labels: np.ndarray, kept: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """Returns the L2 hinge SVM on the kept features at each C. With none kept, the commonest class wins."""
    if kept.any():
        models: Iterable[Linear] = dual_path(features[:, kept], labels, grid)
    else:
        shares = _signs(labels).mean(0)
        models = [Linear(np.zeros((0, len(shares))), shares)] * len(grid)
    return (_expanded(model, kept) for model in models)


def _expanded(model: Linear, columns: np.ndarray) -> Linear:
    """Returns a model of some columns as a model of all."""
    weights = np.zeros((len(columns), model.weights.shape[1]))
    weights[columns] = model.weights
    return Linear(weights, model.intercept)
