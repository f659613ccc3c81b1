"""Compare two finished runs on the cases that both scored, with paired intervals."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("first", help="the workdir of a transfer, a predict or a train")
    parser.add_argument("second", help="another one, whose scores are subtracted")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax.reports.score_tables import paired_summary
    from ortho_jax.transfer.comparison import compare_runs

    print(paired_summary(compare_runs(arguments.first, arguments.second)))
