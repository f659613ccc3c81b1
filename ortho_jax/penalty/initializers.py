"""An initialiser whose kernels start at the penalty's minimum."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ortho_jax.penalty import geometry
from ortho_jax.penalty.geometry import PerAxis


def orthogonal_kernel_init(
    strides: PerAxis = 1, *, dilation: PerAxis = 1, groups: int = 1, transposed: bool = False
) -> jax.nn.initializers.Initializer:
    """A `kernel_init` for a convolution with this geometry; `transposed` is for `ConvTranspose`.

    A random orthogonal matrix fills the central taps that no stride makes overlap, and the rest
    are zero. At stride 1 this is the delta-orthogonal kernel of Xiao et al. 2018.

    >>> from ortho_jax import kernel_penalty
    >>> kernel = orthogonal_kernel_init(strides=2)(jax.random.key(0), (3, 3, 4, 16))
    >>> float(kernel_penalty(kernel, strides=2)) < 1e-9
    True
    """

    def init(key: jax.Array, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> jax.Array:
        geometry.check_kernel(shape, groups)
        *sizes, inputs, outputs = geometry.adjoint_shape(shape, groups) if transposed else shape
        steps = geometry.per_axis(strides, len(sizes), "strides")
        gaps = geometry.per_axis(dilation, len(sizes), "dilation")
        window = geometry.phase_counts(sizes, geometry.tap_strides(steps, gaps))
        matrices = jax.random.orthogonal(key, math.prod(window) * inputs, (groups,), m=outputs // groups)
        centre = jnp.moveaxis(matrices, 0, 1).reshape(*window, inputs, outputs)
        margins = [((size - w) // 2, (size - w + 1) // 2) for size, w in zip(sizes, window, strict=True)]
        kernel = jnp.pad(centre, [*margins, (0, 0), (0, 0)]).astype(dtype or jnp.float32)
        kernel = geometry.adjoint(kernel, groups) if transposed else kernel
        return kernel if out_sharding is None else jax.device_put(kernel, out_sharding)

    return init
