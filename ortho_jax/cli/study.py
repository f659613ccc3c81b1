"""Run a grid of trainings and transfers, and write its tables and figures."""

import argparse

from ortho_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    flags.add_config(parser, "quickstart, or residual:small for a small edition", "train.num_epochs")


def run(arguments: argparse.Namespace) -> int:
    """Runs the command."""
    from ortho_jax.studies.config import check_overrides
    from ortho_jax.studies.runner import run_study
    from ortho_jax.training import load_config

    workdir, config = flags.workdir(arguments), load_config(arguments.config, arguments.overrides)
    check_overrides(config, arguments.overrides)
    outcome = run_study(config, workdir)
    print(outcome.summary, f"Report: {workdir / 'report.html'}", sep="\n")
    return int(bool(outcome.failures))
