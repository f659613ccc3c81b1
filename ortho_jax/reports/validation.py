"""The report of a fixed model on new cases: those of `predict`, or the test set of `train`."""

from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import listing
from ortho_jax.reports import galleries, sentences
from ortho_jax.reports import score_tables as tables
from ortho_jax.reports.page import Alert, Block, write_page
from ortho_jax.transfer.prediction_table import table_text
from ortho_jax.transfer.validation import Validation, data_name, validate_logits

_USUAL_UNFAMILIAR_SHARE = 0.1  # Any set has a few odd cases.


def write_validation(validation: Validation, folder: Path) -> None:
    """Writes predictions.csv, report.html and figures/."""
    from ortho_jax.reports import score_figures  # It loads Matplotlib, which `summary` does without.

    storage.write_atomically(folder / "predictions.csv", table_text(validation.table()))
    data, assessment = validation.data, validation.assessment
    sections: dict[str, list[Block]] = {"": _opening(validation)}
    if assessment:
        sections[""] += [tables.tiles(assessment), score_figures.performance_figures(assessment, folder / "figures")]
        sections |= {
            "Scores": [*_scores(validation), *tables.confusion_table(assessment)],
            "Subgroups": tables.subgroup_tables(validation.subgroups, assessment),
            "Shortcuts": tables.shortcut_table(validation.shortcuts),
            "Examples": galleries.example_gallery(validation.examples, validation.predictions),
            "Copies": galleries.copies_gallery(data, data),
        }
    sections["How the data was read"] = [*data.notes]
    if assessment:
        scope = sentences.scope(data.take(validation.scored), assessment)
        parts = [f"The model was applied unchanged to {scope}.", sentences.interval_method(data.patients_known)]
        sections["Methods"] = [" ".join([*parts, sentences.software()])]
    subtitle = sentences.scope(data, validation.predictions)
    write_page(folder / "report.html", validation.name, sections, subtitle)


def write_test_report(folder: Path, source: str, test: Dataset, logits: np.ndarray) -> dict[str, Any]:
    """Scores a trained network on its test cases, writes as `write_validation` does, and returns its results."""
    validation = validate_logits(data_name(source), test, logits)
    write_validation(validation, folder)
    return validation.results()


def summary(validation: Validation) -> str:
    """Returns the main results as plain text."""
    blocks = _scores(validation)
    if validation.assessment:
        blocks += tables.subgroup_tables(validation.subgroups, validation.assessment)
    return tables.as_text([*blocks, *_opening(validation)])


def _opening(validation: Validation) -> list[Block]:
    assessment = validation.assessment
    if not assessment:
        return [*sentences.rule(validation.predictions, validation.thresholds), *_novelty(validation)]
    scored = validation.data.take(validation.scored)
    new = " that it was not trained on" if validation.remembers and not validation.same_ids else ""
    verdict = sentences.result(assessment, f"On {len(scored):,} cases{new}")
    earlier = validation.record.get("metrics", {}).get(assessment.main_metric)
    if earlier is not None and assessment.main_metric in assessment.per_case.values:
        verdict += f" Cross-validation on {validation.record['name']} had given {earlier:.2f}."
    caveats = " ".join(sentences.caveats(scored, assessment))
    alerts = sentences.shortcut_alerts(validation.shortcuts, scored)
    return [verdict, *alerts, *_novelty(validation), *([caveats] if caveats else [])]


def _novelty(validation: Validation) -> list[Block]:
    """Says how many cases the model has met before, and how many are unlike any that it has met."""
    blocks: list[Block] = []
    total, unfamiliar = len(validation.data), validation.unfamiliar
    if count := int(validation.trained_on.sum()):
        consequence = "They are not scored" if validation.predictions.known() else "Their predictions prove nothing"
        text = f"The model was trained on {count} of the {total} cases, or on their copies or patients. {consequence}"
        blocks.append(Alert(f"{text}; the column trained_on marks them."))
    if validation.foreign_labels:
        classes = listing(validation.data.classes)
        text = f"{validation.foreign_labels} cases are not scored, because their labels are not among {classes}."
        blocks.append(Alert(f"{text} If those are other names for the same classes, rename them with --classes."))
    if validation.assessment and not validation.remembers:
        blocks.append(Alert("This model cannot recognise its training cases. If any are here, the score runs high."))
    if validation.same_ids:
        blocks.append(
            Alert(
                "Every patient id here also occurs in the training set. They are taken for other people who were "
                "numbered alike. If they are the same people, any score runs high."
            )
        )
    if unfamiliar is not None:
        text = f"Unfamiliar cases, which are unlike those that the model was trained on: {unfamiliar.sum()} of {total}."
        advice = "Do not trust their predictions, which the column unfamiliar marks."
        text = f"{text} {advice}" if unfamiliar.any() else text
        blocks.append(Alert(text) if unfamiliar.mean() > _USUAL_UNFAMILIAR_SHARE else text)
    return blocks


def _scores(validation: Validation) -> list[Block]:
    if not (assessment := validation.assessment):
        return []
    rule = sentences.rule(assessment, validation.thresholds)
    return [tables.overall_table(assessment), *tables.class_table(assessment), *rule]
