"""Flags to calls. The one place that turns an input error into a message."""

from ortho_jax.cli.main import main, run

__all__ = ["main", "run"]
