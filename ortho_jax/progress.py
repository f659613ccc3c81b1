"""Progress bars, shown when the `ortho_jax` logger shows information."""

import logging
import sys

from tqdm.auto import tqdm


def show_progress() -> None:
    """Turns on the library's messages and progress bars."""
    logger = logging.getLogger("ortho_jax")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False


def progress_bar(description: str, total: int, unit: str, initial: int = 0, shown: bool = True) -> tqdm:
    shown = shown and total > initial and logging.getLogger("ortho_jax").isEnabledFor(logging.INFO)
    to_file = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
    interval = 15 if to_file else 0.2  # A log file keeps every redraw.
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        disable=not shown,
        mininterval=interval,
        smoothing=0.05,
    )
