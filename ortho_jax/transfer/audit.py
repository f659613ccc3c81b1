"""What three common, leaky protocols would have claimed for the same features."""

import dataclasses

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from ortho_jax.transfer import svm
from ortho_jax.transfer.evaluation import ALL, Targets, cross_validate, plan_folds
from ortho_jax.transfer.recipes import RECIPES, Recipe

DESCRIPTIONS = {
    "selection_on_all_images": "Features selected on all images, then folds",
    "best_setting_on_test_folds": "Best C or ridge strength picked on the test folds",
    "folds_ignoring_patients": "Folds that ignore patients",
}


def audit(
    features: np.ndarray,
    targets: Targets,
    recipe: Recipe,
    folds: np.ndarray,
    seed: int,
    scored: np.ndarray | slice = ALL,
) -> dict[str, float]:
    """The balanced accuracy under each protocol of `DESCRIPTIONS`. None of them is a valid score."""
    (selector,) = svm.candidates(features, targets.labels, [max(svm.C_GRID)], [])
    kept = selector.used() if selector.used().any() else slice(None)
    after_selection = recipe if recipe.rich_features else RECIPES["svm"]
    by_image = dataclasses.replace(targets, patients=None, units=np.arange(len(features)))
    predictions = [
        cross_validate(features[:, kept], targets, after_selection, folds, seed).predicted,
        recipe.fit(features, targets.labels, folds).inner_scores.argmax(1),
        cross_validate(features, by_image, recipe, plan_folds(by_image, folds.max() + 1, seed), seed).predicted,
    ]
    claims = [balanced_accuracy_score(targets.labels[scored], predicted[scored]) for predicted in predictions]
    return dict(zip(DESCRIPTIONS, claims, strict=True))
