"""Orbax checkpoints, saved in the background and verified when they are read."""

import contextlib
import errno
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from ortho_jax import storage
from ortho_jax.errors import InputError
from ortho_jax.training.devices import is_lead_host

log = logging.getLogger(__name__)


def saved_epochs(directory: Path) -> list[int]:
    """Returns the epochs that have a checkpoint, in order. Orbax gives one its number only once it is whole."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdigit())


class Checkpoints:
    """Keeps the last two. They hold NumPy arrays, so they open on any number of devices."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._manager = ocp.CheckpointManager(
            self._directory,
            options=ocp.CheckpointManagerOptions(
                preservation_policy=ocp.checkpoint_managers.LatestN(2), cleanup_tmp_directories=True
            ),
            # Weights barely compress, and trying takes the cores from training.
            item_handlers={
                "arrays": ocp.PyTreeCheckpointHandler(use_compression=False),
                "progress": ocp.JsonCheckpointHandler(),
            },
        )

    def save(self, epoch: int, arrays: Any, progress: dict[str, Any]) -> None:
        """Starts to save a tree of NumPy arrays, with `progress` as JSON beside it."""
        named = _named(arrays)
        record = {"format_version": storage.FORMAT_VERSION, "checksum": storage.checksum(named.values()), **progress}
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(named), progress=ocp.args.JsonSave(record))
        with self._reporting_failure():
            self._manager.save(epoch, args=items, force=True)

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]]:
        """Returns the newest sound checkpoint in the structure of `like`, with its progress."""
        damaged = []
        for epoch in reversed(saved_epochs(self._directory)):
            found = self._read(epoch, like)
            if found is None:
                damaged.append(self._directory / str(epoch))
                continue
            for path in damaged if is_lead_host() else []:
                aside = path.rename(self._directory.parent / f"damaged-checkpoint-{path.name}-{uuid.uuid4().hex[:6]}")
                log.warning("Checkpoint %s is damaged and was moved to %s; resuming from %d.", path.name, aside, epoch)
            self._manager.reload()
            return found
        raise InputError(f"Every checkpoint in {self._directory} is damaged. Move it away to start again.")

    def _read(self, epoch: int, like: Any) -> tuple[Any, dict[str, Any]] | None:
        names = list(_named(like))
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeRestore(restore_args=as_numpy), progress=ocp.args.JsonRestore()
        )
        try:
            stored = self._manager.restore(epoch, args=items)
            leaves = [stored["arrays"][name] for name in names]
        except Exception:  # Orbax and TensorStore raise many types on broken files.
            return None
        progress = storage.check_version(stored["progress"], self._directory / str(epoch))
        if progress.pop("checksum") != storage.checksum(leaves):
            return None
        return jax.tree.unflatten(jax.tree.structure(like), leaves), progress

    def close(self) -> None:
        """Waits for the last save."""
        with self._reporting_failure():
            self._manager.close()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:  # TensorStore reports a full disk as a ValueError.
            full = "No space left" in str(error) or shutil.disk_usage(self._directory).free < 2**20
            cause = os.strerror(errno.ENOSPC) if full else str(error).partition("\n")[0][:200]
            raise OSError(
                f"Cannot save a checkpoint in {self._directory}: {cause}. Earlier ones are intact."
            ) from error


def _named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }
