"""The report of a transfer. It is made to be passed on, so it shows no id, file name or header."""

from pathlib import Path

import numpy as np

from ortho_jax.errors import listing
from ortho_jax.reports import galleries, score_figures, sentences
from ortho_jax.reports import score_tables as tables
from ortho_jax.reports.methods import methods
from ortho_jax.reports.page import Alert, Block, SideBySide, Table, write_page
from ortho_jax.scoring.intervals import Scores
from ortho_jax.transfer import audit
from ortho_jax.transfer.run import TransferResult

_CHOICES = {"c_selection": "C of the selecting SVM", "c_classifier": "C of the classifying SVM"}


def write_report(result: TransferResult, workdir: Path) -> None:
    """Writes report.html, and its figures as vector files in figures/."""
    main, folder = result.main, workdir / "figures"
    figures = score_figures.performance_figures(main, folder)
    sections: dict[str, list[Block]] = {
        "": [*_opening(result), tables.tiles(main), figures],
        "Cross-validation": [*result.notes, *_scores(result), *tables.confusion_table(main)],
        "Held-out test set": _test_set(result, folder),
        "Covariates": _inputs(result),
        "Backbones": _backbones(result),
        "Subgroups": tables.subgroup_tables(result.subgroups, main),
        "At a new site": _sites(result),
        "Shortcuts": tables.shortcut_table(result.shortcuts),
        "Examples": galleries.example_gallery(result.examples, main),
        "Copies": galleries.copies_gallery(result.everything, result.data),
        "Learning curve": _learning_curve(result, folder),
        "What was chosen": [_choices(result)] if result.choices else [],
        "Audit": _audit(result),
        "How the data was read": [*result.data.notes],
        "Methods": [methods(result)],
    }
    write_page(workdir / "report.html", result.name, sections, sentences.scope(result.data, main))


def summary(result: TransferResult) -> str:
    """Returns the main results as plain text."""
    blocks: list[Block] = [f"{result.name}: {sentences.scope(result.data, result.main)}.", *_scores(result)]
    if result.test and result.test.assessment:
        test = result.test.assessment
        blocks += [f"Held-out test set, {sentences.scope(result.test.data, test)}:", tables.overall_table(test)]
    blocks += [*_inputs(result), *_backbones(result), *tables.subgroup_tables(result.subgroups, result.main)]
    return tables.as_text([*blocks, *_sites(result), *_audit(result), *_opening(result)])


def _opening(result: TransferResult) -> list[Block]:
    main, test = result.main, result.test.assessment if result.test else None
    verdict = sentences.result(main, f"In {len(main.choices)}-fold cross-validation")
    if test and main.main_metric in test.per_case.values:
        value = tables.with_interval(test.per_case, main.main_metric, 2)
        verdict += f" On {len(test)} held-out test cases it was {value}."
    caveats = sentences.caveats(result.data, main)
    caveats.append("The result holds for cases gathered as these were; another site or scanner needs its own test.")
    alerts = [
        *sentences.shortcut_alerts(result.shortcuts, result.data),
        *_site_alerts(result),
        *_sensitivity_alerts(result),
    ]
    return [verdict, *alerts, " ".join(caveats)]


def _site_alerts(result: TransferResult) -> list[Block]:
    """Names the sites at which a model of the other sites does clearly worse than the cross-validation."""
    if result.sites and not any(result.sites.values()):
        return [Alert("No site could be left out, because the other sites then lack a class.")]
    overall, weak = result.main.per_case.values, []
    for site, own in result.sites.items():
        scores = own.per_case if own else Scores({}, {})
        # A site may hold a single class, which leaves only its accuracy defined.
        metric = result.main.main_metric if result.main.main_metric in scores.values else "accuracy"
        if metric in scores.values and metric in overall and scores.intervals[metric][1] < overall[metric]:
            weak.append(f"{site} ({tables.TITLES[metric]} {scores.values[metric]:.2f})")
    if weak and sentences.beats_chance(result.main):
        return [Alert(f"The model does worse at a site that it was not trained on: {listing(weak)}.")]
    return []


def _sensitivity_alerts(result: TransferResult) -> list[Block]:
    """Names the classes with too few patients to fix a threshold for the sensitivity that was asked for."""
    if not (wanted := result.settings.sensitivity):
        return []
    outcomes = result.main.targets.separately()
    counts = {own.classes[own.focus]: own.units_per_class()[own.focus] for own in outcomes if own.focus is not None}
    # Even a threshold under all of n patients lets a new one through with the chance 1 / (n + 1).
    few = [name for name, count in counts.items() if count / (count + 1) < wanted]
    text = f"There are too few patients with {listing(few)} to fix a threshold for a sensitivity of {wanted:g}."
    return [Alert(text)] if few else []


def _scores(result: TransferResult) -> list[Block]:
    main, wanted = result.main, result.settings.sensitivity
    parts = [str(sentence) for sentence in sentences.rule(main, result.thresholds)]
    if wanted:
        parts.append(f"That is fixed for a sensitivity of {wanted:g}.")
    if any(cases.thresholds is not None and np.ptp(cases.thresholds, axis=0).any() for cases in main.outcomes):
        parts.append("It holds for the saved classifier; each fold had its own threshold, shown in predictions.csv.")
    if main.focus_name and main.targets.positive is None:
        parts.append(f"Sensitivity refers to {main.focus_name}; the flag --positive chooses the class.")
    return [tables.overall_table(main), *tables.class_table(main), *([" ".join(parts)] if parts else [])]


def _test_set(result: TransferResult, folder: Path) -> list[Block]:
    if not (result.test and (test := result.test.assessment)):
        return []
    return [
        f"The saved classifier was tested once on {sentences.scope(result.test.data, test)}.",
        tables.overall_table(test),
        *tables.class_table(test),
        *tables.confusion_table(test),
        score_figures.performance_figures(test, folder, "test_"),
        *tables.subgroup_tables(result.test.subgroups, test),
    ]


def _inputs(result: TransferResult) -> list[Block]:
    if not result.inputs:
        return []
    source = "Features" if result.data.feature_names else "Images"
    titles = {"both": f"{source} and covariates", "images": f"{source} alone", "covariates": "Covariates alone"}
    return [
        tables.paired_table("Input", {titles[name]: own for name, own in result.inputs.items()}),
        f"The covariates are {listing(result.settings.covariates, 100)}. The saved classifier uses both inputs.",
    ]


def _backbones(result: TransferResult) -> list[Block]:
    if len(result.evaluations) < 2:
        return []
    explanation = "All share the same folds. The first gives the other results and the saved classifier."
    return [tables.paired_table("Backbone", result.evaluations), explanation]


def _sites(result: TransferResult) -> list[Block]:
    if not result.sites:
        return []
    explanation = "Each site was left out in turn, and scored by a model of the others if those had every class."
    return [explanation, tables.group_table("Site left out", result.sites, result.main)]


def _learning_curve(result: TransferResult, folder: Path) -> list[Block]:
    if len(result.learning_curve) < 2:
        return []
    metric = tables.TITLES[result.main.main_metric]
    return [SideBySide([score_figures.learning_figure(result.learning_curve, metric, folder)])]


def _choices(result: TransferResult) -> Table:
    medians, rows = result.main.metrics, []
    for name, value in result.choices.items():
        values = [fold[name] for fold in result.main.choices if name in fold]
        spread = f"{_short(medians[name])} ({_short(min(values))} to {_short(max(values))})" if name in medians else "-"
        rows.append([_CHOICES.get(name, name.replace("_", " ").capitalize()), _short(value), spread])
    return Table(["", "Saved classifier", "Folds: median (range)"], rows)


def _short(value: float) -> str:
    return f"{round(value, 3):g}"


def _audit(result: TransferResult) -> list[Block]:
    if not result.audit:
        return []
    rows = [["As reported above", f"{result.main.metrics['balanced_accuracy']:.3f}"]]
    rows += [[f"Leaky: {audit.DESCRIPTIONS[name]}", f"{value:.3f}"] for name, value in result.audit.items()]
    return [Table(["Protocol", "Balanced accuracy"], rows)]
