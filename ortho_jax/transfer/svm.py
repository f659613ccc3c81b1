"""The recipes of Chan 2023, section 3.2.3, with every choice made on inner folds.

Features are divided by their standard deviation. An L1-penalised squared-hinge SVM selects some,
and an L2-penalised hinge SVM classifies. Both use the solvers of scikit-learn's `LinearSVC`.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sklearn.svm import _liblinear

from ortho_jax.transfer.linear import Fit, Linear, standard_deviations

C_GRID = tuple(np.linspace(0.02, 0.10, 17).round(3).tolist())

_FIRST_CANDIDATES = 64
_L2_HINGE, _L1_SQUARED_HINGE = 3, 5  # liblinear's numbers for its solvers.
_SEED = np.random.RandomState(0).randint(2**31 - 1)


def _solve(features: np.ndarray, labels: np.ndarray, c: float, sparse: bool) -> Linear:
    """`LinearSVC(C=c, random_state=0).fit`, bit for bit. This skips its checks, a third of so small a fit."""
    _liblinear.set_verbosity_wrap(0)
    solver = _L1_SQUARED_HINGE if sparse else _L2_HINGE
    rows, class_weights = np.ascontiguousarray(features, np.float64), np.ones(labels.max() + 1)
    tolerance, bias, iterations, epsilon = 1e-4, 1.0, 1000, 0.1
    solution, _ = _liblinear.train_wrap(
        rows,
        labels.astype(np.float64),
        False,
        solver,
        tolerance,
        bias,
        c,
        class_weights,
        iterations,
        _SEED,
        epsilon,
        np.ones(len(rows)),
    )
    weights, intercept = solution[:, :-1].T, solution[:, -1]
    if weights.shape[1] == 1:
        return Linear(np.c_[-weights, weights], np.r_[-intercept, intercept])
    return Linear(weights, intercept)


def sparse_path(features: np.ndarray, labels: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """The L1 SVM at each C, solved on only those features that can enter it.

    A weight is zero at the optimum if its gradient is at most 1 in size. So the solver gets the
    last solution's features and those nearest to entering, until no other feature breaks that rule.
    """
    signs = 2.0 * np.eye(labels.max() + 1)[labels] - 1
    model = Linear(np.zeros((features.shape[1], signs.shape[1])), np.zeros(signs.shape[1]))

    def pull(model: Linear) -> np.ndarray:
        return 2 * np.abs(features.T @ (signs * np.maximum(0, 1 - signs * model(features)))).max(1)

    pulls = pull(model)
    for c in grid:
        candidates = model.used()
        while True:
            outside = np.flatnonzero(~candidates)
            extra = max(_FIRST_CANDIDATES, int(candidates.sum()) // 2)
            candidates[outside[np.argsort(-pulls[outside])[:extra]]] = True
            part = _solve(features[:, candidates], labels, c, sparse=True)
            model = _expanded(part, candidates)
            pulls = pull(model)
            if not (c * pulls[~candidates] > 1).any():
                break
        yield model


def _expanded(model: Linear, columns: np.ndarray) -> Linear:
    weights = np.zeros((len(columns), model.weights.shape[1]))
    weights[columns] = model.weights
    return Linear(weights, model.intercept)


def hinge_path(features: np.ndarray, labels: np.ndarray, kept: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """The L2 hinge SVM on the kept features at each C; with none kept, the commonest class."""
    signs = 2.0 * np.eye(labels.max() + 1)[labels] - 1
    selected = np.ascontiguousarray(features[:, kept])
    model, settled = Linear(np.zeros((selected.shape[1], signs.shape[1])), signs.mean(0)), not kept.any()
    for c in grid:
        if not settled:
            model = _solve(selected, labels, c, sparse=False)
            # Once no example is inside the margin, a larger C has nothing more to punish.
            settled = bool((signs * model(selected)).min() > 1 - 1e-3)
        yield _expanded(model, kept)


def candidates(
    features: np.ndarray, labels: np.ndarray, selection_grid: Sequence[float], classifier_grid: Sequence[float]
) -> Iterator[Linear]:
    """The model at each point of the grid, selection's C first. An empty grid leaves that SVM out."""
    deviations = standard_deviations(features)
    scaled = features / deviations
    models: Iterator[Linear] = sparse_path(scaled, labels, selection_grid)
    if classifier_grid:
        supports = map(Linear.used, models) if selection_grid else [np.ones(len(deviations), bool)]
        models = _classifiers(scaled, labels, supports, classifier_grid)
    return (Linear(model.weights / deviations[:, None], model.intercept) for model in models)


def _classifiers(
    features: np.ndarray, labels: np.ndarray, supports: Iterable[np.ndarray], grid: Sequence[float]
) -> Iterator[Linear]:
    previous, models = None, []
    for kept in supports:
        if previous is None or (kept != previous).any():
            previous, models = kept, list(hinge_path(features, labels, kept, grid))
        yield from models


def grid_scores(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    selection_grid: Sequence[float],
    classifier_grid: Sequence[float],
) -> np.ndarray:
    """Every example's out-of-fold scores at each grid point: `(points, examples, classes)`."""
    points = max(1, len(selection_grid)) * max(1, len(classifier_grid))
    scores = np.empty((points, len(labels), labels.max() + 1))
    for fold in np.unique(folds):
        held = folds == fold
        unseen = features[held].astype(np.float64)
        models = candidates(features[~held], labels[~held], selection_grid, classifier_grid)
        scores[:, held] = [model(unseen) for model in models]
    return scores


def fit_svms(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    selection_grid: Sequence[float] = C_GRID,
    classifier_grid: Sequence[float] = C_GRID,
) -> Fit:
    """Takes the C values with the best mean accuracy over `folds`, the smallest on a tie, and refits."""
    scores = grid_scores(features, labels, folds, selection_grid, classifier_grid)
    correct = scores.argmax(2) == labels
    best = int(np.mean([correct[:, folds == fold].mean(1) for fold in np.unique(folds)], 0).round(12).argmax())
    grids = {"c_selection": selection_grid, "c_classifier": classifier_grid}
    names = [name for name, grid in grids.items() if grid]
    chosen = dict(zip(names, list(itertools.product(*(grids[name] for name in names)))[best], strict=True))
    (model,) = candidates(features, labels, *([chosen[name]] if name in chosen else [] for name in grids))
    retained = model.used().sum() if selection_grid else features.shape[1]
    return Fit(model, scores[best], chosen | {"features_retained": int(retained)})
