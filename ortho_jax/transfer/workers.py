"""Worker processes that end with their parent, however it ends."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import joblib

T = TypeVar("T")


def call_each(function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], *, parallel: bool) -> list[T]:
    """Returns the function's result for each tuple of arguments, from all the processor's cores if `parallel`."""
    if not parallel:
        return [function(*own) for own in arguments]
    # Processes, because liblinear's random generator is global. Loky starts them afresh, without JAX.
    with joblib.parallel_config("loky", initializer=_watch_parent, initargs=(os.getpid(),)):
        return joblib.Parallel(min(joblib.cpu_count(), 10))(joblib.delayed(function)(*own) for own in arguments)


def _watch_parent(parent: int) -> None:
    """Starts a thread that ends this process once the parent has gone. A killed parent cannot do that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
