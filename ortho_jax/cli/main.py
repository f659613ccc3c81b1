"""Parses the command line and reports errors."""

import argparse
import difflib
import gc
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import ortho_jax
from ortho_jax.cli import analyze, compare, predict, preview, process, study, train, transfer
from ortho_jax.cli.huge_pages import restart_with_huge_pages
from ortho_jax.errors import InputError

# Each module has `add_flags` and `run`. `run` imports what it needs, so that --help is immediate.
COMMANDS = (train, preview, transfer, predict, compare, analyze, study)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")


def run(command: str | None = None) -> NoReturn:
    """The entry point of `ortho-jax` and of the scripts in launch/."""
    argv = [command, *sys.argv[1:]] if command else sys.argv[1:]
    if argv[:1] in (["train"], ["study"]):
        restart_with_huge_pages()
    status = main(argv, process.configure)
    gc.freeze()  # Or Python would walk through millions of objects on its way out.
    sys.exit(status)


def main(argv: Sequence[str], prepare: Callable[[], None] = lambda: None) -> int:
    """Runs one command and returns its exit status."""
    try:
        arguments = _parse(argv)
        prepare()
        return arguments.run(arguments) or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to go on.", file=sys.stderr)
        return 130


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="ortho-jax", description="Orthogonal CNNs, and transfer to small medical image sets.")
    parser.add_argument("--version", action="version", version=ortho_jax.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=command.run)
        command.add_flags(subparser)
    arguments, rest = parser.parse_known_args(_joined(argv))
    arguments.overrides = {}
    for word in rest:
        flag, has_value, value = word.partition("=")
        if not (flag.startswith("--config.") and has_value and "config" in arguments):
            close = difflib.get_close_matches(flag, [f"--{name}" for name in vars(arguments)], 1)
            parser.error(f"Unknown argument {word}" + (f"; did you mean {close[0]}" if close else ""))
        arguments.overrides[flag.removeprefix("--config.")] = value
    return arguments


def _joined(argv: Sequence[str]) -> list[str]:
    """Joins `--config.seed 1` and `--window -160,240` with "=", which argparse would split up."""
    words: list[str] = []
    for word in argv:
        waiting = words and "=" not in words[-1] and words[-1].startswith(("--config.", "--window"))
        if waiting and not word.startswith("--"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
