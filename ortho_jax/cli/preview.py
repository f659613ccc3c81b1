"""Show what would be read from the data, without loading a model."""

import argparse
from pathlib import Path

from ortho_jax.cli import flags, reading


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    reading.add_flags(parser)
    parser.add_argument("--workdir", metavar="DIR", help="by default, a folder under runs/ named after the data")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax import storage
    from ortho_jax.data.ambiguity import flag
    from ortho_jax.data.layout.labels import NoLabels
    from ortho_jax.data.loading import load
    from ortho_jax.data.manifest_table import flags_to_read_back, manifest_text
    from ortho_jax.data.sources import read_manifest
    from ortho_jax.reports.preview import summary, write_preview
    from ortho_jax.workdir import open_workdir

    outputs = ("manifest.csv", "report.html")
    # A preview is rerun until the flags are right. The workdir still protects a manifest that was edited.
    with open_workdir(flags.workdir(arguments, "_preview"), "preview", outputs, overwrite=True) as workdir:
        try:
            manifest, request = read_manifest(arguments.data, reading.options(arguments))
        except NoLabels:
            print("No labels were found. Fill them in, in the manifest.")
            manifest, request = read_manifest(arguments.data, reading.options(arguments), labelled=None)
        data = load(manifest, request)
        command = " ".join([flag("data", workdir.path / "manifest.csv"), *flags_to_read_back(data)])
        with workdir.staged() as folder:
            storage.write_atomically(folder / "manifest.csv", manifest_text(manifest, data))
            write_preview(folder / "report.html", Path(arguments.data).name or arguments.data, data, command)
    print(summary(data), f"Report: {workdir.path / 'report.html'}", f"To use the manifest: {command}", sep="\n")
