"""The training loop: resumes, trains, picks the best model, tests it and exports it."""

import contextlib
import logging
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import log_softmax
from tqdm.auto import tqdm

from ortho_jax import storage
from ortho_jax.backbones.export import EXPORT_NAME
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError
from ortho_jax.progress import progress_bar
from ortho_jax.training import feeding, history, optimizers, resuming, step
from ortho_jax.training.checkpoints import Checkpoints
from ortho_jax.training.config import read_options, resolve
from ortho_jax.training.devices import is_lead_host, to_host, wait_for_all_hosts
from ortho_jax.training.overrides import storable
from ortho_jax.training.results import FinishedRun, Report, exported, write_results
from ortho_jax.training.trainer import Trainer
from ortho_jax.workdir import Workdir, open_workdir

log = logging.getLogger(__name__)

_OUTPUTS = ("config.json", "checkpoints", "metrics.jsonl", EXPORT_NAME, "test_predictions.safetensors", "results.json")
_REPORT_OUTPUTS = ("predictions.csv", "report.html")
_STEPS_BETWEEN_CHECKS = 32


def train(
    config: ConfigDict, workdir: storage.PathLike, data: Dataset | None = None, report: Report | None = None
) -> dict[str, float]:
    """Trains to the end, from the workdir's last checkpoint if it has one.

    Args:
      config: see `default_config`.
      workdir: receives the config, logs, checkpoints, export and results.
      data: the config's data, if it has been read already.
      report: such as `reports.training.write_report`, to score the test cases as a transfer does.

    Returns:
      The `metrics` of results.json.
    """
    config, folder = resolve(config), Path(workdir).expanduser().resolve()
    outputs = _OUTPUTS + _REPORT_OUTPUTS if report else _OUTPUTS
    # Of several hosts, only the first writes.
    holding = open_workdir(folder, "train", outputs, overwrite=True) if is_lead_host() else contextlib.nullcontext()
    with holding as held:
        stored = resuming.stored_run(folder)
        config = resuming.with_penalty_settled(config, stored)
        if stored:
            resuming.check_config(config, stored, folder)
        if data is None:
            read = resuming.reader_for(stored)
            data = read(config.data.source, read_options(config.data))
        data_record = resuming.data_record(data, stored, folder)
        trainer = Trainer(config, data, feeding.partition(data, config.data))
        wait_for_all_hosts("checked")
        if held:
            held.reserve(*_OUTPUTS)
            storage.write_json(folder / "config.json", {"config": storable(config), **data_record})
        wait_for_all_hosts("reserved")
        with contextlib.closing(Checkpoints(folder / "checkpoints")) as checkpoints:
            best, records = _fit(trainer, config, held, checkpoints, resumed=stored is not None)
        logits = trainer.logits(trainer.devices.replicate(best), trainer.partition.test)
        metrics = _final_metrics(records, logits, data.labels[trainer.partition.test])
        if held:
            backbone = exported(trainer.blueprint, best, data, trainer.partition)
            run = FinishedRun(backbone, config.data.source, data, trainer.partition, logits)
            write_results(held, run, metrics, report)
        wait_for_all_hosts("finished")
    return metrics


def _fit(
    trainer: Trainer, config: ConfigDict, workdir: Workdir | None, checkpoints: Checkpoints, resumed: bool
) -> tuple[step.Variables, list[history.Record]]:
    """Trains the remaining epochs, and returns the best variables and a record of each epoch."""
    if resumed:
        structure = trainer.state_structure()
        arrays, progress = checkpoints.restore({"state": structure, "best": structure.variables})
        state, best, records = arrays.pop("state"), arrays.pop("best"), progress["history"]
        log.info("Resuming after epoch %d.", len(records))
    else:
        state, best, records = trainer.initial_state(), {}, []  # The first epoch gives the first best.
    state = trainer.devices.replicate(state)
    last_decay = optimizers.last_decay(config.optimizer, trainer.num_epochs)

    def finished() -> bool:
        return history.is_finished(records, trainer.num_epochs, config.patience, last_decay)

    steps = trainer.steps_per_epoch
    logs = history.Logs(workdir, records) if workdir else None
    shown = is_lead_host() and not finished()
    with progress_bar("training", trainer.num_epochs * steps, "step", len(records) * steps, shown) as bar:
        while not finished():
            epoch = len(records) + 1
            bar.set_description(f"epoch {epoch}/{trainer.num_epochs}", refresh=False)
            batches = feeding.training_batches(trainer.partition.train, trainer.batch_size, config.seed, epoch)
            state = _train_epoch(trainer, state, batches, bar)
            records.append(_summarize(trainer, state, epoch))
            state = state._replace(sums=trainer.devices.replicate(step.empty_sums()))
            checkpoint_is_due = epoch % config.checkpoint_every == 0 or finished()
            snapshot = to_host(state) if checkpoint_is_due else None
            if history.best_epoch(records) == epoch:
                best = snapshot.variables if snapshot else to_host(state.variables)
            if checkpoint_is_due:
                checkpoints.save(epoch, {"state": snapshot, "best": best}, {"history": list(records)})
            del snapshot
            if logs:
                logs.add(records[-1])
            names = ("loss", "excess_penalty", "validation_accuracy")
            bar.set_postfix({name: f"{records[-1][name]:.3g}" for name in names if name in records[-1]}, refresh=False)
    return best, records


def _train_epoch(trainer: Trainer, state: step.State, batches: np.ndarray, bar: tqdm) -> step.State:
    for index, batch in enumerate(trainer.feed(batches)):
        state = trainer.train_step(state, batch)
        if index % _STEPS_BETWEEN_CHECKS == 0 and not np.isfinite(list(to_host(state.sums).values())).all():
            break
        bar.update()
    return state


def _summarize(trainer: Trainer, state: step.State, epoch: int) -> history.Record:
    """Returns the epoch's record, unless the model has diverged."""
    sums = {name: float(total) for name, total in to_host(state.sums).items()}
    steps = trainer.steps_per_epoch
    end = epoch * steps
    record = {"epoch": epoch, "step": end, "learning_rate": float(trainer.schedule(end - 1))}
    record |= {"loss": sums["loss"] / steps, "accuracy": sums["accuracy"] / steps}
    if trainer.penalty:
        evaluations = end // trainer.penalty.every - (end - steps) // trainer.penalty.every
        if evaluations:
            penalty = sums["penalty"] / evaluations
            record |= {"penalty": penalty, "excess_penalty": penalty - trainer.penalty.minimum}
    validation = trainer.partition.validation
    if len(validation):
        record |= _scores("validation", trainer.logits(state.variables, validation), trainer.labels[validation])
    # The last update shows in no loss yet, so the weights are checked too.
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((record, state.variables))):
        kept = "The last good checkpoint is kept" if epoch > 1 else "Nothing was saved"
        raise InputError(f"The loss became non-finite in epoch {epoch}. {kept}. Try a lower learning rate.")
    return record


def _scores(split: str, logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    with np.errstate(invalid="ignore"):  # Reported by the caller.
        losses = -log_softmax(logits.astype(np.float64), axis=1)[np.arange(len(labels)), labels]
    return {f"{split}_loss": float(losses.mean()), f"{split}_accuracy": float(np.mean(logits.argmax(1) == labels))}


def _final_metrics(records: list[history.Record], logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns the test scores, with the validation scores and the penalty of the best epoch."""
    chosen = records[history.best_epoch(records) - 1]
    metrics = _scores("test", logits, labels) | {"best_epoch": chosen["epoch"], "epochs": len(records)}
    return metrics | {
        name: value for name, value in chosen.items() if name.startswith("validation") or "penalty" in name
    }
