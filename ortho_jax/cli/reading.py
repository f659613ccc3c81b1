"""The flags that say how to read the data."""

import argparse
import dataclasses
from typing import Any

from ortho_jax.data.options import ReadOptions


def add_flags(parser: argparse.ArgumentParser, only: tuple[str, ...] = ()) -> None:
    parser.add_argument("--data", required=True, metavar="PATH", help="a folder, CSV or Excel table, .npz or tfds:NAME")
    group = parser.add_argument_group("reading the data")
    for field in dataclasses.fields(ReadOptions):
        if not only or field.name in only:
            kind: Any = numbers if field.name == "window" else type(field.default)
            group.add_argument(f"--{field.name}", type=kind, default=field.default, metavar="X", **field.metadata)


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def options(arguments: argparse.Namespace) -> ReadOptions:
    names = [field.name for field in dataclasses.fields(ReadOptions) if field.name in arguments]
    return ReadOptions(**{name: getattr(arguments, name) for name in names})
