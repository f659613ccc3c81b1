"""Imports what the user names in a flag or a config. Never call it on a name that was read from a stored file."""

import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortho_jax.errors import InputError


def import_object(name: str) -> Any:
    """Returns the object that "file.py:name" or "package.module:name" stands for.

    >>> import_object("math:sqrt")(9)
    3.0
    """
    source, _, attribute = name.rpartition(":")
    try:
        if source.endswith(".py"):
            return runpy.run_path(str(Path(source).expanduser()))[attribute]
        return pkgutil.resolve_name(name)
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"Cannot import {name}: {type(error).__name__}: {error}") from error


def function_from(value: str | Callable[..., Any]) -> Callable[..., Any]:
    """Returns `value` if it is a function, and else the function that it names."""
    function = import_object(value) if isinstance(value, str) else value
    if not callable(function):
        raise InputError(f"{value} is not a function.")
    return function
