"""One record per epoch: which was best, when to stop, and the logs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortho_jax import storage

Record = dict[str, float]

_LINES = "metrics.jsonl"


def best_epoch(history: Sequence[Record]) -> int:
    """By validation cross-entropy alone, so that runs with and without the penalty are picked alike."""
    if "validation_loss" not in history[-1]:
        return len(history)
    return int(min(history, key=lambda record: record["validation_loss"])["epoch"])


def is_finished(history: Sequence[Record], num_epochs: int, patience: int, last_decay: int) -> bool:
    """Patience starts to run only at the last decay, which often brings the best model."""
    if len(history) >= num_epochs:
        return True
    return bool(history and patience) and len(history) - max(best_epoch(history), last_decay) >= patience


def read_history(workdir: storage.PathLike) -> list[Record]:
    return [json.loads(line) for line in Path(workdir, _LINES).read_text().splitlines()]


class Logs:
    """Writes metrics.jsonl and TensorBoard events. A resumed run leaves no epoch in them twice."""

    def __init__(self, workdir: Path, history: Sequence[Record]) -> None:
        self._lines, self._folder = workdir / _LINES, workdir / "tensorboard"
        self._folder.mkdir(exist_ok=True)
        for stale in self._folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._events: Any = None
        storage.write_atomically(self._lines, "")
        for record in history:
            self.add(record)

    def add(self, record: Record) -> None:
        # Imported late: where PyTorch is installed tensorboardX loads it, which would delay the first step.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        # Not the SummaryWriter, whose background thread would hide a full disk.
        self._events = self._events or EventsWriter(str(self._folder / "events"))
        with self._lines.open("a") as file:
            file.write(json.dumps(record) + "\n")
        for name in [name for name in record if name not in ("epoch", "step")]:
            self._events.write_event(Event(step=int(record["epoch"]), summary=scalar(name, record[name])))
        self._events.flush()

    def close(self) -> None:
        if self._events:
            self._events.close()
