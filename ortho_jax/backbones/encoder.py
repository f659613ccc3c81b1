"""The interface through which everything else uses a backbone."""

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ortho_jax.errors import InputError
from ortho_jax.penalty.layers import Layers

FEATURES = "features"
MAX_IMAGE_SIZE = 2048

_PROBE_TOLERANCE = 0.05  # Relative. Another device or precision stays well inside it, and other weights do not.


class Encoder(abc.ABC):
    """Turns a batch of images into named feature maps or vectors. A subclass need only define `encode`.

    Attributes:
      size: the side of the square images that it is made for, in pixels.
      stages: the names of its early maps, shallow to deep. The default recipe pools these if there are
        any, and otherwise takes the vector named "features".
      stem: the name of a map before the first stage that is worth pooling too, if there is one.
      min_size: the smallest side at which the stages can be computed; None if only `size` will do.
      identity: a text that changes whenever its outputs would. Without one, its features are not cached.
      seen_images: the `Dataset.image_codes` of the images that it was trained on, where known.
      thread_safe: whether several threads may call `encode` at once, which is faster on a CPU.
      source: "file.py:name", if it was imported by that name.
    """

    size: int = 224
    stages: tuple[str, ...] = ()
    stem: str = ""
    min_size: int | None = None
    identity: str | None = None
    seen_images: np.ndarray = np.zeros(0, np.uint64)
    thread_safe: bool = False
    source: str = ""

    @abc.abstractmethod
    def encode(self, images: np.ndarray, layers: Sequence[str]) -> Mapping[str, Any]:
        """Returns at least the named outputs for float32 images `(n, side, side, 3)` in [0, 1].

        Each is a NumPy or JAX array with channels last: vectors `(n, c)`, tokens `(n, t, c)` or maps
        `(n, h, w, c)`. The output named "features" is the final vector of each image.
        """

    def fold(
        self, update: Callable[..., Any], state: Any, images: np.ndarray, layers: Sequence[str], *more: Any
    ) -> Any:
        """Returns `update(state, outputs, *more)`, where `update` is a JAX function of a list of the layers' outputs.

        A JAX network runs both as one program, which need not hold all those maps at once. It uses up `state`.
        """
        outputs = self.encode(images, layers)
        return update(state, [outputs[layer] for layer in layers], *more)

    def channels(self, images: np.ndarray, layers: Sequence[str]) -> list[int]:
        """Returns the length of the last axis of each named output."""
        outputs = self.encode(images, layers)
        return [outputs[layer].shape[-1] for layer in layers]

    def layer_names(self) -> list[str]:
        """Returns the names that `encode` takes."""
        return [*self.stages, FEATURES]

    def convolutions(self) -> tuple[Any, Layers]:
        """Returns the parameters and the convolutions among them, for an encoder whose kernels can be analysed."""
        return {}, Layers(())

    def at_size(self, size: int | None) -> Self:
        """Returns the same encoder for images of another side; for 0 or None, its own."""
        resized = copy.copy(self)
        resized.size = checked_size(size or self.size)
        return resized

    def save(self, folder: Path, size: int) -> dict[str, Any]:
        """Writes what can be stored of the encoder, and returns a description that JSON can hold.

        Code cannot be stored, so by default this only notes its name and its answer to fixed images of this size.
        """
        return {"code": Path(self.source).name or "file.py:name", "size": size, "probe": self._probe(size).tolist()}

    def matches(self, description: Mapping[str, Any]) -> bool:
        """Returns whether `save` described this same encoder."""
        stored, answer = np.array(description["probe"]), self._probe(description["size"])
        if stored.shape != answer.shape:
            return False
        return bool(np.linalg.norm(answer - stored) <= _PROBE_TOLERANCE * np.linalg.norm(stored))

    def _probe(self, size: int) -> np.ndarray:
        side = np.linspace(0, 1, size)
        rows, columns, channels = np.meshgrid(side, side, [1, 2, 3], indexing="ij")
        waves = (0.5 + 0.5 * np.sin(20 * channels * rows**2 + 9 * columns)).astype(np.float32)
        images = np.stack([waves, waves.swapaxes(0, 1) ** 2])
        return np.ravel(self.encode(images, [FEATURES])[FEATURES]).astype(np.float64)


def checked_size(size: int) -> int:
    """Returns the side of an image, or raises an error if no encoder should be given it."""
    if not 0 < size <= MAX_IMAGE_SIZE:
        raise InputError(f"The image size must be from 1 to {MAX_IMAGE_SIZE} px; got {size}.")
    return size
