"""The tables that describe a model's predictions."""

from collections.abc import Mapping, Sequence

from ortho_jax.reports.page import Block, Table, Tiles
from ortho_jax.scoring.assessment import OF_ONE_CLASS, Assessment
from ortho_jax.scoring.intervals import Scores
from ortho_jax.scoring.shortcuts import Shortcut
from ortho_jax.transfer.comparison import Comparison
from ortho_jax.transfer.subgroups import Subgroups

TITLES = {
    "quadratic_kappa": "Quadratic kappa",
    "r2": "R²",
    "mean_absolute_error": "Mean absolute error",
    "within_one_grade": "Within one grade",
    "root_mean_squared_error": "Root mean squared error",
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
}
_MOST_CLASSES_IN_A_MATRIX = 30


def number(value: float, digits: int = 3, sign: str = "") -> str:
    """Formats a score, or an error of any size."""
    return f"{value:{sign}z.{digits}f}" if abs(value) < 100 else f"{value:{sign},.0f}"


def with_interval(scores: Scores, name: str, digits: int = 3, sign: str = "") -> str:
    """Formats a metric and its interval, or gives "-" if it is undefined."""
    if name not in scores.values:
        return "-"
    value, low, high = (number(x, digits, sign) for x in (scores.values[name], *scores.intervals[name]))
    return f"{value} ({low} to {high})"


def key_metrics(assessment: Assessment) -> list[str]:
    """Returns the names of the two metrics that sum the outcome up, the main one first."""
    return [assessment.main_metric, "balanced_accuracy" if assessment.main_metric == "auc" else "mean_absolute_error"]


def tiles(assessment: Assessment) -> Tiles:
    """Returns up to four headline numbers."""
    scores, focus = assessment.per_case, assessment.focus_name
    others = ["sensitivity", "specificity"] if focus else ["within_one_grade", "accuracy", "brier", "pearson"]
    shown = []
    for name in [name for name in (*key_metrics(assessment), *others) if name in scores.values][:4]:
        low, high = (number(bound, 2) for bound in scores.intervals[name])
        shown.append((_title(assessment, name), number(scores.values[name], 2), f"95% interval {low} to {high}"))
    return Tiles(shown)


def overall_table(assessment: Assessment) -> Table:
    """Returns the overall metrics, by case and by patient."""
    levels = {"Per case (95% interval)": assessment.per_case}
    if assessment.per_patient and assessment.per_patient is not assessment.per_case:
        levels["Per patient" if assessment.patients_pooled else "Patients weighted equally"] = assessment.per_patient
    values = assessment.per_case.values
    has_classes, rows = "accuracy" in values, []
    for name in [name for name in TITLES if name in values]:
        row = [_title(assessment, name), *(with_interval(scores, name) for scores in levels.values())]
        majority = values.get(f"majority_{name}")
        rows.append([*row, "" if majority is None else number(majority)] if has_classes else row)
    return Table(["", *levels, *(["Always the largest class"] if has_classes else [])], rows)


def class_table(assessment: Assessment) -> list[Block]:
    """Returns a row for each finding, or for each class if there are more than two."""
    counts = assessment.class_counts()
    if len(counts) <= 2 and not assessment.findings:
        return []
    metrics = ["auc", *OF_ONE_CLASS]
    rows = [
        [name, str(count), *(with_interval(assessment.per_case, f"{metric}_{name}", 2) for metric in metrics)]
        for name, count in counts.items()
    ]
    return [Table(["Finding" if assessment.findings else "Class", "Cases", *(TITLES[m] for m in metrics)], rows)]


def confusion_table(assessment: Assessment) -> list[Block]:
    """Returns the counts of each label and prediction."""
    if assessment.findings:
        header = ["Finding", "Found", "Overlooked", "False alarms", "Rightly cleared", "Unknown"]
        rows = []
        for name, cases in zip(assessment.findings, assessment.outcomes, strict=True):
            (cleared, alarms), (overlooked, found) = counts = cases.confusion()
            rows.append([name, *map(str, [found, overlooked, alarms, cleared, len(cases) - counts.sum()])])
        return [Table(header, rows)]
    cases = assessment.outcomes[0]
    if not 0 < len(cases.classes) <= _MOST_CLASSES_IN_A_MATRIX:
        return []
    rows = [[name, *map(str, row)] for name, row in zip(cases.classes, cases.confusion(), strict=True)]
    return [Table(["Label (row) and prediction (column)", *cases.classes], rows)]


def paired_table(heading: str, assessments: Mapping[str, Assessment]) -> Table:
    """Returns several models' key metrics on the same cases, and how each differs from the first."""
    first = next(iter(assessments.values()))
    metrics, rows = key_metrics(first), []
    for label, own in assessments.items():
        difference, row = None if own is first else own.minus(first), [label]
        for name in metrics:
            row += [with_interval(own.overall, name), with_interval(difference, name, sign="+") if difference else ""]
        rows.append(row)
    header = [title for name in metrics for title in (TITLES[name], "Against the first, paired")]
    return Table([heading, *header], rows)


def group_table(heading: str, groups: Mapping[str, Assessment | None], whole: Assessment) -> Table:
    """Returns the key metrics of each part of the cases that `whole` assesses. A part of None has no score."""
    metrics = [*key_metrics(whole), *(["sensitivity", "specificity"] if whole.focus_name else [])]
    rows = []
    for name, own in groups.items():
        if own is None:
            rows.append([name, "not scored", *["-"] * len(metrics)])
        else:
            counts = ", ".join(f"{label}: {count}" for label, count in own.class_counts().items())
            cases = f"{len(own)} ({counts})" if 0 < len(own.class_counts()) <= 3 else str(len(own))
            rows.append([name, cases, *(with_interval(own.per_case, metric, 2) for metric in metrics)])
    return Table([heading, "Cases", *(_title(whole, metric) for metric in metrics)], rows)


def subgroup_tables(subgroups: Subgroups, whole: Assessment) -> list[Block]:
    """Returns a table for each column."""
    return [group_table(column, groups, whole) for column, groups in subgroups.items()]


def shortcut_table(shortcuts: Mapping[str, Shortcut]) -> list[Block]:
    """Returns the AUC of each trivial cue, with a word of explanation."""
    rows = []
    for name, shortcut in shortcuts.items():
        scores = Scores({"auc": shortcut.auc}, {"auc": shortcut.interval})
        cell = with_interval(scores, "auc", 2) if shortcut.varies else "the same in every case"
        rows.append([name, cell, "predicts the label" if shortcut.predicts else ""])
    explanation = (
        "Each of these trivial cues was cross-validated alone. An AUC of 0.5 or less means that it tells nothing."
    )
    return [explanation, Table(["Cue", "AUC (95% interval)", ""], rows)] if rows else []


def paired_summary(comparison: Comparison) -> str:
    """Returns two runs' metrics and their differences as plain text."""
    first, second, difference = comparison.first.overall, comparison.second.overall, comparison.difference
    rows = [
        [title, number(first.values[name]), number(second.values[name]), with_interval(difference, name, sign="+")]
        for name, title in TITLES.items()
        if name in difference.values
    ]
    left_out = f"; {comparison.num_left_out} that only one scored are left out" if comparison.num_left_out else ""
    table = Table(["", "First", "Second", "First minus second (95% interval)"], rows)
    return f"On the {len(comparison.first)} cases that both runs scored{left_out}:\n\n{table}"


def as_text(blocks: Sequence[Block]) -> str:
    """Returns paragraphs, alerts and tables for a terminal."""
    return "\n\n".join(map(str, blocks)) + "\n"


def _title(assessment: Assessment, name: str) -> str:
    cases, focus = assessment.outcomes[0], assessment.focus_name
    if assessment.findings:
        return f"{TITLES[name]}, mean"
    if name == "f1" and cases.positive is None:
        return "F1, macro"
    return f"{TITLES[name]}, {focus}" if focus and name in ("f1", "sensitivity", "ppv") else TITLES[name]
