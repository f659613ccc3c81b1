"""Files that survive a crash: atomic writes and versioned formats."""

import contextlib
import csv
import functools
import io
import json
import logging
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy

from ortho_jax.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]


def cache_directory() -> Path:
    """Returns where compiled programs and extracted features are kept. Safe to delete."""
    return Path(os.environ.get("ORTHO_JAX_CACHE") or platformdirs.user_cache_dir("ortho_jax"))


@functools.cache
def warn_of_unwritable_cache(directory: Path, cause: str) -> None:
    """Logs that the cache cannot be written, once for each folder and cause."""
    log.warning("Cannot write to the cache in %s, so a rerun will take longer: %s", directory, cause)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which then replaces `path`. A crash leaves either the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a file so that a crash leaves either the old one or the whole new one."""
    with _replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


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
    with _replacing(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        safetensors.numpy.save_file(tensors, temporary, {"ortho_jax": json.dumps(header)})
        if temporary.stat().st_mode != usual_mode:  # safetensors makes its files private.
            temporary.chmod(usual_mode)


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
