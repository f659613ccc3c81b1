"""A whole transfer: from the user's files to scores, predictions and a saved classifier."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.data.spelling import column_key
from ortho_jax.errors import InputError, choose
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.shortcuts import Shortcut
from ortho_jax.transfer import cues, prediction_table, results_file
from ortho_jax.transfer.audit import audit
from ortho_jax.transfer.classifier import Classifier, Head
from ortho_jax.transfer.division import divide
from ortho_jax.transfer.evaluation import Evaluation, cross_validate, fit_models, median_choices
from ortho_jax.transfer.examples import Example, choose_examples, with_maps
from ortho_jax.transfer.features import CaseFeatures
from ortho_jax.transfer.recipes import RECIPES, Features
from ortho_jax.transfer.refits import Refits
from ortho_jax.transfer.subgroups import Subgroups, by_subgroup, check_subgroups
from ortho_jax.transfer.targets import MAX_EXAMPLES, Targets, plan_folds, targets_of
from ortho_jax.transfer.validation import Validation, assess_scores, data_name
from ortho_jax.workdir import open_workdir

log = logging.getLogger(__name__)

_OUTPUTS = ("config.json", "results.json", "predictions.csv", "report.html", "classifier.safetensors")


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
    covariates: tuple[str, ...] = ()
    subgroups: tuple[str, ...] = ()
    sensitivity: float | None = None

    def __post_init__(self) -> None:
        # From Python they may be paths, which config.json cannot hold.
        object.__setattr__(self, "data", str(self.data))
        object.__setattr__(self, "backbones", tuple(map(str, self.backbones)))


@dataclasses.dataclass(frozen=True)
class TransferResult:
    """All that a transfer found.

    Attributes:
      everything: all the cases that were read.
      data: the cases that the folds score.
      evaluations: by backbone, the main one first.
      inputs: with covariates, the evaluations of "both", of "images" and of "covariates".
      sites: each site's scores by a model of the other sites; None where those lack a class.
      learning_curve: the main metric by the number of training cases.
      audit: the balanced accuracy that each leaky protocol would claim.
      test: the saved classifier on the held-out test set, if there is one.
      choices: what the recipe chose for the saved classifier.
      notes: sentences on the cases that were left out of the scores.
    """

    settings: Settings
    everything: Dataset
    data: Dataset
    evaluations: dict[str, Evaluation]
    inputs: dict[str, Evaluation]
    shortcuts: dict[str, Shortcut]
    subgroups: Subgroups
    sites: dict[str, Assessment | None]
    learning_curve: dict[int, float]
    examples: list[Example]
    audit: dict[str, float]
    test: Validation | None
    classifier: Classifier
    choices: dict[str, float]
    notes: tuple[str, ...]

    @property
    def main(self) -> Evaluation:
        """The evaluation of the recipe that gave the saved classifier."""
        return next(iter(self.evaluations.values()))

    @property
    def name(self) -> str:
        """A short name of the data."""
        return data_name(self.settings.data)

    @property
    def thresholds(self) -> dict[str, float]:
        """The saved classifier's threshold of each class or finding."""
        return results_file.thresholds_by_name([head.decision for head in self.classifier.heads], self.main.findings)


def run_transfer(
    settings: Settings,
    workdir: storage.PathLike,
    *,
    overwrite: bool = False,
    report: Callable[[TransferResult, Path], None] | None = None,
) -> TransferResult:
    """Writes the classifier, predictions, results.json, and whatever `report` writes to the folder it is given."""
    if not choose("recipe", settings.recipe, RECIPES).savable:
        raise InputError(f"The recipe {settings.recipe} gives no model that can be saved. It works only in `evaluate`.")
    with open_workdir(workdir, "transfer", _OUTPUTS, overwrite=overwrite) as opened:
        everything = read(settings.data, settings.options, limit=MAX_EXAMPLES)
        _check(settings, everything)
        result = _transfer(settings, _without_features(everything, settings.covariates))
        with opened.staged() as folder:
            result.classifier.save(folder)
            table = prediction_table.scored_table(result.data, result.main, result.main.folds)
            storage.write_atomically(folder / "predictions.csv", prediction_table.table_text(table))
            if result.test:
                table = prediction_table.scored_table(result.test.data, result.test.predictions)
                storage.write_atomically(folder / "test_predictions.csv", prediction_table.table_text(table))
            if report:
                report(result, folder)
            storage.write_json(folder / "config.json", {"config": dataclasses.asdict(settings)})
            storage.write_json(folder / "results.json", _results(result))
    return result


def _check(settings: Settings, data: Dataset) -> None:
    """Refuses data and flags that cannot work, before the weights are downloaded."""
    plan_folds(targets_of(data, settings.positive, settings.sensitivity), settings.folds, settings.seed)
    check_subgroups(data, settings.subgroups)
    for column in settings.covariates:
        data.column(column)
    if settings.audit and data.outcome != "classes":
        raise InputError(f"--audit takes plain classes, not {data.outcome}.")
    if data.feature_names and settings.backbones:
        raise InputError("The data is a table of ready-made features, so it takes no backbone.")


def _without_features(data: Dataset, covariates: Sequence[str]) -> Dataset:
    """Returns a table of features without the columns that are covariates, so that none counts twice."""
    taken = {column_key(name) for name in covariates}
    kept = [index for index, name in enumerate(data.feature_names) if column_key(name) not in taken]
    if len(kept) == len(data.feature_names):
        return data
    if not kept:
        raise InputError("--covariates names every feature of the table. Leave out the flag to use them all.")
    names = tuple(data.feature_names[index] for index in kept)
    return dataclasses.replace(data, features=data.features[:, kept], feature_names=names)


def _feature_readers(settings: Settings, data: Dataset) -> dict[str, CaseFeatures]:
    if data.feature_names:
        return {"ready-made features": CaseFeatures(None, settings.covariates)}
    # Imported late, because a table of features needs no JAX.
    from ortho_jax.backbones.export import backbone_labels
    from ortho_jax.transfer.features import DEFAULT_BACKBONE, extractor_for

    sources, recipe = settings.backbones or (DEFAULT_BACKBONE,), RECIPES[settings.recipe]
    return {
        label: CaseFeatures(extractor_for(recipe, source, settings.image_size, settings.module), settings.covariates)
        for label, source in zip(backbone_labels(sources), sources, strict=True)
    }


def _unseen(readers: dict[str, CaseFeatures], data: Dataset) -> np.ndarray:
    """Returns the indices of the cases on whose patients no backbone has trained."""
    if data.feature_names:
        return np.arange(len(data))
    from ortho_jax.transfer.features import unseen_by

    return unseen_by([reader.extractor for reader in readers.values() if reader.extractor], data)


def _transfer(settings: Settings, everything: Dataset) -> TransferResult:
    readers = _feature_readers(settings, everything)
    division = divide(everything, _unseen(readers, everything), settings.folds, settings.seed)
    data, folds, scored = division.developed, division.folds, division.scored
    recipe, seed = RECIPES[settings.recipe], settings.seed
    targets = targets_of(data, settings.positive, settings.sensitivity)
    for note in division.notes:
        log.info(note)

    def evaluated(features: Features) -> Evaluation:
        return cross_validate(features, targets, recipe, folds, seed, scored)

    all_features = {label: reader.fit(data).transform(data) for label, reader in readers.items()}
    log.info("Cross-validating %d cases in %d folds.", len(data), folds.max() + 1)
    evaluations = {label: evaluated(features) for label, features in all_features.items()}
    first = next(iter(readers))
    reader, features, main = readers[first], all_features[first], evaluations[first]
    inputs = {}
    if settings.covariates:
        inputs = {
            "both": main,
            "images": evaluated(features.only("image", "measurement", "table")),
            "covariates": evaluated(features.only("covariate")),
        }
    everyone = [np.ones(len(data), bool)]
    models = [fit_models(features, own, recipe, everyone, seed)[0] for own in targets.separately()]
    names = targets.findings or ("",)
    heads = tuple(Head(name, model.fit.score, model.decision) for name, model in zip(names, models, strict=True))
    classifier = Classifier.fitted(reader, features, data, heads, _record(settings, targets, main))
    refits, scored_data = Refits(features, targets, recipe, scored, seed), data.take(scored)
    return TransferResult(
        settings=settings,
        everything=everything,
        data=scored_data,
        evaluations=evaluations,
        inputs=inputs,
        shortcuts=cues.find_shortcuts(scored_data, main, main.folds),
        subgroups=by_subgroup(scored_data, main, settings.subgroups),
        sites=refits.leave_sites_out(data),
        learning_curve=refits.learning_curve(folds, main),
        examples=_examples(reader, scored_data, main),
        audit=audit(features, targets, recipe, folds, seed, scored) if settings.audit else {},
        test=_test(settings, classifier, targets, division.test) if len(division.test) else None,
        classifier=classifier,
        choices=median_choices([model.fit.choices for model in models]),
        notes=division.notes,
    )


def _examples(reader: CaseFeatures, data: Dataset, main: Evaluation) -> list[Example]:
    """Returns the cases for the report, each with a map from the model that had not seen it."""
    examples = choose_examples(data, main, np.arange(len(data)))
    models = [main.models[example.outcome][main.folds[example.row]].fit.score for example in examples]
    return with_maps(examples, reader, models, data, main)


def _record(settings: Settings, targets: Targets, main: Evaluation) -> dict[str, Any]:
    """Returns what `validate` needs to score new cases alike, and to set them beside the cross-validation."""
    return {
        "name": data_name(settings.data),
        "outcome": targets.outcome,
        "positive": targets.positive,
        "focus": targets.focus,
        "metrics": main.overall.values,
    }


def _test(settings: Settings, classifier: Classifier, developed: Targets, test: Dataset) -> Validation:
    targets = dataclasses.replace(targets_of(test), positive=developed.positive, focus=developed.focus)
    decisions, applied = [head.decision for head in classifier.heads], classifier.apply(test)
    name, nobody = data_name(settings.data), np.zeros(len(test), bool)
    return assess_scores(name, test, targets, decisions, applied.scores, nobody, settings.subgroups, settings.seed)


def _results(result: TransferResult) -> dict[str, Any]:
    main, test = result.main, result.test.assessment if result.test else None
    metrics, intervals = main.metrics, main.intervals
    if test:
        metrics |= {f"test_{name}": value for name, value in test.metrics.items()}
        intervals |= {f"test_{name}": bounds for name, bounds in test.intervals.items()}
    if main.focus_name:
        metrics["threshold"] = result.thresholds[main.focus_name]
    return {
        "name": result.name,
        "metrics": metrics,
        "intervals": intervals,
        **results_file.about_cases(result.data, main),
        "num_test_images": len(test) if test else 0,
        "test_class_counts": test.class_counts() if test else {},
        "num_folds": len(main.choices),
        "instability": max(cases.instability or 0 for cases in main.outcomes),
        "thresholds": result.thresholds,
        "choices": {"final": result.choices, "folds": main.choices},
        "backbones": results_file.about_rivals(result.evaluations),
        "inputs": results_file.about_rivals(result.inputs),
        **results_file.about_checks(result.shortcuts, result.subgroups),
        "sites": results_file.about_parts(result.sites),
        "learning_curve": result.learning_curve,
        "audit": result.audit,
        "notes": [*result.data.notes, *result.notes],
    }
