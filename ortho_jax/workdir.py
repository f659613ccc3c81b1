"""A command's folder of results. No command replaces or deletes a file that it did not write.

Each workdir has a ledger of the files that its command wrote. A file that is not in the ledger, or that
has changed since, belongs to the user: the command leaves it alone, and stops if it needs that name.
"""

import contextlib
import dataclasses
import fnmatch
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from ortho_jax import storage
from ortho_jax.errors import InputError, listing

_LEDGER = ".ortho_jax.json"
_LOCK = ".ortho_jax.lock"
_STAGE = ".ortho_jax.partial"
_RESULTS = "results.json"
_ANY_CONTENT = ""  # In the ledger, in place of the checksum of a file that the command changes as it runs.


@dataclasses.dataclass
class Workdir:
    """A folder that this process holds. `open_workdir` makes one.

    Attributes:
      path: the folder.
      command: the command whose results it holds.
      written: the checksum of each of the command's files, by its path inside the folder.
    """

    path: Path
    command: str
    written: dict[str, str]

    def reserve(self, *names: str) -> None:
        """Takes files or whole folders for the command to write in place, unless the user has one of them."""
        self.check(names)
        self.written |= dict.fromkeys(names, _ANY_CONTENT)
        self._save_ledger()

    def remove(self, pattern: str) -> None:
        """Deletes those of the command's own files whose paths match a pattern such as "figures/*"."""
        for name in fnmatch.filter(list(self.written), pattern):
            if self._owns(name) and (self.path / name).is_file():
                (self.path / name).unlink()
            if not (self.path / name).is_dir():
                del self.written[name]
        self._save_ledger()

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """Yields an empty folder, whose files enter the workdir once all are written.

        They take the place of all the files that were staged before. A failure keeps those.
        """
        folder = self.path / _STAGE
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
            self._move_in(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def check(self, names: Sequence[str]) -> None:
        """Raises an error if writing these files would replace one of the user's."""
        present = [name for name in names if (self.path / name).exists() or (self.path / name).is_symlink()]
        foreign = [name for name in present if not self._owns(name)]
        folders = {folder.as_posix() for name in names for folder in Path(name).parents}
        foreign += [folder for folder in sorted(folders) if (self.path / folder).is_file()]
        if foreign:
            raise InputError(
                f"{self.path} holds {listing(foreign)}, which {self.command} did not write, or which changed since. "
                "Nothing was replaced. Move what is yours, or choose another --workdir."
            )

    def _owns(self, name: str) -> bool:
        if name not in self.written:
            return False
        path = self.path / name
        return self.written[name] == _ANY_CONTENT or (path.is_file() and self.written[name] == _checksum(path))

    def _move_in(self, folder: Path) -> None:
        files = [path for path in folder.rglob("*") if path.is_file()]
        fresh = {path.relative_to(folder).as_posix(): _checksum(path) for path in files}
        self.check(list(fresh))
        earlier = [name for name, checksum in self.written.items() if checksum != _ANY_CONTENT or name in fresh]
        # results.json goes first and comes last, because it marks the other files as whole.
        for name in sorted(earlier, key=lambda name: name != _RESULTS):
            if self._owns(name):
                (self.path / name).unlink(missing_ok=True)
            del self.written[name]
        self.written |= fresh
        self._save_ledger()
        for name in sorted(fresh, key=lambda name: name == _RESULTS):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(self.path / name)

    def _save_ledger(self) -> None:
        storage.write_json(self.path / _LEDGER, {"command": self.command, "written": self.written})


@contextlib.contextmanager
def open_workdir(
    path: storage.PathLike, command: str, outputs: Sequence[str] = (), *, overwrite: bool = False
) -> Iterator[Workdir]:
    """Holds a workdir for this process. The system lets go of it if the process dies.

    Args:
      path: the folder, which need not exist.
      command: such as "transfer". A workdir serves one command.
      outputs: files that the command is going to write, so that a clash stops it before the work.
      overwrite: whether the command may go on in a workdir that holds its finished results.
    """
    path = Path(path).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from error
    with lock:
        workdir = _from_ledger(path) or _from_config(path) or Workdir(path, command, {})
        if workdir.command != command:
            raise InputError(f"{path} holds the work of another command, {workdir.command}. Choose another --workdir.")
        workdir.check(outputs)
        if _RESULTS in workdir.written and (path / _RESULTS).exists() and not overwrite:
            raise InputError(f"{path} holds finished results. Choose another --workdir, or pass --overwrite.")
        yield workdir


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            total = zlib.crc32(chunk, total)
    return f"{total:08x}"


def _from_ledger(path: Path) -> Workdir | None:
    """Returns the workdir that the ledger describes, unless none of its files is left."""
    if not (path / _LEDGER).exists():
        return None
    ledger = storage.read_json(path / _LEDGER)
    inside = [name for name in ledger["written"] if (path / name).parent.resolve().is_relative_to(path.resolve())]
    written = {name: ledger["written"][name] for name in inside if (path / name).exists()}
    return Workdir(path, ledger["command"], written) if written else None


def _from_config(path: Path) -> Workdir | None:
    """Recognises a workdir of version 0.1, which kept no ledger, by its config.json."""
    try:
        stored = storage.read_json(path / "config.json")
    except InputError, OSError:
        return None
    config = stored.get("config", {})
    if "data_fingerprint" in stored:
        names = ["config.json", _RESULTS, "checkpoints", "metrics.jsonl"]
        names += ["export.safetensors", "test_predictions.safetensors"]
        events = [f"tensorboard/{file.name}" for file in path.glob("tensorboard/events.out.tfevents.*")]
        if len(events) == 1:  # A run left one. Among several, it cannot be told from the user's.
            names += events
        return Workdir(path, "train", {name: _ANY_CONTENT for name in names if (path / name).exists()})
    if "recipe" in config:
        command, patterns = "transfer", ["predictions.csv", "classifier.safetensors"]
        results = storage.read_json(path / _RESULTS) if (path / _RESULTS).exists() else {}
        if "ready-made features" not in results.get("backbones", {}):
            patterns.append("backbone.safetensors")
        if results.get("num_test_images"):
            patterns.append("test_predictions.csv")
    elif "arms" in config:
        figures = ["scores", "learning", "roc", "similarity_*"]
        command, patterns = "study", ["results.csv", *(f"figures/{name}.svg" for name in figures)]
    elif "backbones" in config:
        figures = ["similarity_over_depth", "similarity_by_layer", "kernels", "classes_[0-9]*"]
        command, patterns = "analyze", ["layers.csv", *(f"figures/{name}.svg" for name in figures)]
    else:
        return None
    files = [file for pattern in ["config.json", _RESULTS, "report.html", *patterns] for file in path.glob(pattern)]
    return Workdir(path, command, {file.relative_to(path).as_posix(): _checksum(file) for file in files})
