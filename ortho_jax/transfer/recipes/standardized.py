"""Any scikit-learn classifier as a recipe."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ortho_jax.transfer.recipes.base import Fit, InnerFolds, RecipeClassifier
from ortho_jax.transfer.recipes.linear import column_means, fill_blanks, score_per_class, standard_deviations
from ortho_jax.transfer.recipes.recipe import Recipe


class StandardizedClassifier(RecipeClassifier):
    """Fills blanks with their column's mean, standardises the columns, and fits a scikit-learn classifier.

    Args:
      estimator: the classifier.
      linear: whether to score by its `coef_` and `intercept_`, which can be saved, instead of by `predict_proba`.
    """

    def __init__(self, estimator: Any, linear: bool = False) -> None:
        self.estimator = estimator
        self.linear = linear

    def fit_on_folds(self, features: np.ndarray, labels: np.ndarray, folds: InnerFolds) -> Fit:
        """Fits a model for each inner fold, and one on all rows."""
        inner_scores = np.empty((len(labels), labels.max() + 1))
        for fold, training in enumerate(folds.training):
            held_out = folds.fold_of == fold
            inner_scores[held_out] = self._model(features[training], labels[training])(features[held_out])
        return Fit(self._model(features, labels), inner_scores, {})

    def _model(self, features: np.ndarray, labels: np.ndarray) -> Callable[[Any], np.ndarray]:
        means = column_means(features)
        filled = fill_blanks(features, means)
        deviations = standard_deviations(filled)
        fitted = clone(self.estimator).fit((filled - means) / deviations, labels)
        if not self.linear:
            return _Probabilities(fitted, means, deviations)
        weights = np.atleast_2d(fitted.coef_).T / deviations[:, None]
        return dataclasses.replace(score_per_class(weights, fitted.intercept_ - means @ weights), fill=means)


@dataclasses.dataclass(frozen=True)
class _Probabilities:
    estimator: Any
    means: np.ndarray
    deviations: np.ndarray

    def __call__(self, features: ArrayLike) -> np.ndarray:
        filled = fill_blanks(np.asarray(features), self.means)
        return self.estimator.predict_proba((filled - self.means) / self.deviations)


def standard_recipe(estimator: Any, description: str, linear: bool = False) -> Recipe:
    """Returns the recipe that standardises the features for a scikit-learn classifier.

    `description` ends the methods sentence "Features were standardised and classified by ...". Only a
    `linear` recipe can be saved, and so be given to the transfer command.
    """
    method = f"Features were standardised and classified by {description}."
    balanced = getattr(estimator, "class_weight", None) == "balanced"
    return Recipe(StandardizedClassifier(estimator, linear), method, balanced=balanced, savable=linear)
