"""Keeps compiled programs between commands, in JAX's persistent cache."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

from ortho_jax import storage

# JAX reports a failure of its cache only as a warning with this text.
_FAILURE = re.compile(r"Error (?P<action>reading|writing) persistent compilation cache entry for '(?P<program>.*?)': ")


def keep_compiled_programs() -> None:
    """Turns on JAX's cache, in our folder unless the user has chosen one. Call it before JAX is imported."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = storage.cache_directory() / "compiled"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        _repair_on_failure(folder)


def _repair_on_failure(folder: Path) -> None:
    """Deletes what JAX fails to read. It never overwrites an entry, so one cut short would stay so for good."""
    show_warning = warnings.showwarning

    def repair_or_show(message: Warning | str, *details: Any, **options: Any) -> None:
        failure = _FAILURE.match(str(message))
        if not failure:
            show_warning(message, *details, **options)
        elif failure["action"] == "writing":
            storage.warn_of_unwritable_cache(storage.cache_directory(), failure.string[failure.end() :])
        else:
            # The warning names the program but not the entry, so its sound entries go too.
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{failure['program']}-*"):
                    entry.unlink()

    warnings.filterwarnings("always", _FAILURE.pattern)
    warnings.showwarning = repair_or_show
