"""The entries of results.json that a transfer and a validation share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.decision import Decision
from ortho_jax.scoring.shortcuts import Shortcut
from ortho_jax.transfer.subgroups import Subgroups


def about_cases(data: Dataset, assessment: Assessment) -> dict[str, Any]:
    """Returns the counts of the cases, and what is predicted of them."""
    cases = assessment.outcomes[0]
    outcome = "grades" if cases.ordered else "classes" if cases.classes else "continuous"
    return {
        "num_images": len(data),
        "num_groups": len(np.unique(data.units)),
        "num_copies": int(np.sum(data.copies >= 0)),
        "patients_known": data.patients_known,
        "outcome": "findings" if assessment.findings else outcome,
        "classes": assessment.findings or cases.classes,
        "class_counts": assessment.class_counts(),
        "sensitivity_of": assessment.focus_name or None,
    }


def about_checks(shortcuts: Mapping[str, Shortcut], subgroups: Subgroups) -> dict[str, Any]:
    """Returns the scores of the trivial cues and of the subgroups."""
    return {
        "shortcuts": {name: shortcut.auc for name, shortcut in shortcuts.items()},
        "shortcut_intervals": {name: shortcut.interval for name, shortcut in shortcuts.items()},
        "subgroups": {column: about_parts(parts) for column, parts in subgroups.items()},
    }


def about_parts(parts: Mapping[str, Assessment | None]) -> dict[str, Any]:
    """Returns the scores of each part of the cases that has any."""
    return {
        name: {"num_images": len(part), "metrics": part.per_case.values, "intervals": part.per_case.intervals}
        for name, part in parts.items()
        if part
    }


def about_rivals(assessments: Mapping[str, Assessment]) -> dict[str, Any]:
    """Returns the scores of several models of the same cases, and their paired differences from the first."""
    entries = {}
    for label, own in assessments.items():
        difference = own.minus(next(iter(assessments.values())))
        entries[label] = {
            "metrics": {name: own.overall.values[name] for name in difference.values},
            "intervals": {name: own.overall.intervals[name] for name in difference.values},
            "difference_from_first": difference.values,
            "difference_intervals": difference.intervals,
        }
    return entries


def thresholds_by_name(decisions: Sequence[Decision], findings: Sequence[str]) -> dict[str, float]:
    """Returns the threshold of each class or finding."""
    if findings:
        return {name: float(decision.thresholds[1]) for name, decision in zip(findings, decisions, strict=True)}
    return dict(zip(decisions[0].classes, decisions[0].thresholds.tolist(), strict=True))
