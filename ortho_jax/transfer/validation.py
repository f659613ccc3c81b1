"""A fixed model on new cases: its predictions, and its scores where the cases have labels."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.spelling import text_key
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.decision import Decision
from ortho_jax.scoring.shortcuts import Shortcut
from ortho_jax.transfer import cues, prediction_table, results_file
from ortho_jax.transfer.classifier import Classifier
from ortho_jax.transfer.examples import Example, choose_examples, with_maps
from ortho_jax.transfer.subgroups import Subgroups, by_subgroup, check_subgroups
from ortho_jax.transfer.targets import Targets, likely_positive, targets_of

_CUE_FOLDS = 10


@dataclasses.dataclass(frozen=True)
class Validation:
    """What a fixed model says about some cases.

    Attributes:
      name: of the data.
      data: all the cases.
      predictions: of all the cases.
      scored: the indices of those that have a label and are new to the model.
      assessment: of those, or None if there are none.
      thresholds: the model's, by class or finding.
      unfamiliar: which cases are unlike the training set, or None if the model cannot tell.
      trained_on: which cases, or their patients, the model was trained on.
      foreign_labels: how many cases have a label that is none of the model's classes.
      same_ids: whether every case has a training patient's id, but none a training image. They are then scored,
        as two sources may number their patients alike.
      remembers: whether the model can recognise its training cases at all.
      record: what was stored with the classifier, such as its cross-validated scores.
    """

    name: str
    data: Dataset
    predictions: Assessment
    scored: np.ndarray
    assessment: Assessment | None
    thresholds: dict[str, float]
    shortcuts: dict[str, Shortcut]
    subgroups: Subgroups
    examples: list[Example]
    trained_on: np.ndarray
    foreign_labels: int = 0
    same_ids: bool = False
    remembers: bool = True
    unfamiliar: np.ndarray | None = None
    record: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def table(self) -> prediction_table.Columns:
        """Returns the columns of predictions.csv."""
        columns = prediction_table.unscored_table(self.data, self.predictions)
        blank = [""] * len(self.data)
        columns["unfamiliar"] = blank if self.unfamiliar is None else self.unfamiliar.astype(int).tolist()
        columns["trained_on"] = [1 if met else 0 if self.remembers else "" for met in self.trained_on]
        if self.predictions.known():
            columns |= prediction_table.scored_table(self.data, self.predictions)
            columns["scored"] = np.isin(np.arange(len(self.data)), self.scored).astype(int).tolist()
        return columns

    def results(self) -> dict[str, Any]:
        """Returns the content of results.json."""
        metrics = self.assessment.metrics if self.assessment else {}
        if self.assessment and self.assessment.focus_name:
            metrics["threshold"] = self.thresholds[self.assessment.focus_name]
        return {
            "name": self.name,
            "metrics": metrics,
            "intervals": self.assessment.intervals if self.assessment else {},
            **results_file.about_cases(self.data, self.predictions),
            "num_scored": len(self.scored),
            "num_unfamiliar": None if self.unfamiliar is None else int(self.unfamiliar.sum()),
            "num_trained_on": int(self.trained_on.sum()),
            "thresholds": self.thresholds,
            **results_file.about_checks(self.shortcuts, self.subgroups),
            "notes": self.data.notes,
        }


def data_name(source: storage.PathLike) -> str:
    """Returns a short name for a data set: its folder, and its table unless that has the usual name."""
    path = Path(source).expanduser()
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a long list of tables.)
        first, comma, _ = str(source).partition(",")
        return data_name(first) if comma else path.name
    path = path.resolve()
    if path.is_dir() or path.suffix == ".npz":
        return path.name.removesuffix(".npz")
    return path.parent.name if path.stem.casefold() in ("labels", "manifest") else f"{path.parent.name}/{path.stem}"


def validate(
    classifier: Classifier, data: Dataset, name: str = "", subgroups: Sequence[str] = (), *, maps: bool = False
) -> Validation:
    """Applies a classifier to cases from its `read`, and scores those with a label that it was not trained on.

    `subgroups` names columns whose values to score apart. With `maps`, the examples show where the model looked.
    """
    check_subgroups(data, subgroups)
    decisions, record = [head.decision for head in classifier.heads], classifier.record
    data, foreign_labels = _in_terms_of(data, decisions, record.get("outcome", "classes"))
    targets = _targets_for(data, decisions, record)
    applied = classifier.apply(data)
    trained_on = np.isin(data.units, data.units[applied.trained_on])
    with_known_id = np.isin(data.units, data.units[applied.patient_trained_on])
    same_ids = bool(with_known_id.all() and not trained_on.any())
    if not same_ids:
        trained_on |= with_known_id
    validation = assess_scores(name, data, targets, decisions, applied.scores, trained_on, subgroups)
    unfamiliar = None if applied.unfamiliar is None else applied.unfamiliar & ~applied.trained_on
    examples = validation.examples
    if maps:
        models = [classifier.heads[example.outcome].model for example in examples]
        examples = with_maps(examples, classifier.features, models, data, validation.predictions)
    return dataclasses.replace(
        validation,
        examples=examples,
        unfamiliar=unfamiliar,
        foreign_labels=foreign_labels,
        same_ids=same_ids,
        remembers=_remembers(classifier),
        record=record,
    )


def validate_logits(name: str, data: Dataset, logits: np.ndarray) -> Validation:
    """Scores a trained network's logits of its test cases."""
    decisions, nobody = [Decision.most_probable(data.classes)], np.zeros(len(data), bool)
    return assess_scores(name, data, targets_of(data), decisions, [logits], nobody)


def assess_scores(
    name: str,
    data: Dataset,
    targets: Targets,
    decisions: Sequence[Decision],
    scores: Sequence[np.ndarray],
    trained_on: np.ndarray,
    subgroups: Sequence[str] = (),
    seed: int = 0,
) -> Validation:
    """Returns the validation of a model that gave these scores, with an entry for each of its outcomes."""
    predictions = targets.assess(decisions, scores, seed)
    labelled = np.any([cases.is_known() for cases in predictions.outcomes], axis=0)
    scored = np.flatnonzero(labelled & ~trained_on)
    assessment, shortcuts, parts = None, {}, {}
    if len(scored):
        cases, assessment = data.take(scored), predictions.take(scored)
        parts = by_subgroup(cases, assessment, subgroups)
        if (num_folds := min(_CUE_FOLDS, len(np.unique(cases.units)))) > 1:
            folds = splits.assign_folds(targets.take(scored).strata(num_folds), cases.units, num_folds, seed)
            shortcuts = cues.find_shortcuts(cases, assessment, folds)
    thresholds = results_file.thresholds_by_name(decisions, targets.findings)
    examples = choose_examples(data, predictions, scored) if assessment else []
    return Validation(name, data, predictions, scored, assessment, thresholds, shortcuts, parts, examples, trained_on)


def _remembers(classifier: Classifier) -> bool:
    """Returns whether a classifier, or the training run that it wraps, holds hashes of its training cases."""
    extractor = classifier.features.extractor
    if extractor and extractor.pooling == "logits":
        return len(extractor.encoder.seen_images) > 0
    return len(classifier.traces.cases) > 0


def _in_terms_of(data: Dataset, decisions: Sequence[Decision], outcome: str) -> tuple[Dataset, int]:
    """Returns the cases with the classifier's classes, and how many had another label, which is now unknown.

    Such a label is no error, because the folders of new cases may be named after anything.
    """
    if outcome in ("continuous", "findings") or data.findings is not None:
        return data, 0
    classes = decisions[0].classes
    index_of = {text_key(name): index for index, name in enumerate(classes)}
    labels = np.array([*(index_of.get(text_key(name), -1) for name in data.classes), -1])[data.labels]
    return dataclasses.replace(data, classes=classes, labels=labels), int(np.sum((labels < 0) & (data.labels >= 0)))


def _targets_for(data: Dataset, decisions: Sequence[Decision], record: Mapping[str, Any]) -> Targets:
    """Returns the cases' labels in the classifier's terms. They are all unknown if the data has none."""
    outcome, classes = record.get("outcome", "classes"), decisions[0].classes
    labels: np.ndarray
    if outcome == "continuous":
        labels = np.full(len(data), np.nan) if data.values is None else data.values
    elif outcome == "findings":
        classes = tuple(decision.classes[1] for decision in decisions)
        findings = data.with_classes(classes).findings if data.findings is not None else None
        labels = np.full((len(data), len(classes)), -1) if findings is None else findings.astype(int)
    else:
        labels = data.labels
    patients = data.patients if data.patients_known else None
    focus = record.get("focus", likely_positive(classes, labels) if len(classes) == 2 else None)
    return Targets(labels, classes, patients, data.units, outcome, record.get("positive"), focus)
