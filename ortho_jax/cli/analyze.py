"""Compare backbones' feature similarity, feature distributions and spectra on your data."""

import argparse

from ortho_jax.cli import flags, reading


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    reading.add_flags(parser)
    parser.add_argument(
        "--backbone", action="append", required=True, metavar="B", help=f"{flags.BACKBONE_HELP}; repeatable"
    )
    parser.add_argument("--layer", action="append", help="a layer whose density to plot; by default six, evenly spread")
    flags.add_features_and_workdir(parser)


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from ortho_jax.analysis.run import run_analysis
    from ortho_jax.reports.analysis import summary, write_report

    workdir = flags.workdir(arguments, "_analysis")
    analyses = run_analysis(
        arguments.data,
        arguments.backbone,
        workdir,
        options=reading.options(arguments),
        layers=arguments.layer or (),
        image_size=arguments.image_size,
        module=arguments.module,
        overwrite=arguments.overwrite,
        report=write_report,
    )
    print(summary(analyses), f"Report: {workdir / 'report.html'}", sep="\n")
