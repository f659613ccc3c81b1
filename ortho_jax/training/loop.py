"""The training loop: resumes, trains, picks the best model, tests it and exports it."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import log_softmax, softmax
from tqdm.auto import tqdm

from ortho_jax import storage
from ortho_jax.backbones.export import EXPORT_NAME, save_backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError
from ortho_jax.progress import progress_bar
from ortho_jax.training import feeding, history, step
from ortho_jax.training.checkpoints import Checkpoints, saved_epochs
from ortho_jax.training.config import differences, read_options, resolve
from ortho_jax.training.devices import is_lead_host, to_host, wait_for_all_hosts
from ortho_jax.training.trainer import Trainer, build, empty_sums

log = logging.getLogger(__name__)

# These do not affect the epochs that are already done.
_MAY_CHANGE = ("num_epochs", "checkpoint_every", "patience", "data.source", "data.image_root")
_STEPS_BETWEEN_CHECKS = 32


def train(config: ConfigDict, workdir: storage.PathLike, data: Dataset | None = None) -> dict[str, float]:
    """Trains to the end, from the workdir's last checkpoint if it has one.

    Args:
      config: see `default_config`.
      workdir: receives the config, logs, checkpoints, export and results.
      data: the config's data, if it has been read already.

    Returns:
      The `metrics` of results.json.
    """
    config, workdir = resolve(config), Path(workdir).expanduser().resolve()
    with storage.claim(workdir) if is_lead_host() else contextlib.nullcontext():
        stored = _check_workdir(config, workdir)
        data = read(config.data.source, read_options(config.data)) if data is None else data
        identity = {"config": config.to_dict(), "data_fingerprint": data.fingerprint()}
        if stored and stored["data_fingerprint"] != identity["data_fingerprint"]:
            source = stored["config"]["data"]["source"]
            raise InputError(f"{workdir} was trained on other data: data.source was {source!r}, with other content.")
        trainer = build(config, data)
        wait_for_all_hosts("checked")
        if is_lead_host():
            storage.write_json(workdir / "config.json", identity)
        with contextlib.closing(Checkpoints(workdir / "checkpoints")) as checkpoints:
            best, records = _fit(trainer, config, workdir, checkpoints)
        return _finish(trainer, data, workdir, best, records)


def _check_workdir(config: ConfigDict, workdir: Path) -> dict[str, Any] | None:
    """What the workdir was started with, if it holds work that this config can continue."""
    epochs = saved_epochs(workdir / "checkpoints")
    if not epochs:
        if (workdir / "results.json").exists() or (workdir / EXPORT_NAME).exists():
            raise InputError(f"{workdir} holds finished results but no checkpoint to go on from. Use another workdir.")
        return None
    stored = storage.read_json(workdir / "config.json")
    changed = {k: v for k, v in differences(stored["config"], config.to_dict()).items() if k not in _MAY_CHANGE}
    if config.num_epochs < epochs[-1]:
        changed["num_epochs"] = (stored["config"]["num_epochs"], config.num_epochs)
    if changed:
        details = "; ".join(f"{name} was {before!r}, now {after!r}" for name, (before, after) in changed.items())
        raise InputError(f"{workdir} holds a run with a different config: {details}. Use another workdir.")
    return stored


def _fit(
    trainer: Trainer, config: ConfigDict, workdir: Path, checkpoints: Checkpoints
) -> tuple[step.Variables, list[history.Record]]:
    """The best variables, and a record of each epoch."""
    state = trainer.initial_state()
    best, records = state.variables, []
    if restored := checkpoints.restore({"state": state, "best": best}):
        state, best, records = restored[0]["state"], restored[0]["best"], restored[1]["history"]
        log.info("Resuming after epoch %d.", len(records))
    del restored
    state = trainer.devices.replicate(to_host(state))

    def finished() -> bool:
        last_decay = max(config.optimizer.decay_epochs, default=0)
        return history.is_finished(records, config.num_epochs, config.patience, last_decay)

    steps = len(trainer.partition.train) // trainer.batch_size
    with contextlib.ExitStack() as stack:
        logs = stack.enter_context(contextlib.closing(history.Logs(workdir, records))) if is_lead_host() else None
        shown = is_lead_host() and not finished()
        bar = stack.enter_context(
            progress_bar("training", config.num_epochs * steps, "step", len(records) * steps, shown)
        )
        while not finished():
            epoch = len(records) + 1
            bar.set_description(f"epoch {epoch}/{config.num_epochs}", refresh=False)
            batches = feeding.training_batches(trainer.partition.train, trainer.batch_size, config.seed, epoch)
            state = _train_epoch(trainer, state, batches, bar)
            records.append(_summarize(trainer, state, epoch, steps))
            state = state._replace(sums=trainer.devices.replicate(empty_sums()))
            due = epoch % config.checkpoint_every == 0 or finished()
            snapshot = to_host(state) if due else None
            if history.best_epoch(records) == epoch:
                best = snapshot.variables if snapshot else to_host(state.variables)
            if due:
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


def _summarize(trainer: Trainer, state: step.State, epoch: int, steps: int) -> history.Record:
    """The epoch's record, unless the model has diverged."""
    means = {name: float(total) / steps for name, total in to_host(state.sums).items()}
    record = {"epoch": epoch, "step": epoch * steps, "learning_rate": float(trainer.schedule(epoch * steps - 1))}
    record |= {"loss": means["loss"], "accuracy": means["accuracy"]}
    if trainer.penalty_minimum is not None:
        record |= {"penalty": means["penalty"], "excess_penalty": means["penalty"] - trainer.penalty_minimum}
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


def _finish(
    trainer: Trainer, data: Dataset, workdir: Path, best: step.Variables, records: list[history.Record]
) -> dict[str, float]:
    test = trainer.partition.test
    logits = trainer.logits(trainer.devices.replicate(best), test)
    chosen = records[history.best_epoch(records) - 1]
    metrics = _scores("test", logits, data.labels[test]) | {"best_epoch": chosen["epoch"], "epochs": len(records)}
    metrics |= {name: value for name, value in chosen.items() if name.startswith("validation") or "penalty" in name}
    if is_lead_host():
        codes = data.image_codes()[np.r_[trainer.partition.train, trainer.partition.validation]]
        seen = np.union1d(trainer.blueprint.seen_images, codes)
        save_backbone(dataclasses.replace(trainer.blueprint, variables=best, seen_images=seen), workdir / EXPORT_NAME)
        predictions = {"index": test, "label": data.labels[test], "probabilities": softmax(logits, axis=1)}
        storage.write_arrays(workdir / "test_predictions.safetensors", predictions, {"classes": data.classes})
        sizes = {name: len(indices) for name, indices in vars(trainer.partition).items()}
        storage.write_json(workdir / "results.json", {"metrics": metrics, "num_examples": sizes, "notes": data.notes})
    wait_for_all_hosts("finished")
    return metrics
