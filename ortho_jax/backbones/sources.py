"""From whatever a user gives as a backbone to an `Encoder`."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.backbones.encoder import Encoder
from ortho_jax.backbones.export import load_backbone, read_export
from ortho_jax.backbones.function import FunctionEncoder
from ortho_jax.errors import InputError
from ortho_jax.user_code import import_object

Source = storage.PathLike | Encoder | Callable[[np.ndarray], Any]

_CODE = re.compile(r"(.+\.py|[\w.]+):\w+")


def load_encoder(source: Source, module: str = "") -> Encoder:
    """Returns the encoder that a source stands for.

    Args:
      source: an `Encoder`, a function from images to features, either of those named as "file.py:name"
        or "package.module:name", or anything that `load_backbone` opens.
      module: as in `load_backbone`.
    """
    if not isinstance(source, str | os.PathLike):
        return _as_encoder(source, "The backbone")
    name = os.fspath(source)
    if name.endswith(".py"):
        raise InputError(f"Name the function in {name} too, as in {name}:features.")
    if not _CODE.fullmatch(name) or Path(name).exists():
        return load_backbone(name, module)
    encoder = _as_encoder(import_object(name), name)
    if not encoder.source:
        encoder.source = name
    return encoder


def restore_encoder(description: Mapping[str, Any], folder: Path, module: Source = "") -> Encoder:
    """Returns the encoder that `Encoder.save` stored in a folder.

    Opening a file never runs code, so an encoder that is code must be given again, as `module`.
    """
    if "file" in description:
        path = folder / Path(description["file"]).name
        if not path.is_file():
            raise InputError(f"{folder} lacks {path.name}, which must move with the classifier.")
        encoder: Encoder = read_export(path, module if isinstance(module, str) else "", digest_follows=True)
        name = str(path)
    elif module == "":
        raise InputError(
            f"The backbone of this classifier is your own code, {description['code']!r}, and opening a file never "
            "runs code. Name it with --module=file.py:name to import it."
        )
    else:
        encoder = load_encoder(module)
        name = encoder.source or "The backbone"
    if not encoder.matches(description):
        raise InputError(f"{name} is not the network that this classifier was fitted on.")
    return encoder


def _as_encoder(thing: Any, name: str) -> Encoder:
    if isinstance(thing, Encoder):
        return thing
    if isinstance(thing, type) and issubclass(thing, Encoder):
        return thing()
    if callable(thing) and not isinstance(thing, type):
        return FunctionEncoder(thing)
    raise InputError(f"{name} is neither a function from images to features nor an Encoder.")
