"""What three common, leaky protocols would have claimed for the same features."""

import dataclasses

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from ortho_jax.transfer.evaluation import cross_validate
from ortho_jax.transfer.recipes import RECIPES, Features, Recipe, svm
from ortho_jax.transfer.targets import Targets, plan_folds

DESCRIPTIONS = {
    "selection_on_all_images": "Features selected on all images, then folds",
    "best_setting_on_test_folds": "Best C or ridge strength picked on the test folds",
    "folds_ignoring_patients": "Folds that ignore patients",
}


def audit(
    features: Features,
    targets: Targets,
    recipe: Recipe,
    folds: np.ndarray,
    seed: int,
    scored: np.ndarray | None = None,
) -> dict[str, float]:
    """Returns the balanced accuracy under each protocol of `DESCRIPTIONS`. None of them is a valid score."""
    kept = svm.select_features(features.values, targets.labels)
    selected = Features.plain(features.values[:, kept]) if kept.any() else features
    after_selection = recipe if recipe is RECIPES["default"] else RECIPES["svm"]
    by_image = dataclasses.replace(targets, patients=None, units=np.arange(len(targets)))
    folds_by_image = plan_folds(by_image, folds.max() + 1, seed)
    predictions = {
        "selection_on_all_images": cross_validate(selected, targets, after_selection, folds, seed).predicted,
        # With the test folds as the inner folds, the recipe picks the setting that does best on them.
        "best_setting_on_test_folds": recipe.fit(features, targets.labels, folds).inner_scores.argmax(1),
        "folds_ignoring_patients": cross_validate(features, by_image, recipe, folds_by_image, seed).predicted,
    }
    rows = np.arange(len(targets)) if scored is None else scored
    return {name: balanced_accuracy_score(targets.labels[rows], own[rows]) for name, own in predictions.items()}
