"""The methods paragraph of a transfer, for a paper."""

from ortho_jax.errors import listing
from ortho_jax.reports import sentences
from ortho_jax.transfer.recipes import RECIPES
from ortho_jax.transfer.run import TransferResult
from ortho_jax.transfer.targets import INNER_FOLDS


def methods(result: TransferResult) -> str:
    """Returns how the cases were prepared, and how the model was fitted and scored."""
    data, main, settings = result.data, result.main, result.settings
    parts = [f"We analysed {sentences.scope(data, main)}.", *data.preparation.notes]
    if result.classifier.features.extractor:
        parts.append(f"The backbone was {next(iter(result.evaluations))}.")
    parts.append(result.classifier.features.describe())
    if settings.covariates:
        parts.append(f"The covariates were {listing(settings.covariates, 100)}.")
    grouping = "each patient's cases and " if data.patients_known else ""
    parts += [
        RECIPES[settings.recipe].method,
        f"Performance was estimated by stratified {len(main.choices)}-fold cross-validation (seed {settings.seed}), "
        f"with {grouping}copies of an image kept in one fold.",
        f"Scaling and every choice used only the training folds, with {INNER_FOLDS} inner folds.",
    ]
    if main.findings:
        parts.append("Each finding had its own classifier, fitted and scored on the cases in which it was known.")
    if main.targets.classes:
        parts.append(
            "In each fold, scores were turned into probabilities by a logistic slope fitted on the inner folds. "
            "The AUC ranks the pooled scores before that calibration."
        )
    if settings.sensitivity:
        parts.append(
            f"Each fold's threshold was fixed on its inner folds for a sensitivity of {settings.sensitivity:g}."
        )
    parts += [
        "Metrics were computed on the pooled out-of-fold predictions.",
        f"{sentences.interval_method(data.patients_known)} Its variance was raised to allow for refitting.",
        *result.notes,
    ]
    if main.per_patient and main.per_patient is not main.per_case:
        if main.patients_pooled:
            parts.append("Per-patient results use the mean of each patient's scores.")
        else:
            parts.append("As some patients have several labels, per-patient results weight each patient equally.")
    if result.sites:
        parts.append("Each site was also left out in turn, and scored by a model of the others.")
    if result.test:
        parts.append(
            f"The model fitted on all of these was then tested once on {len(result.test.data)} held-out cases."
        )
    return " ".join([*parts, sentences.software()])
