"""Files that survive a crash: atomic writes, versioned formats, and one process to a workdir."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs
import safetensors
import safetensors.numpy

from ortho_jax.errors import InputError

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]


def cache_directory() -> Path:
    """Returns where compiled programs and extracted features are kept. Safe to delete."""
    return Path(os.environ.get("ORTHO_JAX_CACHE") or platformdirs.user_cache_dir("ortho_jax"))


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a file so that a crash leaves either the old one or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Stores a mapping with the format version."""
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The inverse of `write_json`."""
    try:
        return check_version(json.loads(path.read_bytes()), path)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def check_version(content: Any, path: Path) -> dict[str, Any]:
    """Returns stored content without its format version, once that is known to be readable."""
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path} was not written by ortho_jax.")
    if content["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path} has format version {content['format_version']}; upgrade ortho_jax to open it.")
    return {key: value for key, value in content.items() if key != "format_version"}


def inert(cell: Any) -> Any:
    """Returns the cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"-[\d.]+", cell):
        return cell
    return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Returns a table in which no text can be taken for a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(inert, row) for row in [header, *rows]])
    return text.getvalue()


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """Returns the CRC-32 of the arrays' bytes."""
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> None:
    """Stores arrays and a JSON description in one safetensors file."""
    tensors = {name: np.asarray(arrays[name], order="C") for name in sorted(arrays)}
    header = {"format_version": FORMAT_VERSION, "checksum": checksum(tensors.values()), **description}
    write_atomically(path, safetensors.numpy.save(tensors, {"ortho_jax": json.dumps(header)}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The inverse of `write_arrays`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = check_version(json.loads((file.metadata() or {}).get("ortho_jax", "{}")), path)
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or not a safetensors file: {error}") from error
    if description.pop("checksum") != checksum(arrays.values()):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return arrays, description


@contextlib.contextmanager
def claim(workdir: Path) -> Iterator[None]:
    """Holds a workdir for this process. The system lets go of the lock if the process dies."""
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another run is using {workdir}. Wait for it, or choose another --workdir.") from error
    with held:
        yield


@contextlib.contextmanager
def fresh_results(workdir: Path, overwrite: bool, mark: str) -> Iterator[None]:
    """Claims a workdir that holds no finished work, or with `overwrite`, work that has the key `mark`."""
    with claim(workdir):
        results = workdir / "results.json"
        if (workdir / "checkpoints").exists() or (results.exists() and mark not in read_json(results)):
            raise InputError(f"{workdir} holds the work of another command. Choose another --workdir.")
        if results.exists() and not overwrite:
            raise InputError(f"{workdir} holds finished results. Choose another --workdir, or pass --overwrite.")
        yield


@contextlib.contextmanager
def staged(workdir: Path, optional: Sequence[str] = ()) -> Iterator[Path]:
    """A folder whose files enter a claimed workdir once all are written, so a failure keeps the earlier ones.

    Of the files that match an `optional` pattern, the workdir loses those that were not written this time.
    """
    folder = workdir / ".partial"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
        for path in [path for pattern in ("results.json", *optional) for path in workdir.glob(pattern)]:
            path.unlink()
        # results.json comes last, because it marks the other files as whole.
        for path in sorted(folder.rglob("*"), key=lambda path: (path.name == "results.json", path)):
            target = workdir / path.relative_to(folder)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
