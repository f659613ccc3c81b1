"""Trained weights, together with the architecture and preprocessing that they need."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from ortho_jax import models, storage
from ortho_jax.backbones.encoder import Encoder, checked_size
from ortho_jax.errors import InputError, listing
from ortho_jax.models.alexnet import AlexNet
from ortho_jax.penalty.discovery import find_layers
from ortho_jax.penalty.layers import Layers

HEAD = "predictions"
BACKBONE_NAME = "backbone.safetensors"
SEEN_IMAGES = "seen_images"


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
    """Returns uint8 images as float32 in [0, 1], and float images as they are."""
    return images.astype(jnp.float32) / (255 if images.dtype == jnp.uint8 else 1)


@dataclasses.dataclass(frozen=True)
class Backbone(Encoder):
    """A trained Flax network, built in or the user's own.

    Attributes:
      architecture: a name for `models.create`.
      options: its other arguments, `num_classes` among them.
      variables: "params" and any "batch_stats", as NumPy arrays.
      classes: the names of the head's outputs, where known.
      seen_images: the `Dataset.image_codes` of those that it was trained or validated on, where known.
      reading: the `Preparation.to_json` of those images, where known.
    """

    architecture: str
    options: Mapping[str, Any]
    variables: Mapping[str, Any] = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    seen_images: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    reading: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def model(self) -> nn.Module:
        """The Flax module."""
        return models.create(self.architecture, **self.options)

    @property
    def size(self) -> int:  # type: ignore[override]
        """The side of the images that it was trained on."""
        return self.preprocessing.size

    @property
    def stages(self) -> tuple[str, ...]:  # type: ignore[override]
        """Every stage but the last, which serves the classes that it was trained on and transfers worst."""
        return self._family.stages[:-1] if self._family else ()

    @property
    def stem(self) -> str:  # type: ignore[override]
        """The layer before the first stage, in a family that names one."""
        return getattr(self._family, "stem_output", "")

    @property
    def min_size(self) -> int | None:  # type: ignore[override]
        """The smallest side that it takes. A network that flattens its maps takes only its own."""
        return self._family.min_size if self._family and not issubclass(self._family, AlexNet) else None

    @property
    def identity(self) -> str | None:  # type: ignore[override]
        """The digest, or None for a user's module, whose code may change while its weights stay."""
        return self.digest if self._family else None

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        """True, because it runs as a compiled program."""
        return True

    @property
    def source(self) -> str:  # type: ignore[override]
        """The architecture."""
        return self.architecture

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the weights, options and preprocessing. Saved classifiers hold it, so it must never change."""
        architecture = self.architecture if self._family else ""  # A user's file may move.
        size, mean, std = dataclasses.astuple(self.preprocessing)
        hasher = hashlib.sha256(f"{architecture}Preprocessing({size=}, {mean=}, {std=})".encode())
        hasher.update(repr(sorted(self.options.items())).encode())
        for name, array in sorted(flatten(self.variables).items()):
            hasher.update(name.encode())
            hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()[:32]

    @property
    def _family(self) -> type[models.Network] | None:
        return models.MODELS.get(self.architecture)

    @functools.cached_property
    def _variables_on_device(self) -> Any:
        return jax.device_put(self.variables)

    def encode(self, images: np.ndarray, layers: Sequence[str]) -> dict[str, jax.Array]:
        """Returns the named layers' outputs. Layers past the last of them are not computed."""
        return dict(zip(layers, self.fold(_only_outputs, None, images, layers), strict=True))

    def fold(
        self, update: Callable[..., Any], state: Any, images: np.ndarray, layers: Sequence[str], *more: Any
    ) -> Any:
        """Returns `update(state, outputs, *more)`, compiled together with the network."""
        preprocessing = dataclasses.replace(self.preprocessing, size=images.shape[1])
        # Extraction runs batches side by side, and on a few hundred images it mostly waits for the compiler.
        model = self.model.clone(direct_convolutions=True) if self._family else self.model
        try:
            return _run(model, preprocessing, tuple(layers), update, state, self._variables_on_device, images, more)
        except flax.errors.ScopeParamShapeError as error:
            raise InputError(f"This network cannot take {images.shape[1]} px images, only its own size.") from error

    def channels(self, images: np.ndarray, layers: Sequence[str]) -> list[int]:
        """Returns the length of the last axis of each named output, without running the network."""
        shapes = jax.eval_shape(
            functools.partial(models.activations, self.model, layers=layers), self.variables, images
        )
        return [shapes[layer].shape[-1] for layer in layers]

    def layer_names(self) -> list[str]:
        """Returns the name of every layer, in order of depth."""
        return models.layer_names(self.model, self.size)

    def convolutions(self) -> tuple[Any, Layers]:
        """Returns the parameters, and the convolutions in order of depth."""
        images = jax.ShapeDtypeStruct((1, self.size, self.size, 3), jnp.float32)
        return self.variables["params"], find_layers(self.model, images, train=False)

    def at_size(self, size: int | None) -> Self:
        """Returns the same network for images of another side; for 0 or None, its own."""
        resized = dataclasses.replace(self.preprocessing, size=checked_size(size or self.size))
        return dataclasses.replace(self, preprocessing=resized)

    def export(self, path: Path) -> None:
        """Writes the weights, architecture and preprocessing to one file."""
        description = {
            "kind": "backbone",
            "architecture": self.architecture,
            "options": dict(self.options),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "classes": self.classes,
            "reading": self.reading,
        }
        seen = {SEEN_IMAGES: self.seen_images} if len(self.seen_images) else {}
        storage.write_arrays(path, flatten(self.variables) | seen, description)

    def save(self, folder: Path, size: int) -> dict[str, Any]:
        """Exports the network into a classifier's folder."""
        self.export(folder / BACKBONE_NAME)
        return {"file": BACKBONE_NAME, "digest": self.digest}

    def matches(self, description: Mapping[str, Any]) -> bool:
        """Returns whether `save` described these same weights."""
        return description.get("digest") == self.digest


@functools.partial(jax.jit, static_argnames=("model", "preprocessing", "layers", "update"), donate_argnames="state")
def _run(
    model: nn.Module,
    preprocessing: Preprocessing,
    layers: tuple[str, ...],
    update: Callable[..., Any],
    state: Any,
    variables: Any,
    images: jax.Array,
    more: tuple[Any, ...],
) -> Any:
    outputs = models.activations(model, variables, preprocessing(images), layers)
    return update(state, [outputs[layer] for layer in layers], *more)


def _only_outputs(state: None, outputs: list[jax.Array]) -> list[jax.Array]:
    return outputs


def flatten(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested variables by their "/"-joined paths."""
    return traverse_util.flatten_dict(dict(variables), sep="/")


def variable_shapes(model: nn.Module, size: int) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns each variable's shape by its "/"-joined path, at no cost."""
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
