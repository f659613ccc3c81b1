"""What the recipes' estimators share: scikit-learn's conventions, and inner folds."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ortho_jax.data.splits import assign_folds
from ortho_jax.errors import InputError

NUM_INNER_FOLDS = 5
ARRAY_CHECKS: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}


@dataclasses.dataclass(frozen=True)
class Fit:
    """What a recipe makes of a training set.

    Attributes:
      score: takes features, and returns a column of scores for each class, or one column of numbers.
      inner_scores: the training rows' scores from models that had not seen their patients.
      choices: what was chosen from the data, such as C.
    """

    score: Callable[[Any], np.ndarray]
    inner_scores: np.ndarray
    choices: dict[str, float]


@dataclasses.dataclass(frozen=True)
class InnerFolds:
    """The folds inside a training set, on which a recipe makes its choices.

    Attributes:
      fold_of: each row's fold, counted from 0.
      training: `(folds, rows)`; whether a row helps to fit the model that scores a fold.
    """

    fold_of: np.ndarray
    training: np.ndarray

    @classmethod
    def plan(cls, strata: np.ndarray, groups: ArrayLike | None = None, folds: ArrayLike | None = None) -> Self:
        """Takes `folds` as they are given, or else deals whole `groups` into folds that share the strata evenly.

        A stratum that lies in only one fold stays in every training set, so that no model lacks a class.
        """
        if folds is None:
            units = np.arange(len(strata)) if groups is None else _numbered(groups, len(strata))
            folds = assign_folds(strata, units, min(NUM_INNER_FOLDS, int(units.max()) + 1), seed=0)
        fold_of = _numbered(folds, len(strata))
        held_out = fold_of == np.arange(fold_of.max() + 1)[:, None]
        present = np.zeros((strata.max() + 1, len(held_out)), bool)
        present[strata, fold_of] = True
        in_one_fold = present.sum(1) == 1
        return cls(fold_of, ~held_out | in_one_fold[strata])


def _numbered(ids: ArrayLike, count: int) -> np.ndarray:
    if np.size(ids) != count:
        raise InputError(f"There are {count} rows, but {np.size(ids)} groups or folds.")
    return np.unique(np.ravel(ids), return_inverse=True)[1]


class RecipeEstimator(BaseEstimator):
    """An estimator that takes NaN for a blank, and keeps its `Fit` as `fit_`."""

    fit_: Fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _scores(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.fit_.score(validate_data(self, X, reset=False, **ARRAY_CHECKS))


class RecipeClassifier(ClassifierMixin, RecipeEstimator, abc.ABC):
    """A classifier that makes its choices on inner folds. A subclass need only define `fit_on_folds`."""

    @abc.abstractmethod
    def fit_on_folds(self, features: np.ndarray, labels: np.ndarray, folds: InnerFolds) -> Fit:
        """Returns the model of checked features, whose labels are numbered from 0."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, folds: ArrayLike | None = None) -> Self:
        """Fits the classifier. Rows with the same entry in `groups`, such as a patient's, share an inner fold.

        `folds` gives each row's inner fold outright.
        """
        features, names = validate_data(self, X, y, ensure_min_samples=2, **ARRAY_CHECKS)
        check_classification_targets(names)
        self.classes_, labels = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("At least two classes are needed; the labels have only 1 class.")
        self.fit_ = self.fit_on_folds(features, labels, InnerFolds.plan(labels, groups, folds))
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns a score for each class; of two classes, only the second's lead over the first."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the class with the highest score."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]
