"""Runs a study's grid: skips what is finished, resumes what is not, and outlives a failed job."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.backbones.backbone import Backbone
from ortho_jax.backbones.export import load_backbone, source_identity
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, listing
from ortho_jax.reports.study import SIMILARITY, TRAINED, Measurement, write_report
from ortho_jax.studies import jobs
from ortho_jax.studies.config import FROZEN, Arm, check
from ortho_jax.training.checkpoints import saved_epochs
from ortho_jax.training.config import differences, override, read_options
from ortho_jax.transfer.texture import TEXTURES

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`not_run` and `failures` map a job or an input to the reason."""

    measurements: list[Measurement]
    not_run: dict[str, str]
    failures: dict[str, str]
    summary: str


def run_study(config: ConfigDict, workdir: storage.PathLike) -> Outcome:
    """Runs every job that `workdir` does not hold yet, then writes the report."""
    check(config)
    workdir = Path(workdir).expanduser().resolve()
    with storage.fresh_results(workdir, overwrite=True, mark="failures"):
        grid = _Grid(config, workdir)
        # Seed by seed, so that a study that is cut short has compared every arm.
        for position, seed in enumerate(config.seeds):
            for arm in config.arms:
                if position < (arm.num_seeds or len(config.seeds)):
                    grid.run_arm(arm, seed)
        if not grid.measurements:
            reasons = listing(f"{what}: {why}" for what, why in (grid.failures | grid.not_run).items())
            raise InputError(f"No job could run. {reasons}")
        absent = grid.not_run | {job: f"failed: {why}" for job, why in grid.failures.items()}
        summary = write_report(
            workdir,
            config.title,
            config.description,
            grid.measurements,
            config.claims,
            dict(config.published),
            config.similarity_layers,
            absent,
        )
        metrics = {
            f"{m.arm}|{m.data}|{m.method}|{k}|{m.seed}": v for m in grid.measurements for k, v in m.metrics.items()
        }
        resolved = config.to_dict() | {key: list(map(dataclasses.asdict, config[key])) for key in ("arms", "claims")}
        storage.write_json(workdir / "config.json", {"config": resolved})
        storage.write_json(
            workdir / "results.json", {"metrics": metrics, "not_run": grid.not_run, "failures": grid.failures}
        )
    return Outcome(grid.measurements, grid.not_run, grid.failures, summary)


def _run_folder(seed_folder: Path, key: str, fold: int) -> Path:
    """Named in full, because reports label a backbone by its folder's name alone."""
    return seed_folder / key / TRAINED / f"{seed_folder.parent.name}_{seed_folder.name}_fold{fold}"


class _Grid:
    def __init__(self, config: ConfigDict, workdir: Path) -> None:
        self.config, self.workdir = config, workdir
        self.measurements: list[Measurement] = []
        self.not_run: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        self.data = functools.cache(self._read)

    def _read(self, key: str, options: ReadOptions) -> Dataset | None:
        source = self.config.data[key]
        if not source.startswith(("tfds:", "digits:")):
            source = source and str(Path(self.config.data_dir, Path(source).expanduser()).expanduser())
            if not (source and Path(source).exists()):
                self.not_run[f"data {key}"] = f"not found; set --config.data_dir=DIR or --config.data.{key}=PATH"
                return None
        try:
            return read(source, options)
        except (InputError, OSError) as error:
            log.warning("The data %s cannot be read: %s", key, error)
            self.failures[f"data {key}"] = str(error).partition("\n")[0]
            return None

    def _seed_folder(self, arm: Arm, seed: int) -> Path:
        return self.workdir / arm.slug / f"seed{seed}"

    def run_arm(self, arm: Arm, seed: int) -> None:
        config, folder = self.config, self._seed_folder(arm, seed)
        own, options = arm.training(config.train, seed), read_options(config.train.data)
        trained = [self._train(arm, own, key, folder) for key in arm.train_on]
        num_folds = own.data.num_folds if arm.features == FROZEN else config.transfer_folds
        origin: Mapping[str, Any] | None
        load: Callable[[], Any]
        if trained:
            run = _run_folder(folder, arm.train_on[0], own.data.fold)
            origin, load = trained[0], functools.partial(load_backbone, run, own.model.name)
        elif arm.features in TEXTURES:
            origin, load = {"features": arm.features}, lambda: arm.features
        else:
            if arm.features == FROZEN:
                field, source, module, size = FROZEN, own.model.weights, own.model.name, own.data.image_size
            else:
                field, source = f"weights.{arm.features}", config.weights[arm.features]
                module, size = "", config.transfer_size
            origin = {"features": source_identity(source), "size": size}
            load = functools.partial(_given_weights, field, source, module, size)
        if origin is None:
            return
        loaded: Callable[[], Any] = functools.cache(load)
        trained_on = [config.data[key] for key in arm.train_on]
        for key in [key for key in config.targets if config.data[key] not in trained_on]:
            for recipe in arm.recipes or config.recipes:
                job = functools.partial(jobs.transfer, recipe=recipe, num_folds=num_folds, seed=seed)
                inputs = {"origin": origin, "transfer_folds": num_folds}
                self._job(arm, seed, key, options, recipe, inputs, lambda data, job=job: job(loaded(), data))
        groups = config.similarity_groups.to_dict()
        for key in config.similarity_on if trained else ():
            inputs = {"origin": origin, "similarity_groups": groups}
            self._job(arm, seed, key, options, SIMILARITY, inputs, lambda data: jobs.similarity(loaded(), data, groups))

    def _train(self, arm: Arm, own: ConfigDict, key: str, folder: Path) -> Mapping[str, Any] | None:
        config = override(own, {"data.source": key})

        def job(data: Dataset) -> jobs.Result:
            if config.model.weights:  # Absent ones make the job not run, where training would make it fail.
                _given_weights(FROZEN, config.model.weights, config.model.name, 0)
            every = self.config.all_folds and "test" not in data.splits
            folds = range(config.data.num_folds) if every else [config.data.fold]
            return jobs.training(config, data, {fold: _run_folder(folder, key, fold) for fold in folds})

        # Data and weights count by their content, wherever they lie.
        decisive = override(config, {"model.weights": source_identity(config.model.weights), "checkpoint_every": 1})
        inputs = {"train": decisive.to_dict(), "all_folds": self.config.all_folds}
        return self._job(arm, config.seed, key, read_options(config.data), TRAINED, inputs, job)

    def _job(
        self,
        arm: Arm,
        seed: int,
        key: str,
        options: ReadOptions,
        method: str,
        inputs: Mapping[str, Any],
        job: Callable[..., jobs.Result],
    ) -> Mapping[str, Any] | None:
        """Runs a job unless it is stored. Returns all that decided its result, or None if it has none."""
        name = f"{arm.name}, seed {seed}, {key}, {method}"
        folder = self._seed_folder(arm, seed) / key / method
        if (data := self.data(key, options)) is None:
            return None
        inputs = {**inputs, "data": data.fingerprint()}
        begun = any(folder.rglob("results.json")) or any(map(saved_epochs, folder.glob("*/checkpoints")))
        if not (begun and (folder / "inputs.json").exists()):
            storage.write_json(folder / "inputs.json", inputs)
        if changed := differences(storage.read_json(folder / "inputs.json"), inputs):
            details = listing(f"{field} was {old!r}, now {new!r}" for field, (old, new) in changed.items())
            raise InputError(
                f"{name} began with a different config: {details}. "
                f"To redo this arm, delete {self.workdir / arm.slug}; or use another workdir."
            )
        if not (folder / "results.json").exists():
            log.info("Running %s.", name)
            try:
                storage.write_json(folder / "results.json", job(data))
            except jobs.NotRun as reason:
                self.not_run[reason.what or name] = reason.why
                return None
            except Exception as error:
                self.failures[name] = str(error).partition("\n")[0] or type(error).__name__
                log.warning(
                    "%s failed: %s", name, self.failures[name], exc_info=not isinstance(error, InputError | OSError)
                )
                return None
        self.measurements.append(Measurement(arm.name, seed, key, method, **storage.read_json(folder / "results.json")))
        return inputs


def _given_weights(field: str, source: str, module: str, size: int) -> Backbone:
    if not source:
        raise jobs.NotRun(f"not set; give them with --config.{field}=NAME", field)
    try:
        return load_backbone(source, module).at_size(size)
    except InputError as error:
        raise jobs.NotRun(str(error), field) from error
