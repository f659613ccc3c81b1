"""Apply a classifier from `transfer` to new images."""

import argparse
from pathlib import Path

from ortho_jax.cli import flags, reading
from ortho_jax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.add_argument("--model", required=True, metavar="DIR", help="the workdir of a transfer")
    reading.add_flags(parser, only=("path_column", "image_root"))
    parser.add_argument("--output", metavar="CSV", help="a new file for the predictions; by default they are printed")
    parser.add_argument("--module", default="", metavar="M", help=flags.MODULE_HELP)


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax import storage
    from ortho_jax.transfer.classifier import load_classifier

    output = Path(arguments.output).expanduser() if arguments.output else None
    if output and output.exists():
        raise InputError(f"{output} exists already. Choose another --output.")
    classifier = load_classifier(arguments.model, arguments.module)
    data = classifier.read(arguments.data, path_column=arguments.path_column, image_root=arguments.image_root)
    predictions, probabilities = classifier.predict(data)
    rows = list(zip(data.names.tolist(), predictions.tolist(), *probabilities.round(6).T.tolist(), strict=True))
    text = storage.csv_text(["path", "prediction", *(f"probability_{name}" for name in classifier.classes)], rows)
    if output:
        storage.write_atomically(output, text)
    print(f"Wrote {len(rows)} predictions to {output}.\n" if output else text, end="")
