"""The error for data that can be read in more than one way."""

import shlex
from collections.abc import Mapping

from ortho_jax.errors import InputError


class Ambiguous(InputError):
    """Says what is unclear, and gives each candidate reading with the flag that chooses it."""

    def __init__(self, cause: str, readings: Mapping[str, str]) -> None:
        self.cause, self.readings = cause, dict(readings)
        lines = "".join(f"\n  {setting}  {meaning}" for setting, meaning in readings.items())
        super().__init__(f"Choose how to read the data:{lines}\n{cause}")

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, str]]]:  # So that it can leave a worker process.
        return type(self), (self.cause, self.readings)


def flag(name: str, value: object) -> str:
    """Returns a flag that can be pasted into a shell."""
    return f"--{name}={shlex.quote(str(value))}"
