"""What a model said about each case, beside the truth."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from ortho_jax.scoring.decision import decide


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The predictions of one outcome. Each array has a row for each case.

    Attributes:
      classes: the names; empty if the outcome is continuous.
      labels: indices into `classes`, with -1 for unknown; or the true values, with NaN for unknown.
      predicted: indices or values likewise.
      probabilities: a column for each class.
      thresholds: a column for each class, or None if the most probable class was predicted.
      units: cases that are not independent, such as a patient's, share one of these small integers.
      scores: what the AUC ranks if the probabilities come from several models: theirs on one scale.
      weights: how much each case counts; None if all count alike.
      ordered: whether the classes are grades, from the lowest to the highest.
      positive: the class that the user looks for, if one was named.
      focus: the class whose sensitivity is "the" sensitivity, if there is one.
      instability: the share of the scores' variance that is due to the choice of training cases, if the
        predictions are cross-validated. It is None for one fixed model.
    """

    classes: tuple[str, ...]
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    units: np.ndarray
    thresholds: np.ndarray | None = None
    weights: np.ndarray | None = None
    ordered: bool = False
    positive: int | None = None
    focus: int | None = None
    instability: float | None = None
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Predictions:
        """Returns the predictions of the cases at these indices, or under this mask."""
        arrays: dict = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, **arrays)

    def is_known(self) -> np.ndarray:
        """Returns which cases have a label."""
        return self.labels >= 0 if self.classes else np.isfinite(self.labels)

    def ranked(self) -> np.ndarray:
        """Returns what the AUC and the ROC curve rank, with a column for each class."""
        return self.probabilities if self.scores is None else self.scores

    def case_weights(self) -> np.ndarray:
        """Returns how much each case counts."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def confusion(self) -> np.ndarray:
        """Returns the number of cases with each label (rows) and prediction (columns)."""
        counts, known = np.zeros((len(self.classes), len(self.classes)), int), self.is_known()
        np.add.at(counts, (self.labels[known], self.predicted[known]), 1)
        return counts

    def one_label_each(self, patients: np.ndarray) -> bool:
        """Returns whether all the cases of each patient have the same label."""
        _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
        return bool(np.all(self.labels[first][owner] == self.labels))

    def by_patient(self, patients: np.ndarray) -> Predictions:
        """Returns one prediction for each patient, from the mean of its cases' scores.

        If a patient has several labels, the cases stay apart and each patient gets the same total weight.
        Pooling them label by label would tell the model which cases belong together.
        """
        _, first, owner, sizes = np.unique(patients, return_index=True, return_inverse=True, return_counts=True)
        if not self.one_label_each(patients):
            return dataclasses.replace(self, weights=1 / sizes[owner])

        def mean(values: np.ndarray) -> np.ndarray:
            shares = values / sizes[owner].reshape(-1, *[1] * (values.ndim - 1))
            means = np.zeros((len(first), *values.shape[1:]))
            np.add.at(means, owner, shares)
            return means

        def geometric_mean(chances: np.ndarray) -> np.ndarray:
            return special.softmax(mean(np.log(np.maximum(chances, np.finfo(np.float32).tiny))), axis=1)

        patient = self.take(first)
        if not self.classes:
            return dataclasses.replace(patient, predicted=mean(self.predicted))
        probabilities = geometric_mean(self.probabilities)
        scores = None if self.scores is None else geometric_mean(self.scores)
        predicted = decide(probabilities, np.ones(1) if patient.thresholds is None else patient.thresholds)
        return dataclasses.replace(patient, predicted=predicted, probabilities=probabilities, scores=scores)


def pool(parts: Sequence[Predictions], rows: Sequence[np.ndarray]) -> Predictions:
    """Joins the predictions of several folds, in the order of their cases' indices `rows`."""
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    arrays: dict = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return dataclasses.replace(parts[0], **arrays).take(np.argsort(np.concatenate(rows)))
