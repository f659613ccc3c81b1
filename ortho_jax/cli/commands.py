"""The five commands: their flags, and the library call that each makes.

Each imports what it needs when it runs, so that `--help` is immediate.
"""

import argparse
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError

_BACKBONE = "a run's workdir, timm/NAME or keras/NAME"
_MODULE = "file.py:Class, if the backbone is your own Flax module"


def add_all(subparsers: Any) -> None:
    def command(function: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        summary = function.__doc__
        parser = subparsers.add_parser(function.__name__, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(run=function)
        return parser

    parser = command(train)
    _add_config(parser, "ocnn_resnet", "num_epochs")
    parser.add_argument("--distributed", action="store_true", help="join other hosts through jax.distributed")

    parser = command(transfer)
    _add_data(parser)
    parser.add_argument("--backbone", action="append", metavar="B", help=f"{_BACKBONE}; repeat it to compare")
    parser.add_argument("--recipe", default="default", help="default, or the thesis's svm, two_svm or l1_svm")
    parser.add_argument("--positive", metavar="CLASS", help="the class whose F1 to report, not the macro mean")
    parser.add_argument("--folds", type=int, default=10, metavar="N", help="of the cross-validation (default 10)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the folds and the bootstrap")
    parser.add_argument("--audit", action="store_true", help="also show what three leaky protocols would claim")
    _add_features_and_workdir(parser)

    parser = command(predict)
    parser.add_argument("--model", required=True, metavar="DIR", help="the workdir of a transfer")
    _add_data(parser, only=("path_column", "image_root"))
    parser.add_argument("--output", metavar="CSV", help="a new file for the predictions; by default they are printed")
    parser.add_argument("--module", default="", metavar="M", help=_MODULE)

    parser = command(analyze)
    _add_data(parser)
    parser.add_argument("--backbone", action="append", required=True, metavar="B", help=f"{_BACKBONE}; repeatable")
    parser.add_argument("--layer", action="append", help="a layer whose density to plot; by default six, evenly spread")
    _add_features_and_workdir(parser)

    _add_config(command(study), "quickstart, or residual:small for a small edition", "train.num_epochs")


def _add_config(parser: argparse.ArgumentParser, example: str, field: str) -> None:
    parser.add_argument("--config", required=True, help=f"a file, or a shipped name such as {example}")
    parser.add_argument("--workdir", metavar="DIR", help="by default, runs/CONFIG; rerun the command to resume")
    parser.epilog = f"Change any field with --config.FIELD=VALUE, such as --config.{field}=10."


def _add_data(parser: argparse.ArgumentParser, only: tuple[str, ...] = ()) -> None:
    parser.add_argument("--data", required=True, metavar="PATH", help="a folder, CSV or Excel table, .npz or tfds:NAME")
    group = parser.add_argument_group("reading the data")
    for field in dataclasses.fields(ReadOptions):
        if not only or field.name in only:
            kind: Any = numbers if field.name == "window" else type(field.default)
            group.add_argument(f"--{field.name}", type=kind, default=field.default, metavar="X", **field.metadata)


def _add_features_and_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image_size", type=int, default=0, metavar="PX", help="the size at which to run the backbone")
    parser.add_argument("--module", default="", metavar="M", help=_MODULE)
    parser.add_argument("--workdir", metavar="DIR", help="by default, a folder under runs/ named after the data")
    parser.add_argument("--overwrite", action="store_true", help="replace the results in a finished workdir")


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _read_options(arguments: argparse.Namespace) -> ReadOptions:
    names = [field.name for field in dataclasses.fields(ReadOptions) if field.name in arguments]
    return ReadOptions(**{name: getattr(arguments, name) for name in names})


def _workdir(arguments: argparse.Namespace, suffix: str = "") -> Path:
    if arguments.workdir:
        return Path(arguments.workdir).expanduser()
    if "config" in arguments:
        name = Path(arguments.config.replace(".py", "")).name
    else:
        path = Path(arguments.data).resolve()
        name = f"{path.parent.name}_{path.stem}" if path.is_file() and path.suffix != ".npz" else path.stem
    return Path("runs", re.sub(r"[^\w.-]+", "_", name) + suffix)


def train(arguments: argparse.Namespace) -> None:
    """Pre-train or fine-tune a network, with or without the orthogonal penalty."""
    from ortho_jax import training

    config = training.load_config(arguments.config, arguments.overrides)
    if arguments.distributed:
        from ortho_jax.training.devices import join_hosts

        join_hosts()
    workdir = _workdir(arguments)
    metrics = training.train(config, workdir)
    print(
        f"Test accuracy {metrics['test_accuracy']:.4f}, with the model of epoch {metrics['best_epoch']}. See {workdir}."
    )


def transfer(arguments: argparse.Namespace) -> None:
    """Build a classifier from a small set of labelled images, and cross-validate it."""
    from ortho_jax.reports.transfer import summary, write_report
    from ortho_jax.transfer.run import Settings, run_transfer

    names = [field.name for field in dataclasses.fields(Settings) if field.name not in ("backbones", "options")]
    settings = Settings(
        backbones=tuple(arguments.backbone or ()),
        options=_read_options(arguments),
        **{name: getattr(arguments, name) for name in names},
    )
    workdir = _workdir(arguments, "" if arguments.recipe == "default" else f"_{arguments.recipe}")
    outcome = run_transfer(settings, workdir, overwrite=arguments.overwrite, report=write_report)
    print(summary(outcome), f"Report: {workdir / 'report.html'}", sep="\n")


def predict(arguments: argparse.Namespace) -> None:
    """Apply a classifier from `transfer` to new images."""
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


def analyze(arguments: argparse.Namespace) -> None:
    """Compare backbones' feature similarity, feature distributions and spectra on your data."""
    from ortho_jax.analysis.run import run_analysis
    from ortho_jax.reports.analysis import summary, write_report

    workdir = _workdir(arguments, "_analysis")
    analyses = run_analysis(
        arguments.data,
        arguments.backbone,
        workdir,
        options=_read_options(arguments),
        layers=arguments.layer or (),
        image_size=arguments.image_size,
        module=arguments.module,
        overwrite=arguments.overwrite,
        report=write_report,
    )
    print(summary(analyses), f"Report: {workdir / 'report.html'}", sep="\n")


def study(arguments: argparse.Namespace) -> int:
    """Run a grid of trainings and transfers, and write its tables and figures."""
    from ortho_jax.studies.config import check_overrides
    from ortho_jax.studies.runner import run_study
    from ortho_jax.training import load_config

    workdir, config = _workdir(arguments), load_config(arguments.config, arguments.overrides)
    check_overrides(config, arguments.overrides)
    outcome = run_study(config, workdir)
    print(outcome.summary, f"Report: {workdir / 'report.html'}", sep="\n")
    return int(bool(outcome.failures))
