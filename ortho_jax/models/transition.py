"""The transition module of Akbar et al. 2017, between convolutional and dense layers."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from ortho_jax.models import cpu
from ortho_jax.models.network import Array, Builder

KERNEL_SIZES = (3, 5, 7)


def transition(net: Builder, x: Array, filters: int, pooling: bool, sizes: Sequence[int] = KERNEL_SIZES) -> Array:
    """The module's layers, for use inside a `Network`."""
    branches = []
    for size in sizes:
        prefix = f"transition_{size}x{size}_"
        maps = net.norm_relu(net.conv(x, f"{prefix}conv", filters, size, stride=2), prefix)
        branches.append(net.global_pool(maps) if pooling else net.flatten(maps))
    return net.concat(branches, "transition")


class TransitionModule(nn.Module):
    """Parallel convolutions at stride 2, each with batch norm, ReLU and a global average.

    The paper gives no padding and no join; this uses SAME padding and concatenates.

    Attributes:
      filters: in each branch.
      kernel_sizes: one branch for each.
      pooling: without it, the maps are flattened instead of averaged.

    >>> import jax
    >>> vectors, _ = TransitionModule(8).init_with_output(jax.random.key(0), jnp.ones((2, 6, 6, 4)))
    >>> vectors.shape
    (2, 24)
    """

    filters: int
    kernel_sizes: Sequence[int] = KERNEL_SIZES
    pooling: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, maps: Array, train: bool = False) -> Array:
        net = Builder(train, width=1.0, dtype=self.dtype, momentum=0.9, epsilon=1e-5, fast_cpu=cpu.applies_to(maps))
        return transition(net, maps, self.filters, self.pooling, self.kernel_sizes)
