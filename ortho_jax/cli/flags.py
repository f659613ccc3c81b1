"""Flags that several commands share."""

import argparse
import re
from pathlib import Path

BACKBONE_HELP = "a run's workdir, timm/NAME, keras/NAME, or your own function as file.py:name"
MODULE_HELP = "file.py:Class, if the backbone is your own Flax module"


def add_config(parser: argparse.ArgumentParser, example: str, field: str) -> None:
    """Declares --config and --workdir. The help shows `example` as a config and `field` as an override."""
    parser.add_argument("--config", required=True, help=f"a file, or a shipped name such as {example}")
    parser.add_argument("--workdir", metavar="DIR", help="by default, runs/CONFIG; rerun the command to resume")
    parser.epilog = f"Change any field with --config.FIELD=VALUE, such as --config.{field}=10."


def add_features_and_workdir(parser: argparse.ArgumentParser) -> None:
    """Declares the flags of a command that runs a backbone and writes a report."""
    parser.add_argument("--image_size", type=int, default=0, metavar="PX", help="the size at which to run the backbone")
    parser.add_argument("--module", default="", metavar="M", help=MODULE_HELP)
    parser.add_argument("--workdir", metavar="DIR", help="by default, a folder under runs/ named after the data")
    parser.add_argument("--overwrite", action="store_true", help="replace the results in a finished workdir")


def workdir(arguments: argparse.Namespace, suffix: str = "") -> Path:
    """Returns --workdir, or else a folder under runs/ that is named after the config or the data."""
    if arguments.workdir:
        return Path(arguments.workdir).expanduser()
    if "config" in arguments:
        name = Path(arguments.config.replace(".py", "")).name
    else:
        path = Path(arguments.data).resolve()
        name = f"{path.parent.name}_{path.stem}" if path.is_file() and path.suffix != ".npz" else path.stem
    return Path("runs", re.sub(r"[^\w.-]+", "_", name) + suffix)
