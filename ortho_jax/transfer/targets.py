"""What is to be predicted, and the folds in which it is cross-validated."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.spelling import text_key
from ortho_jax.errors import InputError, choose, listing
from ortho_jax.scoring.assessment import Assessment, finding_classes
from ortho_jax.scoring.decision import Decision
from ortho_jax.scoring.predictions import Predictions

INNER_FOLDS = 5
MAX_EXAMPLES = 20_000
MIN_PATIENTS = 3  # Per class: one to test on, one to choose on and one to fit on.
_MIN_PATIENTS_CONTINUOUS = 10
_MOST_STRATA = 20
_NEGATIVE_NAME = re.compile(r"0|-1?|n|no|false|neg|negative|absent|normal|benign|healthy|controls?|non.+|not?[ _-].+")


@dataclasses.dataclass(frozen=True)
class Targets:
    """All that is known of the cases but their features.

    Attributes:
      labels: indices into `classes`, with -1 for unknown; the values of a continuous outcome, with NaN for
        unknown; or for findings, a column of 1, 0 and -1 for each.
      classes: the names of the classes or findings; empty if the outcome is continuous.
      patients: ids, or None if none are known.
      units: cases that must share a fold have one number.
      outcome: "classes", "grades", "continuous" or "findings".
      positive: the class that the user looks for, if one was named.
      focus: the class whose sensitivity is reported: the positive one, or else `likely_positive` of two.
      sensitivity: the share of that class's cases that the threshold is to find, if one was chosen.
    """

    labels: np.ndarray
    classes: tuple[str, ...]
    patients: np.ndarray | None
    units: np.ndarray
    outcome: str = "classes"
    positive: int | None = None
    focus: int | None = None
    sensitivity: float | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def findings(self) -> tuple[str, ...]:
        """The names of the findings; empty for other outcomes."""
        return self.classes if self.outcome == "findings" else ()

    def take(self, rows: np.ndarray) -> Targets:
        """Returns the targets of the cases at these indices, or under this mask."""
        patients = None if self.patients is None else self.patients[rows]
        return dataclasses.replace(self, labels=self.labels[rows], patients=patients, units=self.units[rows])

    def separately(self) -> list[Targets]:
        """Returns the targets of each model: these, or two classes for each finding."""
        if not self.findings:
            return [self]
        return [
            Targets(column, finding_classes(name), self.patients, self.units, "classes", 1, 1, self.sensitivity)
            for name, column in zip(self.findings, self.labels.T, strict=True)
        ]

    def is_known(self) -> np.ndarray:
        """Returns which labels are known."""
        return self.labels >= 0 if self.classes else np.isfinite(self.labels)

    def strata(self, num_folds: int) -> np.ndarray:
        """Returns a small integer for each case, whose values the folds should share out evenly."""
        if self.findings:  # The case's rarest finding, with none as the commonest of all.
            present = np.c_[self.labels == 1, np.ones(len(self), bool)]
            return np.where(present, present.sum(0), np.inf).argmin(1)
        if self.classes:
            return self.labels
        num_strata = int(np.clip(len(self) // num_folds, 1, _MOST_STRATA))
        return np.searchsorted(np.quantile(self.labels, np.arange(1, num_strata) / num_strata), self.labels)

    def fewest_units(self) -> int:
        """Returns the number of patients in the smallest class, of any finding. A continuous outcome is one class."""
        return min(int(own.units_per_class().min()) for own in self.separately())

    def predictions(self, decision: Decision, scores: np.ndarray) -> Predictions:
        """Returns what one model's scores of these cases predict. Findings are taken `separately`."""
        return Predictions(
            self.classes,
            self.labels,
            decision.predict(scores),
            decision.probabilities(scores),
            self.units,
            thresholds=np.tile(decision.thresholds, (len(self), 1)),
            ordered=self.outcome == "grades",
            positive=self.positive,
            focus=self.focus,
        )

    def assess(self, decisions: Sequence[Decision], scores: Sequence[np.ndarray], seed: int = 0) -> Assessment:
        """Returns the assessment of a fixed classifier, given the decision and the scores of each of its models."""
        parts = zip(self.separately(), decisions, scores, strict=True)
        outcomes = tuple(own.predictions(decision, own_scores) for own, decision, own_scores in parts)
        return Assessment(outcomes, self.findings, self.patients, seed)

    def units_per_class(self) -> np.ndarray:
        """Returns how many patients each class has. Findings are taken `separately`."""
        known = self.is_known()
        if not self.classes:
            return np.array([len(np.unique(self.units[known]))])
        return splits.units_per_class(self.labels[known], self.units[known], len(self.classes))


def targets_of(data: Dataset, positive: object = None, sensitivity: float | None = None) -> Targets:
    """Returns a data set's targets. `positive` names a class, and `sensitivity` is as in `Targets`."""
    labels, classes = data.labels, data.classes
    if data.findings is not None:
        labels = data.findings.astype(int)
    elif data.outcome == "continuous" and data.values is not None:
        labels, classes = data.values, ()
    patients = data.patients if data.patients_known else None
    return aimed_at(Targets(labels, classes, patients, data.units, data.outcome), positive, sensitivity)


def aimed_at(targets: Targets, positive: object, sensitivity: float | None) -> Targets:
    """Returns the targets with the named class as the positive one, and with the sensitivity that is wanted."""
    classes = targets.classes
    if sensitivity is not None and not 0 < sensitivity < 1:
        raise InputError(f"--sensitivity is a share between 0 and 1, such as 0.9; got {sensitivity:g}.")
    if not classes and (positive is not None or sensitivity is not None):
        raise InputError("A continuous outcome has no positive class and no sensitivity.")
    if targets.findings:
        if positive is not None:
            raise InputError("Each finding is the positive class of its own classifier, so leave out --positive.")
        return dataclasses.replace(targets, sensitivity=sensitivity)
    if positive is not None:
        if str(positive) in classes:
            index = classes.index(str(positive))
        else:
            index = choose("class", str(positive).strip().casefold(), {c.casefold(): i for i, c in enumerate(classes)})
        return dataclasses.replace(targets, positive=index, focus=index, sensitivity=sensitivity)
    if len(classes) == 2:
        return dataclasses.replace(targets, focus=likely_positive(classes, targets.labels), sensitivity=sensitivity)
    if sensitivity is not None:
        raise InputError(f"--sensitivity needs the class to look for. Name it with --positive: {listing(classes)}.")
    return targets


def likely_positive(classes: Sequence[str], labels: np.ndarray) -> int:
    """Returns which of two classes is looked for: the other's name says that nothing is there, or else it is rarer."""
    first_is_negative, second_is_negative = (bool(_NEGATIVE_NAME.fullmatch(text_key(name))) for name in classes)
    if first_is_negative != second_is_negative:
        return int(first_is_negative)
    return int(np.sum(labels == 1) <= np.sum(labels == 0))


def plan_folds(targets: Targets, num_folds: int, seed: int) -> np.ndarray:
    """Returns each case's fold, or raises an error that says why the data cannot be cross-validated."""
    if len(targets) > MAX_EXAMPLES:
        raise InputError(f"{len(targets):,} examples are past transfer's limit of {MAX_EXAMPLES:,}. Fine-tune.")
    if num_folds < 2 or seed < 0:
        raise InputError(f"At least 2 folds and a seed of 0 or more are needed; got {num_folds} and {seed}.")
    if targets.findings:  # One rare finding must not cut the others' training sets short.
        most_folds = len(np.unique(targets.units))
    else:
        _check_sizes(targets)
        most_folds = targets.fewest_units()
    return splits.assign_folds(targets.strata(num_folds), targets.units, min(num_folds, most_folds), seed)


def plan_inner_folds(targets: Targets, seed: int) -> np.ndarray | None:
    """Returns the folds in which a recipe makes its choices, or None if one of them would hold a whole class."""
    if targets.fewest_units() < 2:
        return None
    num_folds = min(INNER_FOLDS, len(np.unique(targets.units)))
    folds = splits.assign_folds(targets.strata(num_folds), targets.units, num_folds, seed)
    return folds if dataclasses.replace(targets, units=folds).fewest_units() >= 2 else None


def can_fit(targets: Targets, rows: np.ndarray, seed: int) -> bool:
    """Returns whether every model can be fitted on the cases under this mask."""
    return all(plan_inner_folds(own.take(rows & own.is_known()), seed) is not None for own in targets.separately())


def _check_sizes(targets: Targets) -> None:
    counts = targets.units_per_class()
    kind = "distinct images" if targets.patients is None else "patients"
    if not targets.classes:
        if counts[0] < _MIN_PATIENTS_CONTINUOUS or np.ptp(targets.labels) == 0:
            raise InputError(f"A continuous outcome must vary, over at least {_MIN_PATIENTS_CONTINUOUS} {kind}.")
    elif len(targets.classes) < 2:
        raise InputError(f"At least two classes are needed; the data has only {listing(targets.classes)}.")
    elif counts.min() < MIN_PATIENTS:
        few = listing(f"{name!r} has {n}" for name, n in zip(targets.classes, counts, strict=True) if n < MIN_PATIENTS)
        ids = "" if targets.patients is None else f" ({listing(np.unique(targets.patients), 4)})"
        raise InputError(
            f"Each class needs at least {MIN_PATIENTS} {kind}, but {few}. Check the patient ids{ids}, add data, or "
            "merge or leave out classes with --classes. If the labels are measurements, pass --outcome=continuous."
        )
