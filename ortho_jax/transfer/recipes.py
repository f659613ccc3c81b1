"""Recipes by name. Each fits a training set, using inner folds for whatever it chooses."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from ortho_jax.transfer import ridge, svm
from ortho_jax.transfer.linear import Fit, standard_deviations


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`fit` takes features, labels and inner folds.

    Attributes:
      method: a sentence for a paper's methods section.
      rich_features: whether it wants `FeatureExtractor`'s "stages" pooling.
      linear: whether its model can be saved.
      slow: whether its folds are worth the start-up of worker processes.
    """

    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Fit]
    method: str
    rich_features: bool = False
    linear: bool = True
    slow: bool = False


def _fit_estimator(
    path: str, options: dict[str, Any], features: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> Fit:
    def fitted(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        deviations = standard_deviations(features[rows])
        estimator = pkgutil.resolve_name(path)(**options).fit(features[rows] / deviations, labels[rows])
        return functools.partial(_probabilities, estimator, deviations)

    inner = np.empty((len(labels), labels.max() + 1))
    for fold in np.unique(folds):
        inner[folds == fold] = fitted(folds != fold)(features[folds == fold])
    return Fit(fitted(np.ones(len(labels), bool)), inner, {})


def _probabilities(estimator: Any, deviations: np.ndarray, features: np.ndarray) -> np.ndarray:
    return estimator.predict_proba(features / deviations)


def _estimator(path: str, method: str, **options: Any) -> Recipe:
    return Recipe(functools.partial(_fit_estimator, f"sklearn.{path}", options), f"{_DIVIDED} {method}.", linear=False)


_DIVIDED = "Features were divided by their standard deviation and classified by"
_GRID = "from 0.02 to 0.10 in steps of 0.005"

RECIPES = {
    "default": Recipe(
        ridge.fit_ridge,
        "Features were clipped to their training range, standardised, and classified by ridge regression with "
        "classes weighted equally, its strength chosen by the inner folds' class-balanced squared error.",
        rich_features=True,
    ),
    "svm": Recipe(
        functools.partial(svm.fit_svms, selection_grid=()),
        f"{_DIVIDED} a linear hinge-loss SVM, with C chosen {_GRID} by the inner folds' accuracy.",
        slow=True,
    ),
    "two_svm": Recipe(
        svm.fit_svms,
        "Features were divided by their standard deviation, selected by an L1-penalised squared-hinge SVM and "
        f"classified by a linear hinge-loss SVM, with both C chosen {_GRID} by the inner folds' accuracy.",
        slow=True,
    ),
    "l1_svm": Recipe(
        functools.partial(svm.fit_svms, classifier_grid=()),
        f"{_DIVIDED} an L1-penalised squared-hinge SVM, with C chosen {_GRID} by the inner folds' accuracy.",
        slow=True,
    ),
    "knn": _estimator("neighbors:KNeighborsClassifier", "their five nearest neighbours"),
    "naive_bayes": _estimator("naive_bayes:GaussianNB", "Gaussian naive Bayes"),
    "lda": _estimator("discriminant_analysis:LinearDiscriminantAnalysis", "linear discriminant analysis"),
    "tree": _estimator("tree:DecisionTreeClassifier", "a decision tree", random_state=0),
}
