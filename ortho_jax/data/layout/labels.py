"""Decides each case's class, grade, value or findings."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout.findings import (
    UNKNOWN,
    columns_of_marks,
    either,
    is_one_hot,
    separator_in,
    split_cells,
    unpacked,
)
from ortho_jax.data.layout.patterns import layouts_with_label_in_name
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases, Labels
from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.options import comma_list
from ortho_jax.data.spelling import column_key, is_missing, natural_order, text_key, unify_spellings
from ortho_jax.errors import InputError, listing

_GRADED = re.compile("grade|stage|severity|isup|gleason|[a-z]{2}rads")
_RISING_WORDS = [
    "none",
    "no",
    "normal",
    "low",
    "mild",
    "i",
    "early",
    "intermediate",
    "medium",
    "mid",
    "moderate",
    "ii",
    "high",
    "severe",
    "iii",
    "advanced",
    "iv",
    "v",
]
_MOST_CLASSES = 20  # More distinct numbers than this are measurements, unless they count up from 0 or 1.


class NoLabels(InputError):
    """No case of the data has a label."""


def decide_labels(cases: Cases, request: Request) -> tuple[list[int], Labels]:
    """Returns the positions of the cases to keep, and their labels. Only `labelled=True` leaves any out."""
    everything = list(range(len(cases)))
    if request.labelled is False or not (cases.label_cells or request.labelled):
        return everything, Labels(np.full(len(cases), UNKNOWN))
    label_cells = unpacked(cases.label_cells)
    heading, cells = next(iter(label_cells.items()), ("", [""] * len(cases)))
    if len(label_cells) > 1:
        columns = columns_of_marks(label_cells)
        if request.options.outcome == "findings" or not is_one_hot(list(columns.values())):
            return _findings(columns, cases, request)
        request.account.note(f"Each case's class is the one of the columns {listing(columns)} that it has set.")
        names, table = list(columns), np.stack(list(columns.values()), axis=1)
        heading, cells = "", [names[row.argmax()] if row.max() == 1 else "" for row in table]
    elif separator := separator_in(cells, request.options.outcome):
        return _findings(split_cells(cells, separator), cases, request)
    return _classes(heading, cells, cases, request)


def _wanted_classes(request: Request, present: Sequence[str]) -> dict[str, list[str]]:
    """Parses `--classes` into each class's name and the keys of the labels that it takes in."""
    wanted: dict[str, list[str]] = {}
    known = {text_key(name): name for name in present}
    whole_labels = [name for name in present if "," in name and name in request.options.classes]
    text = request.options.classes
    for name in whole_labels:  # A label's own comma separates nothing.
        text = text.replace(name, name.replace(",", "\0"))
    for item in (item.replace("\0", ",") for item in comma_list(text)):
        name, _, members = (item, "", "") if text_key(item) in known else item.partition("=")
        keys = [text_key(member) for member in members.split("|")] if members else [text_key(name)]
        if request.labelled and not request.preparation and (absent := [key for key in keys if key not in known]):
            raise InputError(f"--classes names {listing(absent)}, but the labels are {listing(present, 30)}.")
        name = name.strip() if members else known.get(keys[0], name)
        wanted.setdefault(name, []).extend(keys if request.labelled else [*keys, text_key(name)])
    return wanted


def _findings(columns: dict[str, np.ndarray], cases: Cases, request: Request) -> tuple[list[int], Labels]:
    if not any((column == 0).any() for column in columns.values()):  # Ticks, with blanks for no.
        columns = {name: np.maximum(column, 0) for name, column in columns.items()}
    if request.options.classes:
        by_key = {text_key(name): column for name, column in columns.items()}
        wanted = _wanted_classes(request, list(columns))
        members = {name: [by_key[key] for key in keys if key in by_key] for name, keys in wanted.items()}
        columns = {name: either(own) for name, own in members.items() if own}
    if request.labelled:
        one_sided = [name for name, column in columns.items() if not ((column == 1).any() and (column == 0).any())]
        request.account.leave_out("findings that no case has, or that none lacks", one_sided)
        columns = {name: column for name, column in columns.items() if name not in one_sided}
    if not columns:
        if request.labelled:
            raise InputError("No finding is present in some cases and absent in others.")
        return list(range(len(cases))), Labels(np.full(len(cases), UNKNOWN))
    table = np.stack(list(columns.values()), axis=1)
    usable = (table != UNKNOWN).any(axis=1) | (not request.labelled)
    request.account.leave_out("cases whose findings are all unknown", np.array(cases.names)[~usable].tolist())
    request.account.note(f"A case can have several findings: {listing(columns, 30)}.")
    labels = Labels(np.full(usable.sum(), UNKNOWN), tuple(columns), "findings", table[usable])
    return np.flatnonzero(usable).tolist(), labels


def _classes(heading: str, cells: Sequence[str], cases: Cases, request: Request) -> tuple[list[int], Labels]:
    outcome = request.options.outcome or _outcome(heading, cells, request)
    texts = _as_numbers(cells) if outcome == "continuous" else unify_spellings(cells)
    present = sorted((text for text in set(texts) if not is_missing(text)), key=natural_order)
    if request.options.classes:
        wanted = _wanted_classes(request, present)
        merged = {key: name for name, keys in wanted.items() for key in keys}
        class_of = {text: merged[text_key(text)] for text in present if text_key(text) in merged}
        classes, reason = [name for name in wanted if name in class_of.values()], "cases whose label --classes omits"
    else:
        keys = set(map(text_key, present))
        zero_and_one = keys in ({"0", "1"}, {"0", "1", "-1"}) and outcome == "classes" and bool(heading)
        classes = [text for text in present if not (zero_and_one and text_key(text) == "-1")]
        classes = classes if outcome == "classes" else _rising(classes, request)
        class_of, reason = dict(zip(classes, classes, strict=True)), "cases whose label is unknown"
        if request.labelled and not zero_and_one:
            _require_labels(cases, texts, classes)
    position = {name: index for index, name in enumerate(classes)}
    indices = np.array([position[class_of[text]] if text in class_of else UNKNOWN for text in texts], int)
    usable = (indices != UNKNOWN) | (not request.labelled)
    request.account.leave_out(reason, [cases.names[index] for index in np.flatnonzero(~usable)])
    return np.flatnonzero(usable).tolist(), Labels(indices[usable], tuple(classes), outcome)


def _require_labels(cases: Cases, texts: Sequence[str], classes: Sequence[str]) -> None:
    """Stops if a case has no label, unless it is in a test set that has none at all."""
    blank = {text for text in set(texts) if is_missing(text)}
    if not blank:
        return
    hidden_test = all(text in blank for text, split in zip(texts, cases.splits, strict=True) if split == "test")
    rows = zip(cases.names, texts, cases.splits, strict=True)
    missing = [name for name, text, split in rows if text in blank and not (hidden_test and split == "test")]
    if missing:
        way_out = f" To leave them out, pass {flag('classes', ','.join(classes))}." if 1 < len(classes) <= 20 else ""
        if not classes and cases.gathered:
            file_names = [name.rpartition("/")[2] for name in cases.names]
            for layout, labels in layouts_with_label_in_name(file_names).items():
                way_out += f"\n  {flag('layout', layout)}  the classes are {listing(labels)}"
        raise (InputError if classes else NoLabels)(
            f"{len(missing)} images have no label: {listing(missing, 5)}. Put each class in a folder of its own, "
            f"give every image a label in a table, or say where the names hold it with --layout.{way_out}"
        )


def _outcome(heading: str, cells: Sequence[str], request: Request) -> str:
    """Tells classes from grades and measurements. The names of folders, which have no heading, are classes."""
    values = np.unique(parse_numbers([cell for cell in set(cells) if not is_missing(cell)]))
    if not heading or len(values) < 3 or not np.isfinite(values).all():
        return "classes"
    whole = not (values % 1).any()
    counts_up = whole and values[0] in (-1, 0, 1) and values[-1] - values[0] == len(values) - 1
    if len(values) > (_MOST_CLASSES if whole else _MOST_CLASSES / 2) and not (counts_up or request.options.classes):
        request.account.note("The labels are read as a continuous outcome. --outcome=classes reads them as classes.")
        return "continuous"
    if _GRADED.search(column_key(heading)):
        request.account.note("The labels are read as ordered grades. --outcome=classes reads them as classes.")
        return "grades"
    return "classes"


def _as_numbers(cells: Sequence[str]) -> list[str]:
    """Rewrites a continuous outcome's cells in one notation."""
    values = parse_numbers(cells)
    if faults := [
        cell for cell, value in zip(cells, values, strict=True) if not (np.isfinite(value) or is_missing(cell))
    ]:
        raise InputError(f"A continuous outcome must be numbers, but the labels include {listing(set(faults), 5)}.")
    return [f"{value:.12g}" if np.isfinite(value) else "" for value in values]


def _rising(classes: list[str], request: Request) -> list[str]:
    """Orders grades or values by their numbers, or by usual words such as mild and severe."""
    values = parse_numbers(classes)
    if np.isfinite(values).all():
        return [classes[index] for index in np.argsort(values)]
    if all(re.search(r"\d", name) for name in classes):
        return classes
    ranks = {
        name: [_RISING_WORDS.index(word) for word in re.split(r"[\W_]+", name.lower()) if word in _RISING_WORDS]
        for name in classes
    }
    repeats = collections.Counter(map(tuple, ranks.values()))
    if all(len(rank) == 1 for rank in ranks.values()) and len(repeats) == len(classes):
        return sorted(classes, key=ranks.__getitem__)
    if not request.labelled:
        return classes
    readings = {flag("classes", ",".join(classes)): "with the grades put in rising order"}
    raise Ambiguous(f"The order of the grades {listing(classes)} is not plain from their names.", readings)
