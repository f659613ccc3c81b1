"""Nested cross-validation by patient."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ortho_jax.data import splits
from ortho_jax.data.dataset import digest
from ortho_jax.errors import InputError, choose, listing
from ortho_jax.scoring import metrics
from ortho_jax.transfer.linear import Fit, Linear, fit_calibration
from ortho_jax.transfer.recipes import RECIPES, Recipe

INNER_FOLDS = 5
MAX_EXAMPLES = 20_000
MIN_PATIENTS = 3  # Per class: one to test on, one to choose on and one to fit on.
ALL = slice(None)


@dataclasses.dataclass(frozen=True)
class Targets:
    """All that is known of the examples but their features. `labels` index `classes`."""

    labels: np.ndarray
    classes: tuple[str, ...]
    patients: np.ndarray | None
    units: np.ndarray
    positive: int | None = None

    def take(self, indices: np.ndarray | slice) -> "Targets":
        patients = None if self.patients is None else self.patients[indices]
        return dataclasses.replace(self, labels=self.labels[indices], patients=patients, units=self.units[indices])


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Predictions by models that had not seen the example's patient, and their scores.

    Attributes:
      predicted: indices into `targets.classes`.
      probabilities: calibrated inside each training fold, then shifted to the whole set's mix of classes.
      folds: each example's test fold; -1 in a held-out test set.
      choices: what each fold's recipe chose.
      per_patient: None if no patients are known.
      patients_pooled: whether each patient got one prediction, from the mean of its scores. If some
        have several labels, their images are scored apart instead, and patients weighted equally.
    """

    targets: Targets
    predicted: np.ndarray
    probabilities: np.ndarray
    folds: np.ndarray
    choices: list[dict[str, float]]
    per_image: metrics.Scores
    per_patient: metrics.Scores | None
    patients_pooled: bool

    @property
    def predictions(self) -> np.ndarray:
        """The predicted class names."""
        return np.array(self.targets.classes)[self.predicted]

    @property
    def metrics(self) -> dict[str, float]:
        """Per image; per patient under "patient_"; and each choice's median over the folds."""
        medians = {name: float(np.median([fold[name] for fold in self.choices])) for name in self.choices[0]}
        return self._flat("values") | medians

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% bootstrap intervals over patients, with the keys of `metrics`."""
        return self._flat("intervals")

    def _flat(self, attribute: str) -> dict[str, Any]:
        per_patient = getattr(self.per_patient, attribute, {})
        return getattr(self.per_image, attribute) | {f"patient_{name}": v for name, v in per_patient.items()}


def evaluate(
    features: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    recipe: str = "default",
    *,
    num_folds: int = 10,
    seed: int = 0,
    positive: object = None,
) -> Evaluation:
    """Cross-validates a recipe. Scaling, selection and every choice happen inside the training folds.

    Args:
      features: shape `(examples, features)`.
      labels: two or more classes, as numbers or text.
      groups: patient ids. A patient never straddles folds, nor do identical rows.
      recipe: one of `RECIPES`.
      num_folds: stratified; fewer are used if a class has fewer patients.
      seed: of the folds and the bootstrap.
      positive: the class whose F1 to report, instead of the macro mean.

    >>> from sklearn.datasets import load_wine
    >>> evaluate(*load_wine(return_X_y=True)).metrics["balanced_accuracy"] > 0.95
    True
    """
    rows = np.asarray(features, np.float64)
    names, indices = np.unique(np.ravel(labels), return_inverse=True)
    patients = None if groups is None else np.ravel(groups).astype(str)
    if rows.ndim != 2 or len(indices) != len(rows) or (patients is not None and len(patients) != len(rows)):
        raise InputError(f"Features of shape {rows.shape} need to be 2-D, with a label and a group for each row.")
    if not np.isfinite(rows).all() or rows.size == 0 or (names != names).any():
        raise InputError("The features or labels are empty, or hold NaN or infinity.")
    units = splits.link([[digest(row) for row in rows], *([] if patients is None else [patients.tolist()])])
    classes = tuple(map(str, names))
    targets = Targets(indices, classes, patients, units, positive_index(positive, classes))
    return cross_validate(rows, targets, choose("recipe", recipe, RECIPES), plan_folds(targets, num_folds, seed), seed)


def positive_index(positive: object, classes: Sequence[str]) -> int | None:
    if positive is None or str(positive) in classes:
        return None if positive is None else classes.index(str(positive))
    return choose("class", str(positive).strip().casefold(), {name.casefold(): i for i, name in enumerate(classes)})


def plan_folds(targets: Targets, num_folds: int, seed: int) -> np.ndarray:
    """Each example's fold, or an error that says why the data cannot be cross-validated."""
    if len(targets.labels) > MAX_EXAMPLES:
        raise InputError(f"{len(targets.labels):,} examples are past transfer's limit of {MAX_EXAMPLES:,}. Fine-tune.")
    if len(targets.classes) < 2:
        raise InputError(f"At least two classes are needed; the data has only {listing(targets.classes)}.")
    if num_folds < 2 or seed < 0:
        raise InputError(f"At least 2 folds and a seed of 0 or more are needed; got {num_folds} and {seed}.")
    counts = splits.units_per_class(targets.labels, targets.units, len(targets.classes))
    if counts.min() < MIN_PATIENTS:
        few = listing(f"{name!r} has {n}" for name, n in zip(targets.classes, counts, strict=True) if n < MIN_PATIENTS)
        kind = "distinct images" if targets.patients is None else "patients"
        ids = "" if targets.patients is None else f" ({listing(np.unique(targets.patients), 4)})"
        raise InputError(
            f"Each class needs at least {MIN_PATIENTS} {kind}, but {few}. "
            f"Check the patient ids{ids}, add data, or merge classes."
        )
    return splits.assign_folds(targets.labels, targets.units, min(num_folds, counts.min()), seed)


def fit_recipe(
    recipe: Recipe, features: np.ndarray, labels: np.ndarray, units: np.ndarray, seed: int
) -> tuple[Fit, Linear]:
    """The recipe's model of a training set, and the calibration of its scores."""
    count = int(labels.max()) + 1
    folds = splits.assign_folds(labels, units, min(INNER_FOLDS, len(np.unique(units))), seed)
    if splits.units_per_class(labels, folds, count).min() < 2:
        raise InputError("A class has too few patients to appear in two inner folds. Add data, or use more folds.")
    fit = recipe.fit(features, labels, folds)
    return fit, fit_calibration(fit.inner_scores, labels)


def cross_validate(
    features: np.ndarray,
    targets: Targets,
    recipe: Recipe,
    folds: np.ndarray,
    seed: int,
    scored: np.ndarray | slice = ALL,
) -> Evaluation:
    """Fits on all the examples outside each fold, and assesses those at the indices `scored`."""
    held_out = [folds == fold for fold in np.unique(folds)]
    # Processes, because liblinear's random generator is global. Loky starts them afresh, without JAX.
    jobs = min(len(held_out), joblib.cpu_count()) if recipe.slow else 1
    fits = joblib.Parallel(jobs, backend="loky")(
        joblib.delayed(fit_recipe)(recipe, features[~held], targets.labels[~held], targets.units[~held], seed)
        for held in held_out
    )
    scores, logits = np.empty((2, len(features), len(targets.classes)))
    for held, (fit, calibration) in zip(held_out, fits, strict=True):
        scores[held] = fit.score(features[held])
        # A fold rich in a class leaves its training set poor in it. Unless all folds assume one mix
        # of classes, their pooled probabilities rank the wrong way and the AUC comes out low.
        mix = np.bincount(targets.labels) / np.bincount(targets.labels[~held])
        logits[held] = calibration(scores[held]) + np.log(mix)
    choices = [fit.choices for fit, _ in fits]
    return assess(targets.take(scored), scores[scored], softmax(logits[scored], axis=1), folds[scored], choices, seed)


def assess(
    targets: Targets,
    scores: np.ndarray,
    probabilities: np.ndarray,
    folds: np.ndarray,
    choices: list[dict[str, float]],
    seed: int,
) -> Evaluation:
    labels, predicted = targets.labels, scores.argmax(1)
    shared: dict[str, Any] = {"classes": targets.classes, "positive": targets.positive, "seed": seed}
    per_image = metrics.score(labels, predicted, probabilities, targets.units, **shared)
    per_patient, pooled = None, False
    if targets.patients is not None:
        _, first, owner, sizes = np.unique(targets.patients, return_index=True, return_inverse=True, return_counts=True)
        # Pooling a patient's images class by class would hand the classifier their labels.
        pooled = bool((labels[first][owner] == labels).all())
        if pooled:
            sums = np.zeros((len(first), 2, scores.shape[1]))
            np.add.at(sums, owner, np.stack([scores, probabilities], 1))
            means = sums[:, 1] / sizes[:, None]
            per_patient = metrics.score(labels[first], sums[:, 0].argmax(1), means, targets.units[first], **shared)
        else:
            per_patient = metrics.score(
                labels, predicted, probabilities, targets.units, weights=1 / sizes[owner], **shared
            )
    return Evaluation(targets, predicted, probabilities, folds, choices, per_image, per_patient, pooled)
