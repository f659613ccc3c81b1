"""Pre-train or fine-tune a network, with or without the orthogonal penalty."""

import argparse

from ortho_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    flags.add_config(parser, "ocnn_resnet", "num_epochs")
    parser.add_argument("--distributed", action="store_true", help="join other hosts through jax.distributed")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax import training
    from ortho_jax.reports.training import write_report

    config = training.load_config(arguments.config, arguments.overrides)
    if arguments.distributed:
        from ortho_jax.training.devices import join_hosts

        join_hosts()
    workdir = flags.workdir(arguments)
    metrics = training.train(config, workdir, report=write_report)
    print(f"Test accuracy {metrics['test_accuracy']:.4f}, with the model of epoch {metrics['best_epoch']}.")
    print(f"Report: {workdir / 'report.html'}")
