"""Random flips, shifts, rotations and colour changes, on the device."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A random change of one image. The fields are those of a config's `augmentation`.

    Attributes:
      translation: the largest shift, as a share of the side.
      rotation: the largest angle, in degrees.
      flip: whether half of the images are mirrored left to right.
      vertical_flip: whether half of them are turned upside down.
      color: the largest relative change of brightness, of contrast and of saturation.
      interpolate: whether moved images are resampled bilinearly. Nearest pixels keep them sharp.
      function: your own `(key, image) -> image`, which is applied last.
    """

    translation: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    vertical_flip: bool = False
    color: float = 0.0
    interpolate: bool = True
    function: Callable[[jax.Array, jax.Array], jax.Array] | None = None

    def __call__(self, key: jax.Array, image: jax.Array) -> jax.Array:
        """Changes one image of shape `(height, width, channels)` with values in [0, 1]."""
        mirror, turn, down, across = jax.random.uniform(key, (4,), minval=-1)
        vertical_key, color_key, own_key = jax.random.split(jax.random.fold_in(key, 1), 3)
        if self.flip:
            image = jnp.where(mirror < 0, image[:, ::-1], image)
        if self.vertical_flip:
            image = jnp.where(jax.random.bernoulli(vertical_key), image[::-1], image)
        if self.translation or self.rotation:
            image = self._move(image, turn, down, across)
        if self.color:
            image = self._recolor(color_key, image)
        return self.function(own_key, image) if self.function else image

    def _move(self, image: jax.Array, turn: jax.Array, down: jax.Array, across: jax.Array) -> jax.Array:
        """Rotates and shifts by these shares, from -1 to 1, of the largest amounts. Edges are extended."""
        height, width = image.shape[:2]
        y, x = jnp.meshgrid(jnp.arange(height) - (height - 1) / 2, jnp.arange(width) - (width - 1) / 2, indexing="ij")
        angle = turn * jnp.deg2rad(self.rotation)
        rows = jnp.cos(angle) * y - jnp.sin(angle) * x + (height - 1) / 2 + down * self.translation * height
        columns = jnp.sin(angle) * y + jnp.cos(angle) * x + (width - 1) / 2 + across * self.translation * width
        order = 1 if self.interpolate else 0
        return jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], order, "nearest"), 2, 2)(image)

    def _recolor(self, key: jax.Array, image: jax.Array) -> jax.Array:
        brightness, contrast, saturation = 1 + self.color * jax.random.uniform(key, (3,), minval=-1)
        grey = image.mean(axis=2, keepdims=True)
        image = grey + saturation * (image - grey)
        image = grey.mean() + contrast * (image - grey.mean())
        return (brightness * image).clip(0, 1)
