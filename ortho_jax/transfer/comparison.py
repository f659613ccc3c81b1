"""A paired comparison of two finished runs, from the predictions that they wrote."""

import collections
import csv
import dataclasses
import io
from pathlib import Path

import numpy as np

from ortho_jax import storage
from ortho_jax.data import splits
from ortho_jax.errors import InputError
from ortho_jax.scoring.assessment import Assessment, finding_classes
from ortho_jax.scoring.intervals import Scores
from ortho_jax.scoring.predictions import Predictions

Row = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two runs' assessments of the cases that both scored, and the first's metrics minus the second's."""

    first: Assessment
    second: Assessment
    difference: Scores
    num_left_out: int


@dataclasses.dataclass(frozen=True)
class _Run:
    rows: list[Row]
    classes: tuple[str, ...]
    outcome: str
    instability: float


def compare_runs(first: storage.PathLike, second: storage.PathLike, seed: int = 0) -> Comparison:
    """Compares the workdirs of two runs of `transfer`, `predict` or `train`, or prediction files inside them."""
    one, other = _read_run(Path(first).expanduser()), _read_run(Path(second).expanduser())
    if one.outcome != other.outcome or set(one.classes) != set(other.classes):
        raise InputError(f"{first} and {second} predict different outcomes or classes.")
    rows, other_rows = _paired(one.rows, other.rows)
    if len(rows) < 2:
        raise InputError(f"{first} and {second} scored different cases: their paths do not match.")
    ids = [[row.get(column, "") for row in own] for own in (rows, other_rows) for column in ("group", "copy_group")]
    units = splits.link(ids)
    try:
        assessment = _assessment(dataclasses.replace(one, rows=rows), units, seed)
        other_assessment = _assessment(dataclasses.replace(other, rows=other_rows, classes=one.classes), units, seed)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"The predictions of {first} or {second} were changed, and cannot be read: {error}") from error
    for cases, other_cases in zip(assessment.outcomes, other_assessment.outcomes, strict=True):
        if not np.array_equal(cases.labels, other_cases.labels, equal_nan=True):
            raise InputError(f"{first} and {second} give different labels to the same cases.")
    num_left_out = len(one.rows) + len(other.rows) - 2 * len(rows)
    return Comparison(assessment, other_assessment, assessment.minus(other_assessment), num_left_out)


def _read_run(path: Path) -> _Run:
    table = path / "predictions.csv" if path.is_dir() else path
    if not (table.is_file() and table.with_name("results.json").is_file()):
        raise InputError(f"{path} is no finished run with predictions.csv and results.json.")
    results = storage.read_json(table.with_name("results.json"))
    reader = csv.DictReader(io.StringIO(table.read_text(encoding="utf-8-sig", errors="replace")))
    if not {"path", "label", "group", "fold"} <= set(reader.fieldnames or []) or "classes" not in results:
        raise InputError(f"{table} holds no labelled predictions as ortho_jax writes them.")
    rows = [row for row in reader if row.get("scored") != "0"]
    return _Run(rows, tuple(results["classes"]), results.get("outcome", "classes"), results.get("instability", 1.0))


def _paired(first: list[Row], second: list[Row]) -> tuple[list[Row], list[Row]]:
    """Pairs rows by path. Runs on different files of the same table, such as two sequences, pair row by row."""

    def by_path(rows: list[Row]) -> dict[tuple[str, int], Row]:
        seen: collections.Counter[str] = collections.Counter()  # One scan may hold several lesions.
        keyed = {}
        for row in rows:
            keyed[row["path"], seen[row["path"]]] = row
            seen[row["path"]] += 1
        return keyed

    one, other = by_path(first), by_path(second)
    shared = [key for key in one if key in other]
    if not shared and [(r["group"], r["label"]) for r in first] == [(r["group"], r["label"]) for r in second]:
        return first, second
    return [one[key] for key in shared], [other[key] for key in shared]


def _assessment(run: _Run, units: np.ndarray, seed: int) -> Assessment:
    instability = run.instability if run.rows[0]["fold"] != "-1" else None

    def numbers(column: str, blank: float = np.nan) -> np.ndarray:
        return np.array([float(row[column] or blank) for row in run.rows])

    def scores(name: str) -> np.ndarray:
        return numbers(f"score_{name}" if f"score_{name}" in run.rows[0] else f"probability_{name}")

    if run.outcome == "findings":
        outcomes = []
        for name in run.classes:
            chances = numbers(f"probability_{name}")
            labels = numbers(f"label_{name}", -1).astype(int)
            called = (chances > numbers(f"threshold_{name}")).astype(int)
            both = np.stack([1 - chances, chances], axis=1)
            ranked = np.stack([1 - scores(name), scores(name)], axis=1)
            outcomes.append(Predictions(finding_classes(name), labels, called, both, units, positive=1, scores=ranked))
    elif run.classes:
        index_of = {storage.inert(name): index for index, name in enumerate(run.classes)}
        labels, called = (np.array([index_of[row[key]] for row in run.rows]) for key in ("label", "prediction"))
        probabilities = np.stack([numbers(f"probability_{name}") for name in run.classes], axis=1)
        ranked, ordered = np.stack([scores(name) for name in run.classes], axis=1), run.outcome == "grades"
        outcomes = [Predictions(run.classes, labels, called, probabilities, units, ordered=ordered, scores=ranked)]
    else:
        outcomes = [Predictions((), numbers("label"), numbers("prediction"), np.zeros((len(units), 0)), units)]
    findings = run.classes if run.outcome == "findings" else ()
    return Assessment(
        tuple(dataclasses.replace(own, instability=instability) for own in outcomes), findings, None, seed
    )
