"""Penalties on the flattened kernel W, of shape (taps * in, out): Bansal et al., NeurIPS 2018.

They ignore how filters overlap when shifted, so they do not make the convolution orthogonal.
Both use the smaller of W^T W and W W^T, whose least value is zero.
"""

import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.penalty.convolution import widen
from ortho_jax.penalty.geometry import split_groups
from ortho_jax.penalty.kernel import kernel_penalty

_POWER_ITERATIONS = 30


def kernel_orthogonality(kernel: jax.Array, groups: int, precision: lax.PrecisionLike) -> jax.Array:
    """||W^T W - I||^2, summed over groups."""
    return jax.vmap(lambda w: kernel_penalty(w, precision=precision))(_tall(kernel, groups)).sum()


def srip(kernel: jax.Array, groups: int, precision: lax.PrecisionLike) -> jax.Array:
    """The spectral norm of W^T W - I by power iteration, summed over groups."""

    def spectral_norm(matrix: jax.Array) -> jax.Array:
        gram = jnp.matmul(matrix.T, matrix, precision=precision)
        residual = gram - jnp.eye(len(gram), dtype=gram.dtype)

        def iterate(_: int, vector: jax.Array) -> jax.Array:
            image = jnp.matmul(lax.stop_gradient(residual), vector, precision=precision)
            return image / jnp.maximum(jnp.linalg.norm(image), 1e-30)

        start = jax.random.normal(jax.random.key(0), (len(gram),), gram.dtype)
        # The first step is outside, so that under `shard_map` the loop's input varies as its output does.
        vector = lax.fori_loop(1, _POWER_ITERATIONS, iterate, iterate(0, start))
        # As a bilinear form, because a norm has no gradient at an orthogonal kernel.
        return iterate(0, vector) @ jnp.matmul(residual, vector, precision=precision)

    return jax.vmap(spectral_norm)(_tall(kernel, groups)).sum()


def _tall(kernel: jax.Array, groups: int) -> jax.Array:
    matrices = split_groups(widen(kernel).reshape(-1, kernel.shape[-1]), groups)
    return matrices.mT if matrices.shape[-1] > matrices.shape[-2] else matrices


CRITERIA = {"kernel": kernel_orthogonality, "srip": srip}
