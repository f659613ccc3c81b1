"""The export: one file with a network's weights, architecture and preprocessing."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from ortho_jax import models, storage
from ortho_jax.backbones.backbone import SEEN_IMAGES, Backbone, Preprocessing, fit_strictly, variable_shapes
from ortho_jax.backbones.keras_weights import load_keras
from ortho_jax.backbones.timm_weights import load_timm
from ortho_jax.errors import InputError

EXPORT_NAME = "export.safetensors"


def save_backbone(backbone: Backbone, path: storage.PathLike) -> None:
    """Writes an export, which `load_backbone` opens."""
    backbone.export(Path(path))


def load_backbone(source: storage.PathLike, module: str = "") -> Backbone:
    """Opens trained weights.

    Args:
      source: a run's workdir or export file, "timm/NAME" or "keras/NAME". Adding "@PATH" to a
        published name reads a local copy instead of downloading.
      module: for a run of your own Flax module, that module as "file.py:Class". An export only
        records its name, because opening a file must never run code.
    """
    path = Path(source).expanduser()
    if path.exists() and str(source):
        return read_export(path / EXPORT_NAME if path.is_dir() else path, module)
    name, _, local = str(source).partition("@")
    file = Path(local).expanduser() if local else None
    if file and not file.is_file():
        raise InputError(f"The weights file {file} does not exist.")
    if name.startswith("timm/"):
        return load_timm(name, file)
    if name.startswith("keras/"):
        return load_keras(name.removeprefix("keras/"), file)
    raise InputError(
        f"No backbone {str(source)!r}. Give a run's workdir, or published weights such as timm/resnet50.a1_in1k "
        "or keras/resnet50v2. The transfer and analyze commands also take your own function, as file.py:name."
    )


def is_published(source: str) -> bool:
    """Returns whether `load_backbone` takes a source for published weights, rather than for a run."""
    return source.startswith(("timm/", "keras/")) and not Path(source).exists()


def source_identity(source: str) -> str:
    """Returns what tells one set of weights from another: a published name, or the hash of a local file."""
    path = Path(source.partition("@")[2] or source).expanduser()
    path = path / EXPORT_NAME if path.is_dir() else path
    if not (source and path.is_file()):
        return source
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def backbone_labels(sources: Sequence[str]) -> list[str]:
    """Returns short, distinct names for reports, without the folders that may name a person or a site."""
    published = [source.partition("@")[0] for source in sources]
    labels = [name if is_published(name) else Path(name).resolve().name for name in published]
    return [label if labels.count(label) == 1 else f"{label} ({index})" for index, label in enumerate(labels, 1)]


def read_export(path: Path, module: str, *, digest_follows: bool = False) -> Backbone:
    """Opens an export file.

    Args:
      path: the file.
      module: as in `load_backbone`.
      digest_follows: whether the caller will compare the digest with that of a network that has run. A built-in
        network is then not traced to check its weights' shapes, which is the slowest part of loading.
    """
    if not path.is_file():
        raise InputError(f"{path.parent} holds no {EXPORT_NAME}. If its training was cut short, rerun that command.")
    tensors, description = storage.read_arrays(path)
    if description.get("kind") != "backbone":
        raise InputError(f"{path} is not an exported network.")
    architecture = description["architecture"]
    if architecture not in models.MODELS:
        if not module:
            raise InputError(f"{path} is for your own module {architecture!r}. Name it with --module to import it.")
        architecture = module
    stored = description["preprocessing"]
    preprocessing = Preprocessing(stored["size"], tuple(stored["mean"]), tuple(stored["std"]))
    options: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in description["options"].items()}
    seen = tensors.pop(SEEN_IMAGES, np.zeros(0, np.uint64))
    if digest_follows and architecture in models.MODELS:
        variables = traverse_util.unflatten_dict(tensors, sep="/")
    else:
        expected = variable_shapes(models.create(architecture, **options), preprocessing.size)
        variables = fit_strictly(tensors, expected, str(path))
    classes = tuple(description["classes"])
    return Backbone(architecture, options, variables, preprocessing, classes, seen, description.get("reading"))
