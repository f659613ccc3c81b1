"""A model's predictions on a set of cases, with their scores by case and by patient."""

import dataclasses
import functools

import numpy as np

from ortho_jax.scoring import intervals
from ortho_jax.scoring.calibration import calibration_slope
from ortho_jax.scoring.intervals import Interval, Scores
from ortho_jax.scoring.predictions import Predictions

OF_ONE_CLASS = ("sensitivity", "specificity", "ppv", "npv", "calibration_slope")


def finding_classes(finding: str) -> tuple[str, str]:
    """Returns the names of the two classes of a finding's own classifier."""
    return f"no {finding}", finding


@dataclasses.dataclass(frozen=True)
class Assessment:
    """Scores are computed when first asked for.

    Attributes:
      outcomes: one entry, or one for each finding. All have a row for every case, and a class of -1 is unknown.
      findings: the names of the outcomes, if they are findings.
      patients: each case's id, or None if no patients are known.
      seed: of the resampling.
    """

    outcomes: tuple[Predictions, ...]
    findings: tuple[str, ...] = ()
    patients: np.ndarray | None = None
    seed: int = 0

    def __len__(self) -> int:
        return len(self.outcomes[0])

    def take(self, rows: np.ndarray) -> Assessment:
        """Returns the assessment of the cases at these indices, or under this mask."""
        patients = None if self.patients is None else self.patients[rows]
        return Assessment(tuple(cases.take(rows) for cases in self.outcomes), self.findings, patients, self.seed)

    def known(self) -> list[Predictions]:
        """Returns each outcome's predictions of the cases whose truth is known, if it has any."""
        return [cases.take(cases.is_known()) for cases in self.outcomes if cases.is_known().any()]

    def class_counts(self) -> dict[str, int]:
        """Returns how many cases have each class or finding."""
        return {
            name: int(np.sum(cases.labels == index))
            for cases in self.outcomes
            for index, name in enumerate(cases.classes)
            if index == 1 or not self.findings
        }

    @property
    def focus_name(self) -> str:
        """The class whose sensitivity is reported as plain "sensitivity", or "" if no one class is."""
        cases = self.outcomes[0]
        return "" if self.findings or cases.focus is None else cases.classes[cases.focus]

    @property
    def main_metric(self) -> str:
        """The name of the metric that sums the model up."""
        cases = self.outcomes[0]
        return "quadratic_kappa" if cases.ordered else "auc" if cases.classes else "r2"

    def main_value(self) -> float | None:
        """Returns `main_metric` without its interval, which is much quicker; None if it is undefined."""
        values = [intervals.measure(cases).get(self.main_metric) for cases in self.known()]
        defined = [value for value in values if value is not None]
        return float(np.mean(defined)) if defined else None

    @functools.cached_property
    def per_case(self) -> Scores:
        """Every metric. Of several findings, the plain names hold the means."""
        return self._score(self.known())

    @functools.cached_property
    def overall(self) -> Scores:
        """The metrics that sum up the classes or findings, which are quicker than all of them."""
        return intervals.mean_score(self.known(), self.seed)

    @functools.cached_property
    def per_patient(self) -> Scores | None:
        """The metrics of `Predictions.by_patient`, or None if no patients are known."""
        if self.patients is None:
            return None
        if len(np.unique(self.patients)) == len(self):
            return self.per_case
        masks = [(cases, cases.is_known()) for cases in self.outcomes]
        return self._score([cases.take(known).by_patient(self.patients[known]) for cases, known in masks if any(known)])

    @property
    def patients_pooled(self) -> bool:
        """Whether each patient gets one prediction. Otherwise its cases are weighted to count as one."""
        patients = self.patients
        return patients is not None and all(
            cases.take(cases.is_known()).one_label_each(patients[cases.is_known()]) for cases in self.outcomes
        )

    @property
    def metrics(self) -> dict[str, float]:
        """By case, and by patient under names that start with "patient_"."""
        by_patient = self.per_patient.values if self.per_patient else {}
        return self.per_case.values | {f"patient_{name}": value for name, value in by_patient.items()}

    @property
    def intervals(self) -> dict[str, Interval]:
        """The 95% intervals of `metrics`."""
        by_patient = self.per_patient.intervals if self.per_patient else {}
        return self.per_case.intervals | {f"patient_{name}": bounds for name, bounds in by_patient.items()}

    def minus(self, other: Assessment) -> Scores:
        """Returns paired differences from another model's assessment of the same cases in the same order."""
        if other is self:
            names = [name for name in intervals.HEADLINE if name in self.overall.values]
            return Scores(dict.fromkeys(names, 0.0), dict.fromkeys(names, (0.0, 0.0)))
        return intervals.difference(self.known(), other.known(), self.seed)

    def _score(self, outcomes: list[Predictions]) -> Scores:
        if not outcomes:
            return Scores({}, {})
        if not self.findings:
            return _score_outcome(outcomes[0], self.seed)
        means = intervals.mean_score(outcomes, self.seed)
        for cases in outcomes:
            own = _score_outcome(cases, self.seed)
            for metric in ("auc", "balanced_accuracy", "f1", "brier", *OF_ONE_CLASS):
                _copy(own, metric, means, f"{metric}_{cases.classes[1]}")
        return means


def _score_outcome(cases: Predictions, seed: int) -> Scores:
    scores = intervals.score(cases, seed)
    for index, name in enumerate(cases.classes):
        is_class, chances = cases.labels == index, cases.probabilities[:, index]
        if slope := calibration_slope(is_class, chances, cases.units, cases.case_weights()):
            scores.values[f"calibration_slope_{name}"], scores.intervals[f"calibration_slope_{name}"] = slope
    if cases.focus is not None:
        for metric in OF_ONE_CLASS:
            _copy(scores, f"{metric}_{cases.classes[cases.focus]}", scores, metric)
    return scores


def _copy(source: Scores, name: str, target: Scores, new_name: str) -> None:
    if name in source.values:
        target.values[new_name], target.intervals[new_name] = source.values[name], source.intervals[name]
