"""Random translation, rotation and flip, on the device."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The largest shift as a share of the side, the largest angle in degrees, and horizontal flips."""

    translation: float = 0.0
    rotation: float = 0.0
    flip: bool = False

    def __call__(self, key: jax.Array, image: jax.Array) -> jax.Array:
        """One float image `(height, width, channels)`, resampled bilinearly with its edges extended."""
        mirror, turn, down, across = jax.random.uniform(key, (4,), minval=-1)
        if self.flip:
            image = jnp.where(mirror < 0, image[:, ::-1], image)
        if not (self.translation or self.rotation):
            return image
        height, width = image.shape[:2]
        y, x = jnp.meshgrid(jnp.arange(height) - (height - 1) / 2, jnp.arange(width) - (width - 1) / 2, indexing="ij")
        angle = turn * jnp.deg2rad(self.rotation)
        rows = jnp.cos(angle) * y - jnp.sin(angle) * x + (height - 1) / 2 + down * self.translation * height
        columns = jnp.sin(angle) * y + jnp.cos(angle) * x + (width - 1) / 2 + across * self.translation * width
        return jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], 1, "nearest"), 2, 2)(image)
