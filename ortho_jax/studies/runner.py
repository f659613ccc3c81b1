"""Runs a study's grid, here or on a cluster, and writes its report."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.errors import InputError, listing
from ortho_jax.reports.study import Measurement, write_report
from ortho_jax.studies.arms import ArmRun, Findings
from ortho_jax.studies.config import Arm, check
from ortho_jax.studies.inputs import StudyData
from ortho_jax.training.overrides import storable
from ortho_jax.workdir import open_workdir

log = logging.getLogger(__name__)

_OUTPUTS = ("config.json", "results.json", "results.csv", "report.html")


@dataclasses.dataclass(frozen=True)
class StudyOutcome:
    """What a study found. `not_run` and `failures` map a job or an input to the reason."""

    measurements: list[Measurement]
    not_run: dict[str, str]
    failures: dict[str, str]
    summary: str


def run_study(config: ConfigDict, workdir: storage.PathLike, executor: Executor | None = None) -> StudyOutcome:
    """Runs every job that `workdir` does not hold yet, then writes the report.

    Args:
      config: see `study_config`.
      workdir: receives each job's results, and the report.
      executor: runs the arms and seeds side by side, in processes that see the same files. It needs
        only a `submit` method, as Dask's and submitit's have. By default they run here, one by one.
    """
    check(config)
    folder = Path(workdir).expanduser().resolve()
    with open_workdir(folder, "study", _OUTPUTS, overwrite=True) as held:
        found = Findings()
        for part in _run_arms(config, folder, executor):
            found.add(part)
        if not found.measurements:
            reasons = listing(f"{what}: {why}" for what, why in (found.failures | found.not_run).items())
            raise InputError(f"No job could run. {reasons}")
        with held.staged() as stage:
            summary = _write(stage, config, found)
    return StudyOutcome(found.measurements, found.not_run, found.failures, summary)


def _run_arms(config: ConfigDict, workdir: Path, executor: Executor | None) -> Iterator[Findings]:
    # Seed by seed, so that a study that is cut short has compared every arm.
    grid = [
        (arm, seed)
        for position, seed in enumerate(config.seeds)
        for arm in config.arms
        if position < (arm.num_seeds or len(config.seeds))
    ]
    if executor is None:
        data = StudyData(config)
        yield from (ArmRun(config, workdir, data, arm, seed).run() for arm, seed in grid)
        return
    futures = [executor.submit(_run_on_worker, config, workdir, Path.cwd(), arm, seed) for arm, seed in grid]
    for (arm, seed), future in zip(grid, futures, strict=True):
        name = f"{arm.name}, seed {seed}"
        try:
            findings = future.result()
        except InputError:
            raise
        except Exception as error:  # A worker that dies must not take the other arms' results with it.
            findings = Findings()
            findings.record_failure(name, error)
        log.info("Finished %s.", name)
        yield findings


def _run_on_worker(config: ConfigDict, workdir: Path, home: Path, arm: Arm, seed: int) -> Findings:
    os.chdir(home)  # The config's relative paths start where the study was launched.
    return ArmRun(config, workdir, StudyData(config), arm, seed).run()


def _write(folder: Path, config: ConfigDict, found: Findings) -> str:
    """Writes the report, config.json and results.json, and returns the tables as text."""
    absent = found.not_run | {job: f"failed: {why}" for job, why in found.failures.items()}
    summary = write_report(
        folder,
        config.title,
        config.description,
        found.measurements,
        config.claims,
        dict(config.published),
        config.similarity_layers,
        absent,
    )
    resolved = config.to_dict() | {key: list(map(dataclasses.asdict, config[key])) for key in ("arms", "claims")}
    storage.write_json(folder / "config.json", {"config": storable(resolved)})
    metrics = {
        f"{measurement.key(metric)}|{measurement.seed}": value
        for measurement in found.measurements
        for metric, value in measurement.metrics.items()
    }
    storage.write_json(
        folder / "results.json", {"metrics": metrics, "not_run": found.not_run, "failures": found.failures}
    )
    return summary
