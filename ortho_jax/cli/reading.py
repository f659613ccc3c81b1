"""The flags that say how to read the data."""

import argparse
import dataclasses
from typing import Any

from ortho_jax.data.options import PIXEL_OPTIONS, ReadOptions

# A saved classifier fixes the other options.
FOR_NEW_CASES = tuple(field.name for field in dataclasses.fields(ReadOptions) if field.name not in PIXEL_OPTIONS)

_DATA_HELP = "a folder, CSV or Excel table, .npz or tfds:NAME; repeat it for several tables"


class _AppendWithComma(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{value}" if earlier else value)


def add_flags(parser: argparse.ArgumentParser, only: tuple[str, ...] = ()) -> None:
    """Declares --data and a flag for each field of `ReadOptions`, or for those in `only`."""
    parser.add_argument("--data", required=True, action=_AppendWithComma, metavar="PATH", help=_DATA_HELP)
    group = parser.add_argument_group("reading the data")
    for field in dataclasses.fields(ReadOptions):
        if not only or field.name in only:
            kind: Any = numbers if field.name == "window" else type(field.default)
            group.add_argument(f"--{field.name}", type=kind, default=field.default, metavar="X", **field.metadata)


def numbers(text: str) -> tuple[float, ...]:
    """Parses numbers with commas between them."""
    return tuple(map(float, text.split(",")))


def options(arguments: argparse.Namespace) -> ReadOptions:
    """Returns the options that the flags give."""
    names = [field.name for field in dataclasses.fields(ReadOptions) if field.name in arguments]
    return ReadOptions(**{name: getattr(arguments, name) for name in names})
