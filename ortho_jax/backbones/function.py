"""A user's function as a backbone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortho_jax.backbones.encoder import FEATURES, Encoder
from ortho_jax.errors import InputError


class FunctionEncoder(Encoder):
    """Wraps a function from float32 images `(n, h, w, 3)` in [0, 1] to features `(n, d)`.

    Nothing tells whether the function or its weights have changed, so its features are never cached.
    """

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self.function = function

    def encode(self, images: np.ndarray, layers: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the function's vectors under the name "features"."""
        returned = self.function(images)
        expected = f"Given {len(images)} images, a backbone function must return an array of shape ({len(images)}, d)"
        try:
            vectors = np.asarray(returned).astype(np.float32)
        except (TypeError, ValueError, RuntimeError) as error:  # PyTorch raises the last for a tensor with gradients.
            raise InputError(f"{expected}; got a {type(returned).__name__}: {error}") from error
        if vectors.ndim != 2 or len(vectors) != len(images) or vectors.size == 0:
            raise InputError(f"{expected}; got the shape {vectors.shape}.")
        return {FEATURES: vectors}
