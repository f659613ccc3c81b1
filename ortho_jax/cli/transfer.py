"""Build a classifier from a small set of labelled images, and cross-validate it."""

import argparse
import dataclasses

from ortho_jax.cli import flags, reading


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    reading.add_flags(parser)
    parser.add_argument("--backbone", action="append", metavar="B", help=f"{flags.BACKBONE_HELP}; repeat it to compare")
    parser.add_argument("--recipe", default="default", help="such as default, or the thesis's svm, two_svm or l1_svm")
    parser.add_argument("--positive", metavar="CLASS", help="the class to look for, such as malignant")
    parser.add_argument("--sensitivity", type=float, metavar="S", help="fix the threshold to find this share, as 0.9")
    parser.add_argument("--covariates", type=names, default=(), metavar="A,B", help="columns to use beside the images")
    add_subgroups(parser)
    parser.add_argument("--folds", type=int, default=10, metavar="N", help="of the cross-validation (default 10)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the folds and the intervals")
    parser.add_argument("--audit", action="store_true", help="also show what three leaky protocols would claim")
    flags.add_features_and_workdir(parser)


def add_subgroups(parser: argparse.ArgumentParser) -> None:
    """Declares --subgroups."""
    parser.add_argument(
        "--subgroups", type=names, default=(), metavar="A,B", help="columns whose values to score apart"
    )


def names(text: str) -> tuple[str, ...]:
    """Splits a flag's value at its commas."""
    return tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax.reports.transfer import summary, write_report
    from ortho_jax.transfer.run import Settings, run_transfer

    plain = [field.name for field in dataclasses.fields(Settings) if field.name not in ("backbones", "options")]
    settings = Settings(
        backbones=tuple(arguments.backbone or ()),
        options=reading.options(arguments),
        **{name: getattr(arguments, name) for name in plain},
    )
    workdir = flags.workdir(arguments, "" if arguments.recipe == "default" else f"_{arguments.recipe}")
    result = run_transfer(settings, workdir, overwrite=arguments.overwrite, report=write_report)
    print(summary(result), f"Report: {workdir / 'report.html'}", sep="\n")
