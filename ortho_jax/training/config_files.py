"""Finds and runs config files."""

import importlib.resources
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.errors import InputError
from ortho_jax.storage import PathLike
from ortho_jax.training.overrides import override


def config_file(name: PathLike) -> Path:
    """Returns the file for a path, or for a shipped name such as "ocnn_resnet" or "studies/residual"."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = Path(str(importlib.resources.files("ortho_jax.configs")))
    known = {file.relative_to(shipped).with_suffix("").as_posix(): file for file in sorted(shipped.rglob("[!_]*.py"))}
    key = str(name).removeprefix("configs/").removesuffix(".py")
    for candidate in (key, f"studies/{key}"):
        if candidate in known:
            return known[candidate]
    raise InputError(f"No config {str(name)!r}. Give a file, or one of: {', '.join(known)}.")


def load_config(name: PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Runs a config file's `get_config()`. In "file.py:small", the last word is its argument."""
    file, _, argument = str(name).rpartition(":")
    if not (file and argument.isidentifier()):
        file, argument = str(name), ""
    path = config_file(file)
    try:
        config = runpy.run_path(str(path))["get_config"](*filter(None, [argument]))
    except InputError:
        raise
    except Exception as error:  # The user's own code.
        raise InputError(f"Cannot run get_config() of {path}: {type(error).__name__}: {error}") from error
    return override(config, overrides or {})
