"""A whole transfer: from the user's files to scores, predictions and a saved classifier."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from ortho_jax import storage
from ortho_jax.backbones.export import backbone_labels
from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, choose
from ortho_jax.transfer import evaluation
from ortho_jax.transfer.audit import audit
from ortho_jax.transfer.classifier import Classifier
from ortho_jax.transfer.evaluation import Evaluation, Targets
from ortho_jax.transfer.features import DEFAULT_BACKBONE, FeatureExtractor, unseen_by
from ortho_jax.transfer.linear import Linear
from ortho_jax.transfer.recipes import RECIPES

log = logging.getLogger(__name__)

Extractors = dict[str, FeatureExtractor | None]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of the transfer command. Of several backbones, the first gives the classifier."""

    data: str
    backbones: tuple[str, ...] = ()
    recipe: str = "default"
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    image_size: int = 0
    module: str = ""
    positive: str | None = None
    folds: int = 10
    seed: int = 0
    audit: bool = False


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`data` holds the images that the folds score, and `evaluations` an entry per backbone, the main one first."""

    settings: Settings
    data: Dataset
    evaluations: dict[str, Evaluation]
    test: Evaluation | None
    audit: dict[str, float]
    classifier: Classifier
    choices: dict[str, float]
    notes: tuple[str, ...]

    @property
    def main(self) -> Evaluation:
        return next(iter(self.evaluations.values()))


def targets_of(data: Dataset, positive: str | None = None) -> Targets:
    patients = data.patients if data.patients_known else None
    return Targets(data.labels, data.classes, patients, data.units, evaluation.positive_index(positive, data.classes))


def run_transfer(
    settings: Settings,
    workdir: storage.PathLike,
    *,
    overwrite: bool = False,
    report: Callable[[Outcome, Path], None] | None = None,
) -> Outcome:
    """Writes the classifier, predictions, results.json, and whatever `report` writes to the folder it is given."""
    workdir = Path(workdir).expanduser()
    choose("recipe", settings.recipe, {name: recipe for name, recipe in RECIPES.items() if recipe.linear})
    with storage.fresh_results(workdir, overwrite, mark="num_groups"):
        everything = read(settings.data, settings.options, limit=evaluation.MAX_EXAMPLES)
        # Data that no division could save is refused before the weights are downloaded.
        evaluation.plan_folds(targets_of(everything, settings.positive), settings.folds, settings.seed)
        extractors = _extractors(settings, everything)
        data, scored, test, notes = _divide(everything, extractors)
        outcome = _transfer(settings, extractors, data, scored, test, notes)
        with storage.staged(workdir, optional=("test_predictions.csv",)) as folder:
            outcome.classifier.save(folder)
            _write_predictions(folder / "predictions.csv", outcome.data, outcome.main)
            if outcome.test:
                _write_predictions(folder / "test_predictions.csv", test, outcome.test)
            if report:
                report(outcome, folder)
            storage.write_json(folder / "config.json", {"config": dataclasses.asdict(settings)})
            storage.write_json(folder / "results.json", _results(outcome))
    return outcome


def _extractors(settings: Settings, data: Dataset) -> Extractors:
    if data.feature_names:
        if settings.backbones:
            raise InputError("The data is a table of ready-made features, so it takes no backbone.")
        return {"ready-made features": None}
    sources = settings.backbones or (DEFAULT_BACKBONE,)
    pooling = "stages" if RECIPES[settings.recipe].rich_features else "final"
    return {
        label: FeatureExtractor(source, settings.image_size or None, pooling, module=settings.module, cache=True).fit()
        for label, source in zip(backbone_labels(sources), sources, strict=True)
    }


def _divide(everything: Dataset, extractors: Extractors) -> tuple[Dataset, np.ndarray, Dataset, list[str]]:
    """The images to cross-validate, the indices of those that may be scored, the test set, and notes."""
    unseen = unseen_by([extractor.backbone_ for extractor in extractors.values() if extractor], everything)
    developed, held_out = np.flatnonzero(everything.splits != "test"), np.flatnonzero(everything.splits == "test")
    notes = []

    def suffice(indices: np.ndarray) -> bool:
        counts = splits.units_per_class(everything.labels[indices], everything.units[indices], len(everything.classes))
        return counts.min() >= evaluation.MIN_PATIENTS

    if seen := len(everything) - len(unseen):
        if not suffice(unseen):
            raise InputError(
                f"The backbone was trained on these images or their patients ({seen} of {len(everything)}), so a score "
                f"on them would run high. Each class needs {evaluation.MIN_PATIENTS} patients that it has not seen."
            )
        notes.append(f"The backbone was trained on {seen} of the images or their patients, which are not scored.")
        if not suffice(np.intersect1d(developed, unseen)):
            developed, held_out = np.arange(len(everything)), held_out[:0]
            notes.append("Too few others remain, so the test split joins the cross-validation.")
    held_out = np.intersect1d(held_out, unseen)
    test = everything.take(splits.unseen(everything.units, held_out, developed))
    if leaked := len(held_out) - len(test):
        notes.append(f"Test images that share a patient or their content with training are not scored: {leaked}.")
    return everything.take(developed), np.flatnonzero(np.isin(developed, unseen)), test, notes


def _transfer(
    settings: Settings, extractors: Extractors, data: Dataset, scored: np.ndarray, test: Dataset, notes: list[str]
) -> Outcome:
    recipe, seed, targets = RECIPES[settings.recipe], settings.seed, targets_of(data, settings.positive)
    folds = evaluation.plan_folds(targets, settings.folds, seed)
    if folds.max() + 1 < settings.folds:
        notes.append(f"The smallest class has {folds.max() + 1} patients, so there are that many folds.")
    for note in notes:
        log.info(note)

    def features_of(extractor: FeatureExtractor | None, examples: Dataset) -> np.ndarray:
        return examples.features if extractor is None else extractor.transform(examples)

    features = {label: features_of(extractor, data) for label, extractor in extractors.items()}
    log.info("Cross-validating %d images in %d folds.", len(data), folds.max() + 1)
    evaluations = {
        label: evaluation.cross_validate(x, targets, recipe, folds, seed, scored) for label, x in features.items()
    }
    main = next(iter(extractors))
    fit, calibration = evaluation.fit_recipe(recipe, features[main], targets.labels, targets.units, seed)
    assert isinstance(fit.score, Linear)
    classifier = Classifier(
        data.classes, fit.score, calibration, extractors[main], data.feature_names, data.options, data.regions
    )
    tested = None
    if len(test):
        scores = fit.score(features_of(extractors[main], test))
        probabilities, no_fold = softmax(calibration(scores), axis=1), np.full(len(test), -1)
        tested = evaluation.assess(
            targets_of(test, settings.positive), scores, probabilities, no_fold, [fit.choices], seed
        )
    claims = audit(features[main], targets, recipe, folds, seed, scored) if settings.audit else {}
    return Outcome(
        settings, data.take(scored), evaluations, tested, claims, classifier, fit.choices, (*data.notes, *notes)
    )


def _write_predictions(path: Path, data: Dataset, result: Evaluation) -> None:
    header = ["path", "label", "prediction", "group", "fold", *(f"probability_{name}" for name in data.classes)]
    columns = [data.names, np.array(data.classes)[data.labels], result.predictions, data.patients, result.folds]
    rows = zip(*(column.tolist() for column in [*columns, *result.probabilities.round(6).T]), strict=True)
    storage.write_atomically(path, storage.csv_text(header, rows))


def _results(outcome: Outcome) -> dict[str, Any]:
    main = outcome.main
    metrics, intervals = main.metrics, main.intervals
    if outcome.test:
        metrics |= {f"test_{name}": outcome.test.metrics[name] for name in outcome.test.intervals}
        intervals |= {f"test_{name}": interval for name, interval in outcome.test.intervals.items()}
    backbones = {}
    for label, result in outcome.evaluations.items():
        difference = result.per_image.minus(main.per_image)
        backbones[label] = {
            "metrics": {name: result.metrics[name] for name in difference.values},
            "difference_from_first": difference.values,
            "difference_intervals": difference.intervals,
        }
    return {
        "metrics": metrics,
        "intervals": intervals,
        "num_images": len(outcome.data),
        "num_groups": len(set(outcome.data.patients)),
        "num_test_images": len(outcome.test.predicted) if outcome.test else 0,
        "num_folds": len(main.choices),
        "patients_known": outcome.data.patients_known,
        "classes": outcome.data.classes,
        "choices": {"final": outcome.choices, "folds": main.choices},
        "backbones": backbones,
        "audit": outcome.audit,
        "notes": outcome.notes,
    }
