"""A recipe: an estimator, with what the commands and the report need to know about it."""

import dataclasses

import numpy as np
from sklearn.base import clone

from ortho_jax.errors import InputError
from ortho_jax.transfer.recipes.base import Fit, RecipeClassifier, RecipeEstimator
from ortho_jax.transfer.recipes.blocks import Features


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A way from features to scores.

    Attributes:
      classifier: the estimator for classes. If it has a parameter `blocks`, it is told the features' blocks.
      method: a sentence for a paper's methods section.
      regressor: the estimator for grades and continuous outcomes, if there is one.
      pooling: the `FeatureExtractor` pooling that it is made for.
      balanced: whether its highest score weighs the classes equally, however rare.
      savable: whether its model is linear, and so can be stored.
      slow: whether its folds are worth the start-up of worker processes.
    """

    classifier: RecipeClassifier
    method: str
    regressor: RecipeEstimator | None = None
    pooling: str = "final"
    balanced: bool = False
    savable: bool = True
    slow: bool = False

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The values of `outcome` that `fit` takes."""
        return ("classes",) if self.regressor is None else ("classes", "numbers")

    def fit(self, features: Features | np.ndarray, y: np.ndarray, folds: np.ndarray, outcome: str = "classes") -> Fit:
        """Fits a copy of the estimator, making every choice on the inner `folds`.

        For the outcome "classes", `y` holds indices from 0, and there is a score for each class. For "numbers",
        there is one score, in the units of `y`.
        """
        if outcome not in self.outcomes:
            raise InputError("This recipe only tells classes apart. Grades and continuous outcomes need the default.")
        estimator = clone(self.classifier if outcome == "classes" else self.regressor)
        if isinstance(features, Features) and hasattr(estimator, "blocks"):
            estimator.blocks = features.blocks
        return estimator.fit(np.asarray(features), y, folds=folds).fit_
