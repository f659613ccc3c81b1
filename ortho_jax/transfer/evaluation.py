"""Nested cross-validation by patient."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ortho_jax.data import splits
from ortho_jax.data.dataset import digest
from ortho_jax.errors import InputError, choose
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.decision import Decision, fit_decision
from ortho_jax.scoring.instability import instability
from ortho_jax.scoring.predictions import Predictions, pool
from ortho_jax.transfer.recipes import RECIPES, Features, Fit, Recipe
from ortho_jax.transfer.targets import INNER_FOLDS, Targets, aimed_at, plan_folds, plan_inner_folds
from ortho_jax.transfer.workers import call_each


@dataclasses.dataclass(frozen=True)
class Model:
    """A recipe's fit of one outcome on the cases at the indices `rows`, and the decision that follows its scores.

    `ranking` is that decision with a fixed slope, and gives the scores that the pooled AUC ranks. Each fold's
    own slope would lower it: leaving out the cases that a model gets wrong steepens the slope, so mistakes would
    be the most confident predictions. A continuous outcome has none.
    """

    fit: Fit
    decision: Decision
    ranking: Decision | None
    rows: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Assessment):
    """Predictions by models that had not seen the case's patient, and their scores.

    Attributes:
      targets: those of the scored cases.
      folds: each scored case's test fold.
      models: for each outcome, the model that scored each fold.
    """

    targets: Targets
    folds: np.ndarray
    models: list[list[Model]]

    @property
    def predicted(self) -> np.ndarray:
        """Indices into `targets.classes`, or the predicted values, or a column of 0 and 1 for each finding."""
        columns = [cases.predicted for cases in self.outcomes]
        return np.stack(columns, axis=1) if self.findings else columns[0]

    @property
    def predictions(self) -> np.ndarray:
        """Like `predicted`, but with the names of the classes."""
        return (
            self.predicted
            if self.findings or not self.targets.classes
            else np.array(self.targets.classes)[self.predicted]
        )

    @property
    def probabilities(self) -> np.ndarray:
        """A column for each class or finding."""
        if self.findings:
            return np.stack([cases.probabilities[:, 1] for cases in self.outcomes], axis=1)
        return self.outcomes[0].probabilities

    @property
    def scores(self) -> np.ndarray:
        """Beside each of `probabilities`, the score that the AUC ranks, which is on one scale in all folds."""
        if self.findings:
            return np.stack([cases.ranked()[:, 1] for cases in self.outcomes], axis=1)
        return self.outcomes[0].ranked()

    @property
    def thresholds(self) -> np.ndarray:
        """Beside each of `probabilities`, the threshold of the model that gave it."""
        columns = [cases.thresholds for cases in self.outcomes if cases.thresholds is not None]
        return np.stack([own[:, 1] for own in columns], axis=1) if self.findings else columns[0]

    @property
    def choices(self) -> list[dict[str, float]]:
        """What the recipe chose in each fold."""
        return [median_choices([model.fit.choices for model in fold]) for fold in zip(*self.models, strict=True)]

    @property
    def metrics(self) -> dict[str, float]:
        """By case; by patient under "patient_"; and each choice's median over the folds."""
        return super().metrics | median_choices(self.choices)


def median_choices(choices: Sequence[dict[str, float]]) -> dict[str, float]:
    """Returns the median of each choice over several fits."""
    return {name: float(np.median([own[name] for own in choices if name in own])) for name in choices[0]}


def evaluate(
    features: ArrayLike | Features,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    recipe: str = "default",
    *,
    num_folds: int = 10,
    seed: int = 0,
    positive: object = None,
    sensitivity: float | None = None,
    outcome: str = "classes",
) -> Evaluation:
    """Cross-validates a recipe. Scaling, selection and every choice happen inside the training folds.

    Args:
      features: shape `(examples, features)`, with NaN for a blank; or `Features`, whose blocks are then weighed.
      labels: two or more classes, as numbers or text; or the values of a continuous outcome.
      groups: patient ids. A patient never straddles folds, nor do repeated rows of many features.
      recipe: one of `RECIPES`.
      num_folds: stratified; fewer are used if a class has fewer patients.
      seed: of the folds and the intervals.
      positive: the class to look for. Its F1 is reported instead of the macro mean.
      sensitivity: the share of that class that the threshold is to find. Of two classes, it needs no `positive`.
      outcome: "classes", "grades" (which are sorted as the labels sort) or "continuous".

    >>> from sklearn.datasets import load_wine
    >>> evaluate(*load_wine(return_X_y=True)).metrics["balanced_accuracy"] > 0.95
    True
    """
    rows, labels = np.asarray(features, np.float64), np.ravel(labels)
    patients = None if groups is None else np.ravel(groups).astype(str)
    if rows.ndim != 2 or len(labels) != len(rows) or (patients is not None and len(patients) != len(rows)):
        raise InputError(f"Features of shape {rows.shape} need to be 2-D, with a label and a group for each row.")
    if np.isinf(rows).any() or rows.size == 0 or (labels != labels).any():
        raise InputError("The features are empty or hold infinity, or a label is NaN.")
    classes: tuple[str, ...] = ()
    if choose("outcome", outcome, {"classes": True, "grades": True, "continuous": False}):
        names, labels = np.unique(labels, return_inverse=True)
        classes = tuple(map(str, names))
    elif not np.issubdtype(labels.dtype, np.number) or not np.isfinite(labels).all():
        raise InputError("The labels of a continuous outcome must be finite numbers.")
    units = splits.link([_copy_ids(rows), *([] if patients is None else [patients.tolist()])])
    targets = aimed_at(Targets(labels, classes, patients, units, outcome), positive, sensitivity)
    folds = plan_folds(targets, num_folds, seed)
    blocks = features if isinstance(features, Features) else Features.plain(rows)
    return cross_validate(blocks, targets, choose("recipe", recipe, RECIPES), folds, seed)


def _copy_ids(rows: np.ndarray) -> list[str]:
    """Returns one id for the rows of a repeated case, and "" for rows that may be equal by chance, as ages are."""
    chance_of_equal_rows = 1.0
    for column in rows.T:
        shares = np.unique(column, return_counts=True)[1] / len(column)
        chance_of_equal_rows *= float(shares @ shares)
        if chance_of_equal_rows * len(rows) ** 2 < 0.01:
            return [digest(row) for row in rows]
    return [""] * len(rows)


def cross_validate(
    features: Features,
    targets: Targets,
    recipe: Recipe,
    folds: np.ndarray,
    seed: int,
    scored: np.ndarray | None = None,
) -> Evaluation:
    """Fits on all the cases outside each fold, and assesses those at the indices `scored`, or all."""
    scored = np.arange(len(targets)) if scored is None else scored
    tests = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    trainings = [folds != fold for fold in np.unique(folds)]
    outcomes, all_models = [], []
    for own in targets.separately():
        models = fit_models(features, own, recipe, trainings, seed)
        parts = [predict_with(model, features, own, test) for model, test in zip(models, tests, strict=True)]
        pooled = dataclasses.replace(pool(parts, tests), instability=_instability(models, own))
        outcomes.append(pooled.take(scored))
        all_models.append(models)
    assessed = targets.take(scored)
    return Evaluation(
        tuple(outcomes),
        targets.findings,
        assessed.patients,
        seed,
        targets=assessed,
        folds=folds[scored],
        models=all_models,
    )


def fit_models(
    features: Features, targets: Targets, recipe: Recipe, trainings: Sequence[np.ndarray], seed: int
) -> list[Model]:
    """Fits one outcome on the labelled cases under each of the masks `trainings`."""
    kind = "classes" if targets.outcome == "classes" else "numbers"
    if kind not in recipe.outcomes:
        raise InputError(f"This recipe takes no {targets.outcome} outcome. Use the default one, or --outcome=classes.")
    known = targets.is_known()
    rows = [np.flatnonzero(training & known) for training in trainings]
    inner_folds = [plan_inner_folds(targets.take(own), seed) for own in rows]
    if any(folds is None for folds in inner_folds):
        raise InputError("A class has too few patients to appear in two inner folds. Add data, or use more folds.")
    values = targets.labels if kind == "classes" else targets.labels.astype(float)
    jobs = ((features[own], values[own], folds, kind) for own, folds in zip(rows, inner_folds, strict=True))
    fits = call_each(recipe.fit, jobs, parallel=recipe.slow and len(rows) > 1)
    if not targets.classes:
        return [Model(fit, Decision.continuous(), None, own) for fit, own in zip(fits, rows, strict=True)]
    # A fold rich in a class leaves its training set poor in it. Unless all folds assume one mix of classes,
    # their pooled probabilities rank the wrong way.
    mix = np.bincount(targets.labels[known]) / known.sum()
    balanced = recipe.balanced or kind == "numbers"
    models = []
    for fit, own in zip(fits, rows, strict=True):
        labels = targets.labels[own]
        # Scores that are the same for every case still differ between folds, against each fold's own mix.
        if not recipe.balanced and not np.ptp(fit.score(features[own]), axis=0).any():
            decision = ranking = Decision.blind(targets.classes, mix, num_scores=fit.inner_scores.shape[1])
        else:
            decision = fit_decision(fit.inner_scores, labels, targets.classes, mix, balanced=balanced)
            ranking = fit_decision(fit.inner_scores, labels, targets.classes, mix, balanced=balanced, slope=1.0)
        if targets.sensitivity is not None and targets.focus is not None:
            positive_scores = fit.inner_scores[labels == targets.focus]
            decision = decision.at_sensitivity(targets.sensitivity, targets.focus, positive_scores)
        models.append(Model(fit, decision, ranking, own))
    return models


def predict_with(model: Model, features: Features, targets: Targets, rows: np.ndarray) -> Predictions:
    """Returns a model's predictions of the cases at these indices, ready to be pooled with other models'."""
    outputs = model.fit.score(features[rows])
    predictions = targets.take(rows).predictions(model.decision, outputs)
    return dataclasses.replace(predictions, scores=model.ranking.probabilities(outputs) if model.ranking else None)


def _instability(models: Sequence[Model], targets: Targets) -> float:
    """Compares the scores that each case got in the inner folds of the different models."""
    if targets.classes:
        rankings = [(model.fit.inner_scores, model.ranking) for model in models if model.ranking]
        scores = [inner @ ranking.weights + ranking.intercept for inner, ranking in rankings]
        labels = np.eye(len(targets.classes))[targets.labels]
    else:
        scores, labels = [model.fit.inner_scores for model in models], targets.labels[:, None]
    training_share = (1 - 1 / len(models)) * (1 - 1 / INNER_FOLDS)
    return instability(scores, [model.rows for model in models], labels, training_share)
