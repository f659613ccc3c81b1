"""The jobs of one arm and seed: skips what is finished, resumes what is not, and outlives a failed job."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.backbones.export import load_backbone, source_identity
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError, listing
from ortho_jax.reports.study import SIMILARITY, TRAINED, Measurement
from ortho_jax.studies import jobs
from ortho_jax.studies.config import FROZEN, Arm
from ortho_jax.studies.inputs import NotRun, StudyData, given_weights
from ortho_jax.training.checkpoints import saved_epochs
from ortho_jax.training.config import completed, read_options
from ortho_jax.training.overrides import differences, override, storable
from ortho_jax.training.resuming import READER_VERSION, reader_for
from ortho_jax.transfer.features.texture import TEXTURES

log = logging.getLogger(__name__)

# All that decides a job's result. It is stored beside the result, so that a stale one is noticed.
Inputs = Mapping[str, Any]


@dataclasses.dataclass
class Findings:
    """What some jobs gave. `not_run` and `failures` map a job or an input to the reason."""

    measurements: list[Measurement] = dataclasses.field(default_factory=list)
    not_run: dict[str, str] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, other: Findings) -> None:
        """Takes in the findings of further jobs."""
        self.measurements += other.measurements
        self.not_run |= other.not_run
        self.failures |= other.failures

    def record_failure(self, name: str, error: Exception) -> None:
        """Notes why a job or an input gave no result. Only an unexpected error is logged with its traceback."""
        if isinstance(error, NotRun):
            self.not_run[error.what or name] = error.why
            return
        self.failures[name] = str(error).partition("\n")[0] or type(error).__name__
        log.warning("%s failed: %s", name, self.failures[name], exc_info=not isinstance(error, InputError | OSError))


class ArmRun:
    """One arm with one seed: its trainings, and then the transfers and similarities of its features."""

    def __init__(self, config: ConfigDict, workdir: Path, data: StudyData, arm: Arm, seed: int) -> None:
        self._study, self._data, self._arm, self._seed = config, data, arm, seed
        self._training = arm.training(config.train, seed)
        self._folder = workdir / arm.slug / f"seed{seed}"
        self._found = Findings()

    def run(self) -> Findings:
        """Runs the jobs that are not stored yet, and returns the results of all."""
        if not self._arm.train_on:
            origin, load = self._given_features()
            self._transfer(origin, functools.cache(load))
            return self._found
        trained, *_ = [self._train(key) for key in self._arm.train_on]
        if trained is not None:
            run = self._run_folder(self._arm.train_on[0], self._training.data.fold)
            load = functools.cache(functools.partial(load_backbone, run, self._training.model.name))
            self._transfer(trained, load)
            self._compare_maps(trained, load)
        return self._found

    def _run_folder(self, key: str, fold: int) -> Path:
        """Named in full, because reports label a backbone by its folder's name alone."""
        return self._folder / key / TRAINED / f"{self._arm.slug}_seed{self._seed}_fold{fold}"

    def _given_features(self) -> tuple[Inputs, Callable[[], Any]]:
        """Returns what identifies the features of an arm that does not train, and a function that loads them."""
        features, own = self._arm.features, self._training
        if features in TEXTURES:
            return {"features": features}, lambda: features
        if features == FROZEN:
            field, source, module, size = FROZEN, own.model.weights, own.model.name, own.data.image_size
        else:
            field, source, module, size = (
                f"weights.{features}",
                self._study.weights[features],
                "",
                self._study.transfer_size,
            )
        origin = {"features": source_identity(source), "size": size}
        return origin, functools.partial(given_weights, field, source, module, size)

    def _train(self, key: str) -> Inputs | None:
        config = override(self._training, {"data.source": key})

        def job(data: Dataset) -> jobs.Result:
            if config.model.weights:  # Absent ones make the job not run, where training would make it fail.
                given_weights(FROZEN, config.model.weights, config.model.name, 0)
            on_every_fold = self._study.all_folds and "test" not in data.splits
            folds = range(config.data.num_folds) if on_every_fold else [config.data.fold]
            return jobs.training(config, data, {fold: self._run_folder(key, fold) for fold in folds})

        # Data and weights count by their content, wherever they lie.
        decisive = override(config, {"model.weights": source_identity(config.model.weights), "checkpoint_every": 1})
        inputs = {"train": storable(decisive), "all_folds": self._study.all_folds}
        return self._job(key, read_options(config.data), TRAINED, inputs, job)

    def _transfer(self, origin: Inputs, load: Callable[[], Any]) -> None:
        study, arm = self._study, self._arm
        num_folds = self._training.data.num_folds if arm.features == FROZEN else study.transfer_folds
        inputs = {"origin": origin, "transfer_folds": num_folds}
        trained_on = [study.data[key] for key in arm.train_on if study.data[key]]

        def job(recipe: str, data: Dataset) -> jobs.Result:
            return jobs.transfer(load(), data, recipe, num_folds, self._seed)

        for key in [key for key in study.targets if study.data[key] not in trained_on]:
            for recipe in arm.recipes or study.recipes:
                self._job(key, read_options(study.train.data), recipe, inputs, functools.partial(job, recipe))

    def _compare_maps(self, origin: Inputs, load: Callable[[], Any]) -> None:
        groups, options = self._study.similarity_groups.to_dict(), read_options(self._study.train.data)
        inputs = {"origin": origin, "similarity_groups": groups}
        for key in self._study.similarity_on:
            self._job(key, options, SIMILARITY, inputs, lambda data: jobs.similarity(load(), data, groups))

    def _job(
        self, key: str, options: ReadOptions, method: str, inputs: Inputs, job: Callable[[Dataset], jobs.Result]
    ) -> Inputs | None:
        """Runs a job on the data `key` unless it is stored. Returns all its inputs, or None if it has no result."""
        name = f"{self._arm.name}, seed {self._seed}, {key}, {method}"
        folder = self._folder / key / method
        result_file = folder / "results.json"
        stored = _inputs_if_begun(folder)
        try:
            data = self._data.get(key, options, reader_for(stored))
        except (NotRun, InputError, OSError) as error:
            if stored is None or not result_file.exists():
                self._found.record_failure(f"data {key}", error)
                return None
            fingerprint = stored["data"]  # A finished job stays in the report when its data is no longer at hand.
        else:
            fingerprint = data.fingerprint()
        inputs = {**inputs, "data": fingerprint}
        if stored is None:
            storage.write_json(folder / "inputs.json", {**inputs, READER_VERSION: data.preparation.version})
        else:
            self._check_inputs(name, stored, inputs)
        if not result_file.exists():
            log.info("Running %s.", name)
            try:
                storage.write_json(result_file, job(data))
            except Exception as error:
                self._found.record_failure(name, error)
                return None
        result = storage.read_json(result_file)
        self._found.measurements.append(Measurement(self._arm.name, self._seed, key, method, **result))
        return inputs

    def _check_inputs(self, name: str, stored: Inputs, inputs: Inputs) -> None:
        """Refuses inputs other than those with which a job began."""
        changed = differences(_with_newer_fields(stored), inputs)
        changed.pop(READER_VERSION, None)
        if changed:
            details = listing(f"{field} was {old!r}, now {new!r}" for field, (old, new) in changed.items())
            raise InputError(
                f"{name} began with a different config: {details}. "
                f"To redo this arm, delete {self._folder.parent}; or use another workdir."
            )


def _inputs_if_begun(folder: Path) -> Inputs | None:
    """Returns the stored inputs of a job that has a result or a checkpoint."""
    if not (folder / "inputs.json").exists():
        return None
    stored = storage.read_json(folder / "inputs.json")  # This refuses a file of the user's.
    begun = any(folder.rglob("results.json")) or any(map(saved_epochs, folder.glob("*/checkpoints")))
    return stored if begun else None


def _with_newer_fields(inputs: Inputs) -> Inputs:
    """Fills in the training fields that did not exist when `inputs` were stored."""
    if "origin" in inputs:
        return {**inputs, "origin": _with_newer_fields(inputs["origin"])}
    return {**inputs, "train": completed(inputs["train"])} if "train" in inputs else inputs
