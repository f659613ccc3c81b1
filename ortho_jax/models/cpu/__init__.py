"""Forms of convolution, pooling and batch norm that XLA's CPU backend runs faster than the plain ones.

They give the same results up to rounding, and `models.network.Builder` is their only caller.
"""

import os

import jax

from ortho_jax.models.cpu.batch_norm import BatchNorm
from ortho_jax.models.cpu.convolution import conv_general_dilated
from ortho_jax.models.cpu.fusion import materialize
from ortho_jax.models.cpu.pooling import avg_pool, max_pool

__all__ = ["BatchNorm", "applies_to", "avg_pool", "conv_general_dilated", "materialize", "max_pool"]


def applies_to(images: jax.Array) -> bool:
    """Whether a network should use these forms on `images`. `ORTHO_JAX_FAST_CPU=0` turns them off."""
    switched_on = os.environ.get("ORTHO_JAX_FAST_CPU") != "0"
    # On an explicit mesh, JAX refuses to gather from a sharded batch.
    sharded = any(jax.typeof(images).sharding.spec)
    return switched_on and jax.default_backend() == "cpu" and not sharded
