"""The plain sentences of a report: the result, how sure it is, what threatens it, and how it was made."""

from collections.abc import Mapping

import ortho_jax
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import listing
from ortho_jax.reports.page import Alert, Block
from ortho_jax.reports.score_tables import number
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.intervals import RESAMPLES
from ortho_jax.scoring.shortcuts import Shortcut
from ortho_jax.transfer import cues

_PHRASES = {
    "auc": "an AUC",
    "balanced_accuracy": "a balanced accuracy",
    "quadratic_kappa": "a quadratic kappa",
    "mean_absolute_error": "a mean absolute error",
    "r2": "an R²",
}
_CHANCE = {"auc": 0.5, "quadratic_kappa": 0.0, "r2": 0.0}
_FEW_CASES = 20


def scope(data: Dataset, assessment: Assessment) -> str:
    """Returns a phrase such as "200 cases from 150 patients (benign: 120, malignant: 80)"."""
    patients = f" from {len(set(data.patients)):,} patients" if data.patients_known else ""
    counts = listing(f"{name}: {count:,}" for name, count in assessment.class_counts().items())
    return f"{len(data):,} cases{patients}" + (f" ({counts})" if counts else "")


def result(assessment: Assessment, setting: str) -> str:
    """Returns the main scores and their certainty. `setting` opens the sentence, as in "In cross-validation"."""
    scores, main = assessment.per_case, assessment.main_metric
    if main not in scores.values:
        accuracy = f" {scores.values['accuracy']:.0%} were predicted rightly." if "accuracy" in scores.values else ""
        return f"The cases all have the same label, so most scores are undefined.{accuracy}"
    second = "balanced_accuracy" if main == "auc" else "mean_absolute_error"
    reached = " and ".join(f"{_PHRASES[name]} of {number(scores.values[name], 2)}" for name in (main, second))
    averaged = f", as means over {len(assessment.findings)} findings" if assessment.findings else ""
    sentences = [f"{setting}, the model reached {reached}{averaged}."]
    if {"sensitivity", "specificity"} <= set(scores.values):
        found, cleared = scores.values["sensitivity"], scores.values["specificity"]
        positives = f"the cases labelled {assessment.focus_name}"
        sentences.append(f"It found {found:.0%} of {positives} and cleared {cleared:.0%} of the others.")
    low, high = scores.intervals[main]
    verdict = (
        "which is better than chance" if beats_chance(assessment) else "so it is not shown to be better than chance"
    )
    sentences.append(
        f"On new cases like these, expect {_PHRASES[main]} between {low:.2f} and {high:.2f} (95% interval), {verdict}."
    )
    return " ".join(sentences)


def beats_chance(assessment: Assessment) -> bool:
    """Returns whether the main metric's whole interval lies above chance."""
    main, bounds = assessment.main_metric, assessment.per_case.intervals
    return main in bounds and bounds[main][0] > _CHANCE[main]


def shortcut_alerts(shortcuts: Mapping[str, Shortcut], data: Dataset) -> list[Block]:
    """Returns an alert that names the trivial cues that predict the label, if there are any."""
    found = {name: shortcut for name, shortcut in shortcuts.items() if shortcut.predicts}
    if not found:
        return []
    named = listing(f"{name} (AUC {shortcut.auc:.2f})" for name, shortcut in found.items())
    text = (
        f"The label can be predicted from a trivial cue alone: {named}. Unless the condition itself causes this, the "
        "classes were gathered in different ways, and the model may have learnt that shortcut."
    )
    if cues.MISSING in found:
        text += f" The columns with blanks are {listing(cues.blank_cells(data))}."
    return [Alert(text)]


def caveats(data: Dataset, assessment: Assessment) -> list[str]:
    """Returns sentences on what the cases themselves leave uncertain."""
    sentences = []
    if data.lacks_patients:
        sentences.append("No patient ids were given: if some patient has several cases, the result may run high.")
    if few := [name for name, count in assessment.class_counts().items() if count < _FEW_CASES]:
        sentences.append(f"There are fewer than {_FEW_CASES} cases of {listing(few)}.")
    return sentences


def rule(assessment: Assessment, thresholds: Mapping[str, float]) -> list[Block]:
    """Returns how a prediction follows from the probabilities, with the saved model's thresholds."""
    if not thresholds:
        return []
    listed = listing((f"{threshold:#.3g} for {name}" for name, threshold in thresholds.items()), 30)
    if assessment.findings:
        return [f"A finding is predicted when its probability exceeds its threshold: {listed}."]
    if len(thresholds) == 2:
        focus = assessment.focus_name
        return [f"A case is called {focus} when its probability of {focus} exceeds {thresholds[focus]:#.3g}."]
    if len(set(thresholds.values())) == 1:
        return ["The prediction is the most probable class."]
    return [f"The prediction is the class whose probability is the highest multiple of its threshold: {listed}."]


def interval_method(patients_known: bool) -> str:
    """Returns a sentence on how the intervals were made."""
    return (
        f"The 95% intervals are from a Bayesian bootstrap of {'patients' if patients_known else 'cases'} "
        f"({RESAMPLES} draws), with a prior like Jeffreys's, so that few mistakes do not claim certainty."
    )


def software() -> str:
    """Returns a sentence that names the software."""
    return f"The software was ortho_jax {ortho_jax.__version__}."
