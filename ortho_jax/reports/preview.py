"""The page that shows what the reader makes of a data set."""

import collections
from pathlib import Path

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import listing
from ortho_jax.reports.page import Block, Picture, Table, thumbnail, write_page

_NO_LABEL = "no label"
_MOST_ROWS = 200
_MOST_CLASSES_SHOWN, _CASES_PER_CLASS = 12, 12
_WHOLE_CASES, _SLICES_PER_SEQUENCE = 3, 6
_SETS_OF_COPIES, _COPIES_PER_SET = 12, 6


def summary(data: Dataset) -> str:
    """Returns the counts, for a terminal."""
    return f"{_headline(data)}\n{_class_table(data)}"


def write_preview(path: Path, name: str, data: Dataset, command: str) -> None:
    """Writes the page. `command` is the flags that read the manifest back."""
    left_out = [[reason, str(len(names)), listing(names, _MOST_ROWS)] for reason, names in data.left_out.items()]
    sections: dict[str, list[Block]] = {
        "": [_headline(data), _class_table(data)],
        "What was decided": [note for note in data.notes if not note.startswith("Left out (")],
        "Left out": [Table(["what", "count", "which"], left_out)] if left_out else ["Every file is used."],
        "The pixels as the network gets them": _contact_sheet(data),
        "Whole cases": _whole_cases(data),
        "Copies": _copies(data),
        "Patients": _patient_table(data),
        "To change the reading": [f"Edit the rows, labels or patients of manifest.csv, and pass it as {command}"],
    }
    write_page(path, f"Preview of {name}", sections, "This page shows file names and patient ids. Keep it private.")


def _headline(data: Dataset) -> str:
    cases = f"{len(data)} cases"
    if data.patients_known:
        cases += f" of {len(set(data.patients.tolist()))} patients"
    elif data.lacks_patients:
        cases += ", with no patient ids"
    return f"{cases}, in {len(set(data.units.tolist()))} groups that each stay in one fold."


def _members(data: Dataset) -> dict[str, np.ndarray]:
    """Returns the cases of each class or finding, or of each quarter of a continuous outcome."""
    if data.findings is not None:
        return {name: np.flatnonzero(data.findings[:, index] == 1) for index, name in enumerate(data.classes)}
    if not data.classes:
        return {_NO_LABEL: np.arange(len(data))}
    values = data.values
    if data.outcome == "continuous" and values is not None:
        quarters = [own for own in np.array_split(np.argsort(values), 4) if len(own)]
        return {f"{values[own[0]]:g} to {values[own[-1]]:g}": own for own in quarters}
    return {name: np.flatnonzero(data.labels == index) for index, name in enumerate(data.classes)}


def _class_table(data: Dataset) -> Table:
    splits = [name for name in ("train", "validation", "test") if name in data.splits]
    splits = splits if len(splits) > 1 else []
    rows = []
    for name, own in _members(data).items():
        counts = [
            len(own),
            len(set(data.patients[own].tolist())),
            *(np.sum(data.splits[own] == split) for split in splits),
        ]
        rows.append([name, *map(str, counts)])
    heading = {"findings": "finding", "continuous": "outcome", "grades": "grade"}.get(data.outcome, "class")
    return Table([heading, "cases", "patients" if data.patients_known else "groups", *splits], rows)


def _label_text(data: Dataset, index: int) -> str:
    if data.findings is None:
        return (*data.classes, _NO_LABEL)[data.labels[index]]
    return "|".join(np.array(data.classes)[data.findings[index] == 1]) or "no finding"


def _spread(indices: np.ndarray, count: int) -> list[int]:
    return indices[np.unique(np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int))].tolist()


def _pictures(data: Dataset, indices: list[int]) -> list[Picture]:
    return [thumbnail(data.images[index], f"{_label_text(data, index)}: {data.names[index]}") for index in indices]


def _contact_sheet(data: Dataset) -> list[Block]:
    if data.feature_names:
        return []
    blocks: list[Block] = []
    for name, own in list(_members(data).items())[:_MOST_CLASSES_SHOWN]:
        blocks += [name, _pictures(data, _spread(own, _CASES_PER_CLASS))]
    return blocks


def _whole_cases(data: Dataset) -> list[Block]:
    """Shows a few cases in every sequence and through their depth."""
    blocks: list[Block] = []
    for index in _spread(np.arange(len(data)), _WHOLE_CASES) if data.stacks else []:
        pictures = []
        for position, sequence in enumerate(data.sequences):
            stack = data.stack(index, position)
            caption = f"{sequence} ({stack.count} slices in all)" if stack.count > 1 else sequence
            pictures += [thumbnail(image, caption) for image in stack.slices(_SLICES_PER_SEQUENCE)]
        blocks += [f"{data.names[index]} ({_label_text(data, index)})", pictures]
    return blocks


def _copies(data: Dataset) -> list[Block]:
    count = data.copies.max() + 1
    if not count:
        return []
    sets = collections.defaultdict(list)
    for index in np.flatnonzero(data.copies >= 0).tolist():
        sets[data.copies[index]].append(index)
    # Those that most need a look come first: sets with several labels, then with several patients.
    ordered = sorted(sets.values(), key=lambda own: (-len(set(data.labels[own])), -len(set(data.patients[own]))))
    return [
        f"{count} sets of images are identical or nearly so. Each set stays in one fold.",
        *(_pictures(data, own[:_COPIES_PER_SET]) for own in ordered[:_SETS_OF_COPIES]),
        Table(["cases", "which"], [[str(len(own)), listing(data.names[own])] for own in ordered[:_MOST_ROWS]]),
    ]


def _patient_table(data: Dataset) -> list[Block]:
    if not data.patients_known:
        return []
    cases = collections.defaultdict(list)
    for index, patient in enumerate(data.patients.tolist()):
        cases[patient].append(index)
    rows = []
    for patient, own in sorted(cases.items(), key=lambda item: -len(item[1]))[:_MOST_ROWS]:
        labels = collections.Counter(_label_text(data, index) for index in own)
        counted = listing(f"{count} {label}" for label, count in labels.items())
        rows.append([patient, str(len(own)), counted, listing(data.names[own], 2)])
    rest = [f"These are the {_MOST_ROWS} with most cases. manifest.csv lists all."] if len(cases) > _MOST_ROWS else []
    return [*rest, Table(["patient", "cases", "labels", "such as"], rows)]
