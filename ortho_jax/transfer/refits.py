"""Whether a score holds at a new site, and with fewer training cases."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.transfer.evaluation import Evaluation, fit_models, predict_with
from ortho_jax.transfer.recipes import Features, Recipe
from ortho_jax.transfer.subgroups import BLANK, MOST_LEVELS, subgroup_masks
from ortho_jax.transfer.targets import Targets, can_fit


@dataclasses.dataclass(frozen=True)
class Refits:
    """Fits the recipe anew on other divisions of the cross-validated cases.

    Attributes:
      scored: the indices of the cases that may be scored. The others only help to fit.
    """

    features: Features
    targets: Targets
    recipe: Recipe
    scored: np.ndarray
    seed: int

    def leave_sites_out(self, data: Dataset) -> dict[str, Assessment | None]:
        """Scores each of the largest sites by a model of the others; None where those lack a class."""
        sites = subgroup_masks(data, data.site_column) if data.site_column else {}
        sites.pop(BLANK, None)
        if len(sites) < 2:
            return {}
        largest = sorted(sites, key=lambda site: -sites[site].sum())[:MOST_LEVELS]
        names = [site for site in sites if site in largest]
        everyone = np.arange(len(data))
        # A patient who was seen at two sites trains no model that scores either.
        trainings = [splits.unseen(data.units, everyone, np.flatnonzero(sites[site])) for site in names]
        assessments = self._assess([np.isin(everyone, rows) for rows in trainings], [sites[site] for site in names])
        return dict(zip(names, assessments, strict=True))

    def learning_curve(self, folds: np.ndarray, whole: Evaluation) -> dict[int, float]:
        """Returns the main metric by the number of training cases: a fifth of the folds, half, and all but one.

        Each share is trained on in turn and tested on the rest, and the scores are averaged.
        """
        num_folds, curve = int(folds.max()) + 1, {}
        for width in sorted({num_folds // 5, num_folds // 2} - {0, num_folds - 1}):
            trainings = [folds // width == part for part in range(num_folds // width)]
            results = self._assess(trainings, [~training for training in trainings])
            values = [result.main_value() for result in results if result]
            if defined := [value for value in values if value is not None]:
                curve[round(len(folds) * width / num_folds)] = float(np.mean(defined))
        if (value := whole.main_value()) is not None:
            curve[round(len(folds) * (1 - 1 / num_folds))] = value
        return curve

    def _assess(self, trainings: Sequence[np.ndarray], tests: Sequence[np.ndarray]) -> list[Assessment | None]:
        """Fits under each training mask, where that is possible, and scores the cases under its test mask."""
        tested = [self.scored[test[self.scored]] for test in tests]
        possible = [k for k, rows in enumerate(trainings) if len(tested[k]) and can_fit(self.targets, rows, self.seed)]
        results: list[Assessment | None] = [None] * len(trainings)
        if not possible:
            return results
        outcomes = self.targets.separately()
        chosen = [trainings[k] for k in possible]
        models = [fit_models(self.features, own, self.recipe, chosen, self.seed) for own in outcomes]
        for k, own_models in zip(possible, zip(*models, strict=True), strict=True):
            pairs = zip(own_models, outcomes, strict=True)
            predictions = tuple(predict_with(model, self.features, own, tested[k]) for model, own in pairs)
            results[k] = Assessment(
                predictions, self.targets.findings, self.targets.take(tested[k]).patients, self.seed
            )
        return results
