"""The report of a transfer. It is made to be passed on, so it shows no id, file name or header."""

from pathlib import Path

import numpy as np
from sklearn.metrics import confusion_matrix

import ortho_jax
from ortho_jax.reports import figures
from ortho_jax.reports.page import Block, Picture, Table, plot, thumbnail, write_page
from ortho_jax.scoring import metrics
from ortho_jax.transfer import audit
from ortho_jax.transfer.evaluation import INNER_FOLDS, Evaluation
from ortho_jax.transfer.recipes import RECIPES
from ortho_jax.transfer.run import Outcome

_NAMES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "f1": "F1", "auc": "AUC"}
_MISTAKES_SHOWN = 12


def _with_interval(scores: metrics.Scores, name: str, sign: str = "") -> str:
    if name not in scores.values:
        return "-"
    low, high = scores.intervals[name]
    return f"{scores.values[name]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def _score_table(result: Evaluation) -> Table:
    targets = result.targets
    names = _NAMES | {"f1": "F1, macro" if targets.positive is None else f"F1, {targets.classes[targets.positive]}"}
    for label in targets.classes:
        names |= {f"{kind}_{label}": f"{kind.title()}, {label}" for kind in ("sensitivity", "specificity")}
    levels = {"Per image (95% interval)": result.per_image}
    if result.per_patient:
        levels["Per patient" if result.patients_pooled else "Patients weighted equally"] = result.per_patient
    rows = []
    for name, title in names.items():
        majority = result.per_image.values.get(f"majority_{name}")
        cells = [_with_interval(scores, name) for scores in levels.values()]
        rows.append([title, *cells, "" if majority is None else f"{majority:.3f}"])
    return Table(["", *levels, "Always the largest class"], rows)


def _comparison(outcome: Outcome) -> list[Block]:
    if len(outcome.evaluations) < 2:
        return []
    rows = []
    for label, result in outcome.evaluations.items():
        own, difference = result.per_image, result.per_image.minus(outcome.main.per_image)
        row = [label]
        for name in ("balanced_accuracy", "auc"):
            row += [f"{own.values[name]:.3f}", "" if result is outcome.main else _with_interval(difference, name, "+")]
        rows.append(row)
    header = ["Backbone", "Balanced accuracy", "Against the first, paired", "AUC", "Against the first, paired"]
    return [
        Table(header, rows),
        "All share the same folds. The first gives the other results and the saved classifier.",
    ]


def _audit(outcome: Outcome) -> list[Block]:
    if not outcome.audit:
        return []
    rows = [["The true score", f"{outcome.main.metrics['balanced_accuracy']:.3f}"]]
    rows += [[f"Leaky: {audit.DESCRIPTIONS[name]}", f"{value:.3f}"] for name, value in outcome.audit.items()]
    return [Table(["Protocol", "Balanced accuracy"], rows)]


def _choices(outcome: Outcome) -> Table:
    names = {"c_selection": "C of the selecting SVM", "c_classifier": "C of the classifying SVM"}
    rows = []
    for name, value in outcome.choices.items():
        values = [fold[name] for fold in outcome.main.choices]
        spread = f"{np.median(values):g} ({min(values):g} to {max(values):g})"
        rows.append([names.get(name, name.replace("_", " ").capitalize()), f"{value:g}", spread])
    return Table(["", "Saved classifier", "Folds: median (range)"], rows)


def _scope(outcome: Outcome) -> str:
    data = outcome.data
    counts = ", ".join(f"{np.sum(data.labels == index)} {name}" for index, name in enumerate(data.classes))
    patients = f" from {len(set(data.patients))} patients" if data.patients_known else ""
    return f"{len(data)} {'examples' if data.feature_names else 'images'}{patients} ({counts})"


def summary(outcome: Outcome) -> str:
    """The scores as plain text."""
    blocks = [f"Cross-validated on {_scope(outcome)}:", _score_table(outcome.main), _choices(outcome)]
    if outcome.test:
        blocks += [f"Held-out test set, {len(outcome.test.predicted)} images:", _score_table(outcome.test)]
    return "\n\n".join(map(str, [*blocks, *_comparison(outcome), *_audit(outcome)])) + "\n"


def methods(outcome: Outcome) -> str:
    """A paragraph for a paper."""
    extractor, main = outcome.classifier.extractor, outcome.main
    sentences = [f"We analysed {_scope(outcome)}.", *outcome.data.preparation]
    if extractor is not None:
        sizes = ", ".join(map(str, extractor.sizes()))
        name = next(iter(outcome.evaluations))
        sentences.append(f"Images were resized to squares of {sizes} px and passed through a frozen network ({name}).")
        if extractor.uses_stages():
            mirror = ", averaged with the mirror image's at the reduced sizes" if len(extractor.sizes()) > 1 else ""
            sentences.append(
                "The features were the square roots of the mean, standard deviation and central mean of each "
                f"feature map of every stage but the last{mirror}."
            )
        else:
            sentences.append("The features were the input of its classification layer.")
    unit = "patients" if outcome.data.patients_known else "images"
    grouping = "each patient's images and " * outcome.data.patients_known
    sentences += [
        RECIPES[outcome.settings.recipe].method,
        f"Performance was estimated by stratified {len(main.choices)}-fold cross-validation "
        f"(seed {outcome.settings.seed}), with {grouping}identical images kept in one fold.",
        f"Scaling, every choice and the calibration of probabilities used only the training folds, with {INNER_FOLDS} "
        "inner folds. The probabilities were then shifted to the whole set's mix of classes.",
        f"Metrics were computed on the pooled out-of-fold predictions, with 95% percentile intervals from "
        f"{metrics.RESAMPLES} bootstrap resamples of {unit}.",
    ]
    sentences += [note for note in outcome.notes if note not in outcome.data.notes]  # Those on the protocol.
    if main.per_patient:
        sentences.append(
            "Per-patient results use the mean of each patient's scores."
            if main.patients_pooled
            else "As some patients have images of several classes, per-patient results weight each patient equally."
        )
    if outcome.test:
        sentences.append(
            f"The model fitted on all of these was then tested once on {len(outcome.test.predicted)} held-out images."
        )
    return " ".join([*sentences, f"The software was ortho_jax {ortho_jax.__version__}."])


def _roc(outcome: Outcome) -> Picture:
    results = outcome.evaluations | ({"held-out test set": outcome.test} if outcome.test else {})
    panels = [
        figures.Panel(
            f"{label} against the rest",
            {
                name: figures.roc(result.targets.labels == index, result.probabilities[:, index])
                for name, result in results.items()
                if f"sensitivity_{label}" in result.per_image.values
                and f"specificity_{label}" in result.per_image.values
            },
        )
        for index, label in enumerate(outcome.data.classes)
    ]
    return plot(figures.roc_panels(panels, figures.styles_for(results)), "ROC curves, per image.")


def _confusion(result: Evaluation) -> Table:
    classes = result.targets.classes
    counts = confusion_matrix(result.targets.labels, result.predicted, labels=range(len(classes)))
    rows = [[f"Labelled {name}", *map(str, row)] for name, row in zip(classes, counts, strict=True)]
    return Table(["", *(f"Predicted {name}" for name in classes)], rows)


def _mistakes(outcome: Outcome) -> list[Block]:
    data, main = outcome.data, outcome.main
    wrong = np.flatnonzero(main.predicted != data.labels)
    if data.feature_names or len(wrong) == 0:
        return []
    worst = wrong[np.argsort(main.probabilities[wrong, data.labels[wrong]], kind="stable")][:_MISTAKES_SHOWN]
    pictures = [
        thumbnail(
            data.images[index],
            f"Labelled {data.classes[data.labels[index]]}, predicted {data.classes[main.predicted[index]]} "
            f"({main.probabilities[index, main.predicted[index]]:.2f}). Row {index + 2}.",
        )
        for index in worst
    ]
    return [
        "Rows are those of predictions.csv. Before sharing, check that no name is burnt into these pixels.",
        pictures,
    ]


def write_report(outcome: Outcome, workdir: Path) -> None:
    sections: dict[str, list[Block]] = {
        "Cross-validation": [f"{_scope(outcome)}.", *outcome.notes, _score_table(outcome.main)],
        "Held-out test set": [_score_table(outcome.test), _confusion(outcome.test)] if outcome.test else [],
        "Backbones": _comparison(outcome),
        "ROC curves": [_roc(outcome)],
        "Confusion matrix": [_confusion(outcome.main)],
        "Worst mistakes": _mistakes(outcome),
        "What was chosen": [_choices(outcome)],
        "Audit": _audit(outcome),
        "Methods": [methods(outcome)],
    }
    write_page(workdir / "report.html", "Classification report", sections)
