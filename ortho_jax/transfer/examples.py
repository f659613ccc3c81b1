"""The cases that a report shows: the best predictions and the worst mistakes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.predictions import Predictions
from ortho_jax.transfer.features import CaseFeatures

_BEST_SHOWN = 3
_WORST_SHOWN = 6


@dataclasses.dataclass(frozen=True)
class Example:
    """One case's prediction of one outcome.

    Attributes:
      row: the index of the case.
      outcome: the index of the finding, or 0.
      mistaken: whether it is among the worst predictions, not the best.
      image: the case's picture.
      heat: where the model looked, from 0 to 1; None if it cannot tell.
    """

    row: int
    outcome: int
    mistaken: bool
    image: np.ndarray
    heat: np.ndarray | None = None


def choose_examples(data: Dataset, assessment: Assessment, rows: np.ndarray) -> list[Example]:
    """Picks among the cases at these indices: the surest right prediction of each class in turn, and the worst."""
    if not len(data.images):
        return []
    best, worst = [], []
    for outcome, cases in enumerate(assessment.outcomes):
        errors, mistaken = _errors(cases)
        known = rows[cases.is_known()[rows]]
        ranked = known[np.argsort(errors[known], kind="stable")]
        worst += [(-errors[row], row, outcome) for row in ranked[mistaken[ranked]][-_WORST_SHOWN:]]
        right = ranked[~mistaken[ranked]]
        of_interest = [1] if assessment.findings else range(len(cases.classes))
        for own in [right[cases.labels[right] == index] for index in of_interest] or [right]:
            best += [(turn, row, outcome) for turn, row in enumerate(own[:_BEST_SHOWN])]
    return [
        Example(int(row), outcome, candidates is worst, data.images[row])
        for candidates, count in ((best, _BEST_SHOWN), (worst, _WORST_SHOWN))
        for _, row, outcome in sorted(candidates)[:count]
    ]


def with_maps(
    examples: Sequence[Example], reader: CaseFeatures, models: Sequence[Any], data: Dataset, assessment: Assessment
) -> list[Example]:
    """Adds to each example where its one of `models` found the evidence for its prediction."""
    if reader.extractor is None or not examples:
        return list(examples)
    from ortho_jax.transfer.maps import evidence_maps  # It loads JAX.

    rows = [example.row for example in examples]
    classes = [int(assessment.outcomes[example.outcome].predicted[example.row]) for example in examples]
    maps = evidence_maps(reader, models, data, rows, classes)
    return [dataclasses.replace(example, heat=heat) for example, heat in zip(examples, maps, strict=True)]


def _errors(cases: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns how far off each prediction is, and whether it counts as a mistake."""
    if cases.classes:
        return 1 - cases.probabilities[np.arange(len(cases)), cases.labels], cases.predicted != cases.labels
    errors = np.abs(cases.predicted - cases.labels)
    return errors, errors > np.median(errors[cases.is_known()])
