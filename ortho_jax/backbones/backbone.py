"""Trained weights, together with the architecture and preprocessing that they need."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from ortho_jax.errors import InputError, listing
from ortho_jax.models.registry import create

HEAD = "predictions"
MAX_IMAGE_SIZE = 2048


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resizing to a square, then (x - mean) / std on values in [0, 1]."""

    size: int
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    def __call__(self, images: jax.Array) -> jax.Array:
        """Takes `(batch, height, width, 1 or 3)`, uint8 or float, and returns three channels."""
        images = to_unit_range(images)
        if images.shape[1:3] != (self.size, self.size):
            shape = (images.shape[0], self.size, self.size, images.shape[3])
            images = jax.image.resize(images, shape, "cubic").clip(0, 1)
        mean, std = (np.reshape(values, (1, 1, 1, 3)).astype(np.float32) for values in (self.mean, self.std))
        return (images - mean) / std


def to_unit_range(images: jax.Array) -> jax.Array:
    return images.astype(jnp.float32) / (255 if images.dtype == jnp.uint8 else 1)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A trained network.

    Attributes:
      architecture: a name for `models.create`.
      options: its other arguments, `num_classes` among them.
      variables: "params" and any "batch_stats", as NumPy arrays.
      classes: the names of the head's outputs, where known.
      seen_images: the `Dataset.image_codes` of those that it was trained or validated on, where known.
    """

    architecture: str
    options: Mapping[str, Any]
    variables: Mapping[str, Any] = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    seen_images: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)

    @property
    def model(self) -> nn.Module:
        return create(self.architecture, **self.options)

    def at_size(self, size: int | None) -> "Backbone":
        """The same network for images of another size; for 0 or None, its own."""
        if size and not 0 < size <= MAX_IMAGE_SIZE:
            raise InputError(f"The image size must be from 1 to {MAX_IMAGE_SIZE} px; got {size}.")
        resized = dataclasses.replace(self.preprocessing, size=size or self.preprocessing.size)
        return dataclasses.replace(self, preprocessing=resized)


def flatten(variables: Mapping[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(dict(variables), sep="/")


def variable_shapes(model: nn.Module, size: int) -> dict[str, jax.ShapeDtypeStruct]:
    """Each variable's shape by its "/"-joined path, at no cost."""
    images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    return flatten(jax.eval_shape(lambda x: model.init(jax.random.key(0), x, train=False), images))


def fit_strictly(
    tensors: Mapping[str, np.ndarray], expected: Mapping[str, Any], source: str, names: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Nests `tensors` as variables if they are exactly those expected. `names` are the source's own."""

    def named(key: str) -> str:
        return (names or {}).get(key, key)

    faults = {
        "missing": [named(key) for key in expected if key not in tensors],
        "spare": [named(key) for key in tensors if key not in expected],
        "misshapen": [
            f"{named(key)} {tensors[key].shape} for {wanted.shape}"
            for key, wanted in expected.items()
            if key in tensors and tensors[key].shape != wanted.shape
        ],
    }
    if any(faults.values()):
        details = "; ".join(f"{kind}: {listing(keys)}" for kind, keys in faults.items() if keys)
        raise InputError(f"The weights of {source} do not fit the model. Tensors {details}.")
    return traverse_util.unflatten_dict({k: np.asarray(tensors[k], v.dtype) for k, v in expected.items()}, sep="/")
