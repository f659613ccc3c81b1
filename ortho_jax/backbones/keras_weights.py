"""ImageNet weights from Keras applications, which are those that Chan 2023 used."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.backbones.backbone import HEAD, Backbone, Preprocessing, fit_strictly, variable_shapes
from ortho_jax.backbones.timm_weights import IMAGENET_PREPROCESSING
from ortho_jax.errors import InputError, choose
from ortho_jax.models.inception import numbered
from ortho_jax.models.registry import create

APPLICATIONS = {
    "resnet50v2": ("ResNet50V2", Preprocessing(224)),
    "densenet121": ("DenseNet121", IMAGENET_PREPROCESSING),
    "inception_v3": ("InceptionV3", Preprocessing(299)),
    "inception_resnet_v2": ("InceptionResNetV2", Preprocessing(299)),
}
_VARIABLES = {
    "kernel": "params/{}/kernel",
    "bias": "params/{}/bias",
    "gamma": "params/{}/scale",
    "beta": "params/{}/bias",
    "moving_mean": "batch_stats/{}/mean",
    "moving_variance": "batch_stats/{}/var",
}


def load_keras(architecture: str, file: Path | None = None) -> Backbone:
    """Loads the application without its top, downloaded by Keras or from a local .h5 weights file."""
    application, _ = choose("Keras application", architecture, APPLICATIONS)
    os.environ.setdefault("KERAS_BACKEND", "jax")
    try:
        import keras
    except ImportError as error:
        raise InputError('Keras weights need Keras. In the clone: pip install ".[keras]"') from error
    try:
        model = getattr(keras.applications, application)(include_top=False, weights=str(file or "imagenet"))
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the weights of {application}: {cause}. "
            f"Fetch its 'notop' .h5 file and pass it as keras/{architecture}@PATH."
        ) from error
    return from_keras(model, architecture)


def from_keras(model: Any, architecture: str) -> Backbone:
    """Converts a Keras application. Without a top, it gets a head of zeros."""
    _, preprocessing = choose("Keras application", architecture, APPLICATIONS)
    names = _renumbered([layer.name for layer in model.layers])
    tensors = {
        _VARIABLES.get(weight.name, "{}/" + weight.name).format(names[layer.name]): np.asarray(weight)
        for layer in model.layers
        for weight in layer.weights
    }
    options = {"num_classes": len(tensors.get(f"params/{HEAD}/bias", [0]))}
    expected = variable_shapes(create(architecture, **options), preprocessing.size)
    if HEAD not in names:
        tensors |= {key: np.zeros(shape.shape) for key, shape in expected.items() if f"/{HEAD}/" in key}
    return Backbone(architecture, options, fit_strictly(tensors, expected, model.name), preprocessing)


def _renumbered(names: list[str]) -> dict[str, str]:
    """Keras's automatic numbers run on from model to model; ours start at zero."""
    renamed = {name: name for name in names}
    for stem in ("conv2d", "batch_normalization"):
        numbers = {int(m[1] or 0): name for name in names if (m := re.fullmatch(stem + r"(?:_(\d+))?", name))}
        renamed |= {numbers[number]: numbered(stem, index) for index, number in enumerate(sorted(numbers))}
    return renamed
