"""Run a grid of trainings and transfers, and write its tables and figures."""

import argparse
import contextlib

from ortho_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    flags.add_config(parser, "quickstart, or residual:small for a small edition", "train.num_epochs")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, to run the arms and seeds side by side")


def run(arguments: argparse.Namespace) -> int:
    """Runs the command."""
    from ortho_jax.studies.cluster import dask_executor
    from ortho_jax.studies.config import check_overrides
    from ortho_jax.studies.runner import run_study
    from ortho_jax.training import load_config

    workdir, config = flags.workdir(arguments), load_config(arguments.config, arguments.overrides)
    check_overrides(config, arguments.overrides)
    with dask_executor(arguments.cluster) if arguments.cluster else contextlib.nullcontext() as executor:
        outcome = run_study(config, workdir, executor)
    print(outcome.summary, f"Report: {workdir / 'report.html'}", sep="\n")
    return int(bool(outcome.failures))
