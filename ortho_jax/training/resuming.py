"""Decides whether a config may continue the run that a workdir holds."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.backbones.export import EXPORT_NAME, is_published
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read, read_as_released
from ortho_jax.errors import InputError
from ortho_jax.training.checkpoints import saved_epochs
from ortho_jax.training.config import completed
from ortho_jax.training.optimizers import follows_length
from ortho_jax.training.overrides import differences, override

# These do not affect the epochs that are already done. The data itself is compared by its fingerprint.
_MAY_CHANGE = ("checkpoint_every", "patience", "data.source", "data.image_root")
_LENGTH = ("num_epochs", "max_steps")
# The entry in which a run, or a study's job, records how it read its data. Those of version 0.1 lack it.
READER_VERSION = "reader_version"

Reader = Callable[[str, ReadOptions], Dataset]


def stored_run(workdir: Path) -> dict[str, Any] | None:
    """Returns the config.json of the run to continue, or None if the workdir holds no checkpoint."""
    if saved_epochs(workdir / "checkpoints"):
        return storage.read_json(workdir / "config.json")
    if (workdir / "results.json").exists() or (workdir / EXPORT_NAME).exists():
        raise InputError(f"{workdir} holds finished results but no checkpoint to go on from. Use another workdir.")
    return None


def with_penalty_settled(config: ConfigDict, stored: dict[str, Any] | None) -> ConfigDict:
    """Returns the config with `penalty.scale_free` decided. A run that has begun keeps the penalty that it had."""
    if config.penalty.scale_free is not None:
        return config
    if stored:
        scale_free = bool(stored["config"]["penalty"].get("scale_free"))
    else:
        scale_free = is_published(config.model.weights)
    return override(config, {"penalty.scale_free": scale_free})


def check_config(config: ConfigDict, stored: dict[str, Any], workdir: Path) -> None:
    """Refuses a config that would have trained the stored epochs differently, and says how to go on."""
    before = completed(stored["config"])
    before["penalty.scale_free"] = bool(before["penalty.scale_free"])
    changed = {name: pair for name, pair in differences(before, config.to_dict()).items() if name not in _MAY_CHANGE}
    if not follows_length(config.optimizer) and config.num_epochs >= saved_epochs(workdir / "checkpoints")[-1]:
        changed = {name: pair for name, pair in changed.items() if name not in _LENGTH}
    if changed:
        details = "; ".join(f"{name} was {old!r}, now {new!r}" for name, (old, new) in changed.items())
        flags = shlex.join(f"--config.{name}={_as_flag(old)}" for name, (old, _) in changed.items())
        raise InputError(
            f"{workdir} holds a run with a different config: {details}. Use another workdir, or go on with {flags}"
        )


def reader_for(stored: Mapping[str, Any] | None) -> Reader:
    """Returns the function that reads a run's data. One of version 0.1 keeps the pixels and the split that it had."""
    return read_as_released if stored and stored.get(READER_VERSION, 1) == 1 else read


def data_record(data: Dataset, stored: dict[str, Any] | None, workdir: Path) -> dict[str, Any]:
    """Returns the entries of config.json that identify the data, and refuses data that is not the stored run's."""
    if stored is None:
        return {"data_fingerprint": data.fingerprint(), READER_VERSION: data.preparation.version}
    if stored["data_fingerprint"] != data.fingerprint():
        source = stored["config"]["data"]["source"]
        raise InputError(f"{workdir} was trained on other data: data.source was {source!r}, with other content.")
    return {name: value for name, value in stored.items() if name != "config"}


def _as_flag(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
