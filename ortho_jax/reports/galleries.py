"""Thumbnails of cases. They are named by their row of predictions.csv, never by a file or an id."""

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.reports.page import Block, thumbnail
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.transfer.examples import Example

_GROUPS_SHOWN = 6
_FIRST_ROW = 2  # A spreadsheet counts from 1, and the header comes first.


def example_gallery(examples: list[Example], assessment: Assessment) -> list[Block]:
    """Returns the surest right predictions and the worst mistakes, with their maps if they have any."""
    if not examples:
        return []
    introduction = "Rows are those of predictions.csv. Before sharing, check that no name is burnt into these pixels."
    if any(example.heat is not None for example in examples):
        meaning = (
            "speak most for its prediction" if assessment.outcomes[0].classes else "raise the predicted value most"
        )
        introduction = (
            f"Each case is followed by a map of where the model looked: yellow parts {meaning}. "
            f"A map that lies outside the anatomy of interest suggests a shortcut. {introduction}"
        )
    blocks: list[Block] = [introduction]
    for heading, mistaken in (("The best predictions:", False), ("The worst mistakes:", True)):
        pictures = []
        for example in [example for example in examples if example.mistaken == mistaken]:
            pictures.append(thumbnail(example.image, _caption(example, assessment)))
            if example.heat is not None:
                pictures.append(thumbnail(example.image, "Where it looked", example.heat))
        blocks += [heading, pictures] if pictures else []
    return blocks


def copies_gallery(data: Dataset, listed: Dataset) -> list[Block]:
    """Returns how many cases are copies of each other, and a pair from each of the first groups.

    `listed` holds those of the cases that predictions.csv lists.
    """
    groups = [np.flatnonzero(data.copies == group) for group in np.unique(data.copies[data.copies >= 0])]
    groups = [rows for rows in groups if len(rows) > 1]
    if not groups:
        return []
    truth = data.labels[:, None] if data.findings is None else data.findings
    conflicts = [bool(np.ptp(truth[rows], axis=0).any()) for rows in groups]
    text = (
        f"{sum(map(len, groups))} cases are copies or near-copies, in {len(groups)} groups. Each group counts as one "
        "patient and stays in one fold. The column copy_group of predictions.csv numbers them."
    )
    if any(conflicts):
        text += f" The labels differ within {sum(conflicts)} of the groups, which are shown first."
    if not len(data.images):
        return [text]
    places = {row: f"row {position + _FIRST_ROW}" for position, row in enumerate(listed.rows.tolist())}
    pictures = []
    for position in np.argsort(np.logical_not(conflicts), kind="stable")[:_GROUPS_SHOWN]:
        first, *others = groups[position].tolist()
        second = next((row for row in others if (truth[row] != truth[first]).any()), others[0])
        for row in (first, second):
            place = places.get(int(data.rows[row]), f"{data.splits[row]} split")
            label = f", labelled {data.classes[data.labels[row]]}" if data.labels[row] >= 0 else ""
            pictures.append(thumbnail(data.images[row], f"Group {data.copies[row]}: {place}{label}"))
    return [text, pictures]


def _caption(example: Example, assessment: Assessment) -> str:
    cases, row = assessment.outcomes[example.outcome], example.row
    label, predicted = cases.labels[row], cases.predicted[row]
    if cases.classes:
        verdict = f"{cases.classes[predicted]} ({cases.probabilities[row, predicted]:.2f})"
        return f"Row {row + _FIRST_ROW}: labelled {cases.classes[label]}, predicted {verdict}"
    return f"Row {row + _FIRST_ROW}: labelled {label:g}, predicted {predicted:.3g}"
