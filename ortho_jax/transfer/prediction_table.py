"""The columns of predictions.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.data.dataset import Dataset
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.predictions import Predictions

Columns = dict[str, Sequence[Any]]


def scored_table(data: Dataset, assessment: Assessment, folds: np.ndarray | None = None) -> Columns:
    """Returns the table of labelled cases. Without `folds`, they are a test set, whose fold is -1."""
    columns: Columns = {
        "path": data.names.tolist(),
        "label": _names(assessment, [cases.labels for cases in assessment.outcomes]),
        "prediction": _names(assessment, [cases.predicted for cases in assessment.outcomes]),
        "group": data.patients.tolist(),
        "fold": [-1] * len(data) if folds is None else folds.tolist(),
    }
    columns |= _evidence(assessment)
    for finding, cases in zip(assessment.findings, assessment.outcomes, strict=False):
        columns[f"label_{finding}"] = _blank_if_negative(cases.labels)
    if (data.copies >= 0).any():
        columns["copy_group"] = _blank_if_negative(data.copies)
    return columns


def unscored_table(data: Dataset, assessment: Assessment) -> Columns:
    """Returns the table of new cases, which leaves their labels out."""
    predicted = _names(assessment, [cases.predicted for cases in assessment.outcomes])
    return {"path": data.names.tolist(), "prediction": predicted, **_evidence(assessment)}


def table_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """Returns the columns as a CSV."""
    return storage.csv_text(list(columns), zip(*columns.values(), strict=True))


def _evidence(assessment: Assessment) -> Columns:
    """Returns the probabilities, the thresholds by which the predictions follow, and the scores of the AUC."""
    probabilities: Columns = {}
    thresholds: Columns = {}
    scores: Columns = {}
    for cases in assessment.outcomes:
        for index in [1] if assessment.findings else range(len(cases.classes)):
            probabilities[f"probability_{cases.classes[index]}"] = _rounded(cases.probabilities[:, index])
            if cases.thresholds is not None:
                thresholds[f"threshold_{cases.classes[index]}"] = _rounded(cases.thresholds[:, index])
            if cases.scores is not None:
                scores[f"score_{cases.classes[index]}"] = _rounded(cases.scores[:, index])
    return probabilities | thresholds | scores


def _names(assessment: Assessment, values: Sequence[np.ndarray]) -> list[Any]:
    """Returns each case's class, its number, or its findings joined by "|". Unknown ones are blank."""
    if assessment.findings:
        findings = np.array(assessment.findings)
        return ["|".join(findings[row == 1]) for row in np.stack(values, axis=1)]
    cases: Predictions = assessment.outcomes[0]
    if cases.classes:
        return np.array([*cases.classes, ""])[values[0]].tolist()
    return [value if np.isfinite(value) else "" for value in _rounded(values[0])]


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.8g}") for value in values.tolist()]


def _blank_if_negative(numbers: np.ndarray) -> list[Any]:
    return [number if number >= 0 else "" for number in numbers.tolist()]
