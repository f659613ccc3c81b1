"""One record per epoch: which was best, when to stop, and the logs."""

import json
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from ortho_jax import storage
from ortho_jax.workdir import Workdir

Record = dict[str, float]

_LINES = "metrics.jsonl"


def best_epoch(history: Sequence[Record]) -> int:
    """Returns the epoch with the lowest validation cross-entropy, or the last if there is no validation.

    The penalty does not count, so that runs with and without it are picked alike.
    """
    if "validation_loss" not in history[-1]:
        return len(history)
    return int(min(history, key=lambda record: record["validation_loss"])["epoch"])


def is_finished(history: Sequence[Record], num_epochs: int, patience: int, last_decay: int) -> bool:
    """Whether to stop. Patience starts to run only at the last decay, which often brings the best model."""
    if len(history) >= num_epochs:
        return True
    return bool(history and patience) and len(history) - max(best_epoch(history), last_decay) >= patience


def read_history(workdir: storage.PathLike) -> list[Record]:
    """Returns the records in a run's metrics.jsonl."""
    return [json.loads(line) for line in Path(workdir, _LINES).read_text().splitlines()]


class Logs:
    """Writes metrics.jsonl and TensorBoard events. A resumed run leaves no epoch in them twice."""

    def __init__(self, workdir: Workdir, history: Sequence[Record]) -> None:
        self._lines = workdir.path / _LINES
        storage.write_atomically(self._lines, "")
        workdir.remove("tensorboard/*")
        # TensorBoard reads a folder's files in the order of their names.
        name = f"tensorboard/events.out.tfevents.{time.time_ns()}.ortho_jax"
        workdir.reserve(name)
        self._events = workdir.path / name
        storage.write_atomically(self._events, "")
        for record in history:
            self.add(record)

    def add(self, record: Record) -> None:
        """Appends one epoch to both logs."""
        # Imported late: where PyTorch is installed tensorboardX loads it, which would delay the first step.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c
        from tensorboardX.summary import scalar

        with self._lines.open("a") as file:
            file.write(json.dumps(record) + "\n")
        # Not through tensorboardX's writers, which pick their own file and hide a full disk in a thread.
        with self._events.open("ab") as file:
            for name in [name for name in record if name not in ("epoch", "step")]:
                event = Event(step=int(record["epoch"]), summary=scalar(name, record[name])).SerializeToString()
                for part in (struct.pack("<Q", len(event)), event):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))
