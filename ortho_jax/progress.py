"""Progress bars, shown when the `ortho_jax` logger shows information."""

import logging
import sys

from tqdm.auto import tqdm
from tqdm.std import tqdm as text_tqdm

log = logging.getLogger("ortho_jax")

_SECONDS_BETWEEN_LINES = 60


class _LoggedProgress(text_tqdm):
    """Progress as an occasional line of the log, for an output that would keep every redraw of a bar."""

    def display(self, *args: object, **kwargs: object) -> None:
        if 0 < self.n < self.total:
            log.info(str(self))

    def close(self) -> None:
        self.disable = True


def show_progress() -> None:
    """Turns on the library's messages and progress bars."""
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False


def progress_bar(description: str, total: int, unit: str, initial: int = 0, shown: bool = True) -> text_tqdm:
    """Returns a bar for a terminal or a notebook, and else one that logs a line each minute."""
    shown = shown and total > initial and log.isEnabledFor(logging.INFO)
    options = {"desc": description, "total": total, "unit": unit, "initial": initial, "disable": not shown}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(**options, mininterval=0.2, smoothing=0.05)
    return _LoggedProgress(
        **options,
        delay=_SECONDS_BETWEEN_LINES,
        mininterval=_SECONDS_BETWEEN_LINES,
        miniters=1,
        bar_format="{desc} {n_fmt}/{total_fmt} {unit}s, {remaining} left{postfix}",
    )
