"""Runs a study's grid: skips what is finished, resumes what is not, and outlives a failed job."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, choose, listing
from ortho_jax.models.backbone import Backbone
from ortho_jax.reports.study import SIMILARITY, TRAINED, Measurement, write_report
from ortho_jax.studies import jobs
from ortho_jax.studies.config import Arm
from ortho_jax.training.config import differences, override, read_options, resolve
from ortho_jax.training.export import load_backbone
from ortho_jax.transfer.recipes import RECIPES
from ortho_jax.transfer.texture import TEXTURES

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`not_run` and `failures` map a job or an input to the reason."""

    measurements: list[Measurement]
    not_run: dict[str, str]
    failures: dict[str, str]
    summary: str


class _Unavailable(Exception):
    """Data or weights that cannot be had: what, and why."""


def run_study(config: ConfigDict, workdir: storage.PathLike) -> Outcome:
    """Runs every job that `workdir` does not hold yet, then writes the report."""
    _check(config)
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


def _check(config: ConfigDict) -> None:
    """A typo should stop the study now, not fail a job hours later."""
    if "arms" not in config:
        raise InputError("This config describes one training run. Run it with the train command.")
    if len({_slug(arm.name) for arm in config.arms}) < len(config.arms):
        raise InputError("Two arms have the same name.")
    if not all(type(seed) is int and seed >= 0 for seed in config.seeds):
        raise InputError(f"Seeds are whole numbers from 0; got {config.seeds}.")
    for arm in config.arms:
        resolve(override(config.train, {**arm.changes, "data.source": "any"}))
        for recipe in arm.recipes or config.recipes:
            choose("recipe", recipe, RECIPES)
        for key in (*arm.train_on, *config.targets, *config.similarity_on):
            choose("data key", key, config.data)
        if not arm.train_on:
            choose("features", arm.features, {**config.weights, **TEXTURES})


def _slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "_", name.lower()).strip("_.")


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

    def _read(self, key: str) -> Dataset:
        source = self.config.data[key]
        if not source.startswith(("tfds:", "digits:")):
            source = source and str(Path(self.config.data_dir, Path(source).expanduser()).expanduser())
            if not (source and Path(source).exists()):
                raise _Unavailable(f"data {key}", f"not found; set --config.data_dir=DIR or --config.data.{key}=PATH")
        return read(source, read_options(self.config.train.data))

    def _published(self, key: str) -> Backbone:
        if not self.config.weights[key]:
            raise _Unavailable(f"weights {key}", f"not set; give them with --config.weights.{key}=NAME")
        try:
            return load_backbone(self.config.weights[key]).at_size(self.config.transfer_size)
        except InputError as error:
            raise _Unavailable(f"weights {key}", str(error)) from error

    def run_arm(self, arm: Arm, seed: int) -> None:
        config, folder = self.config, self.workdir / _slug(arm.name) / f"seed{seed}"
        trained = [self._train(arm, seed, key, folder) for key in arm.train_on]
        origin: Mapping[str, Any] | None
        load: Callable[[], Any]
        if trained:
            run = _run_folder(folder, arm.train_on[0], config.train.data.fold)
            origin, load = trained[0], functools.partial(load_backbone, run, config.train.model.name)
        elif arm.features in TEXTURES:
            origin, load = {"features": arm.features}, lambda: arm.features
        else:
            origin = {"features": config.weights[arm.features], "size": config.transfer_size}
            load = functools.partial(self._published, arm.features)
        if origin is None:
            return
        loaded: Callable[[], Any] = functools.cache(load)
        trained_on = [config.data[key] for key in arm.train_on]
        # A network that has trained on a target's images cannot be tested on them.
        for key in [key for key in config.targets if config.data[key] not in trained_on]:
            for recipe in arm.recipes or config.recipes:
                job = functools.partial(jobs.transfer, recipe=recipe, num_folds=config.transfer_folds, seed=seed)
                inputs = {"origin": origin, "transfer_folds": config.transfer_folds}
                self._job(arm, seed, key, recipe, folder, inputs, lambda data, job=job: job(loaded(), data))
        for key in config.similarity_on if trained else ():
            self._job(
                arm, seed, key, SIMILARITY, folder, {"origin": origin}, lambda data: jobs.similarity(loaded(), data)
            )

    def _train(self, arm: Arm, seed: int, key: str, folder: Path) -> Mapping[str, Any] | None:
        config = resolve(override(self.config.train, {**arm.changes, "seed": seed, "data.source": key}))

        def job(data: Dataset) -> jobs.Result:
            every = self.config.all_folds and "test" not in data.splits
            folds = range(config.data.num_folds) if every else [config.data.fold]
            return jobs.training(config, data, {fold: _run_folder(folder, key, fold) for fold in folds})

        # The data counts by its content, wherever it lies.
        inputs = {"train": config.to_dict(), "all_folds": self.config.all_folds}
        return self._job(arm, seed, key, TRAINED, folder, inputs, job)

    def _job(
        self,
        arm: Arm,
        seed: int,
        key: str,
        method: str,
        folder: Path,
        inputs: Mapping[str, Any],
        job: Callable[..., jobs.Result],
    ) -> Mapping[str, Any] | None:
        """Runs a job unless it is stored. Returns all that decided its result, or None if it has none."""
        name, folder = f"{arm.name}, seed {seed}, {key}, {method}", folder / key / method
        try:
            data = self.data(key)
        except _Unavailable as missing:
            self.not_run.update([missing.args])
            return None
        inputs = {**inputs, "data": data.fingerprint()}
        if not (folder / "inputs.json").exists() or not any(folder.rglob("results.json")):
            storage.write_json(folder / "inputs.json", inputs)
        if changed := differences(storage.read_json(folder / "inputs.json"), inputs):
            details = listing(f"{field} was {old!r}, now {new!r}" for field, (old, new) in changed.items())
            raise InputError(f"{folder} holds a job with a different config: {details}. Use another workdir.")
        if not (folder / "results.json").exists():
            log.info("Running %s.", name)
            try:
                storage.write_json(folder / "results.json", job(data))
            except _Unavailable as missing:
                self.not_run.update([missing.args])
                return None
            except Exception as error:
                self.failures[name] = str(error).partition("\n")[0] or type(error).__name__
                log.warning(
                    "%s failed: %s", name, self.failures[name], exc_info=not isinstance(error, InputError | OSError)
                )
                return None
        self.measurements.append(Measurement(arm.name, seed, key, method, **storage.read_json(folder / "results.json")))
        return inputs
