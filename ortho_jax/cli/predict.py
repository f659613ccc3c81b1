"""Apply a saved classifier or a trained network to new cases, and score it if they have labels."""

import argparse
import contextlib
import sys
from pathlib import Path

from ortho_jax.cli import reading, transfer
from ortho_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.add_argument("--model", required=True, metavar="DIR", help="the workdir of a transfer or of a train")
    reading.add_flags(parser, only=reading.FOR_NEW_CASES)
    transfer.add_subgroups(parser)
    parser.add_argument("--output", metavar="CSV", help="a new file for the predictions; by default they are printed")
    parser.add_argument("--workdir", metavar="DIR", help="a folder for the predictions, the scores and a report")
    parser.add_argument("--overwrite", action="store_true", help="replace the results in a finished workdir")
    parser.add_argument(
        "--module", "--backbone", default="", metavar="M", help="file.py:name, if the backbone is your code"
    )


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax import storage
    from ortho_jax.reports.validation import summary, write_validation
    from ortho_jax.transfer.classifier import load_classifier
    from ortho_jax.transfer.prediction_table import table_text
    from ortho_jax.transfer.validation import data_name, validate
    from ortho_jax.workdir import open_workdir

    output = Path(arguments.output).expanduser() if arguments.output else None
    if output and output.exists():
        raise InputError(f"{output} exists already. Choose another --output.")
    with contextlib.ExitStack() as stack:
        workdir = None
        if arguments.workdir:
            names = ("predictions.csv", "report.html", "results.json")
            workdir = stack.enter_context(
                open_workdir(arguments.workdir, "predict", names, overwrite=arguments.overwrite)
            )
        classifier = load_classifier(arguments.model, arguments.module)
        data = classifier.read(arguments.data, reading.options(arguments))
        validation = validate(classifier, data, data_name(arguments.data), arguments.subgroups, maps=bool(workdir))
        if workdir:
            with workdir.staged() as folder:
                write_validation(validation, folder)
                storage.write_json(folder / "results.json", validation.results())
    text = table_text(validation.table())
    if output:
        storage.write_atomically(output, text)
    if not (output or workdir):
        print(text, end="")
        print(summary(validation), end="", file=sys.stderr)  # So that the predictions can be piped.
        return
    print(summary(validation))
    if output:
        print(f"Wrote {len(data)} predictions to {output}.")
    if workdir:
        print(f"Report: {workdir.path / 'report.html'}")
