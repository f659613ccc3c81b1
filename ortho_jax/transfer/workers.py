"""Worker processes that end with their parent, however it ends."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib


def call_each[T](function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], *, parallel: bool) -> list[T]:
    """Returns the function's result for each tuple of arguments, from all the processor's cores if `parallel`."""
    if not parallel:
        return [function(*own) for own in arguments]
    # Processes, because liblinear's random generator is global. Loky starts them afresh, without JAX.
    with joblib.parallel_config("loky", initializer=_watch_parent, initargs=(os.getpid(),)):
        workers = joblib.Parallel(min(joblib.cpu_count(), 10), return_as="generator")
        with _ignoring_interrupts():
            results = workers(joblib.delayed(function)(*own) for own in arguments)
        return list(results)


@contextlib.contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Ignores Ctrl-C, as do the processes started meanwhile. Each would answer it with a traceback."""
    if threading.current_thread() is not threading.main_thread():  # No other may set a handler.
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _watch_parent(parent: int) -> None:
    """Starts a thread that ends this process once the parent has gone. A killed parent cannot do that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
