"""Process-wide settings, which a command may choose but a library must not."""

import gc
import io
import logging
import os
import sys


def _unless_from_a_closed_loop(unraisable: "sys.UnraisableHookArgs") -> None:
    """Once Orbax gives up on a damaged checkpoint, each read still under way prints a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def configure() -> None:
    """Shows our own messages, hides our libraries' chatter, and keeps compiled programs."""
    from absl import logging as absl_logging

    from ortho_jax.cli.compiled import keep_compiled_programs
    from ortho_jax.progress import show_progress

    absl_logging.set_verbosity(absl_logging.FATAL)  # Orbax logs a traceback for each error that it also raises.
    # These two log every retry of a download.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    sys.unraisablehook = _unless_from_a_closed_loop
    show_progress()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may be beyond the terminal's alphabet.
    gc.set_threshold(200_000)  # Importing and tracing make millions of objects that live on.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    keep_compiled_programs()
