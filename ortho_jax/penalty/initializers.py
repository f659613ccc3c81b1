"""Initialisers whose kernels start at the penalty's minimum."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ortho_jax.penalty import geometry
from ortho_jax.penalty.geometry import PerAxis
from ortho_jax.penalty.layers import Layer, Layers
from ortho_jax.penalty.tree import PyTree, gather_kernels, locate, replace_kernels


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


def orthogonal_init(key: jax.Array, params: PyTree, layers: Layers) -> PyTree:
    """Returns `params` with the kernels of `layers` redrawn at the penalty's minimum.

    Each kernel is drawn as by `orthogonal_kernel_init`, and keeps its layout and dtype. The other
    leaves are unchanged.

    >>> import flax.linen as nn, ortho_jax
    >>> model, images = nn.Conv(8, (3, 3), strides=2), jnp.zeros((1, 8, 8, 3))
    >>> layers = ortho_jax.find_layers(model, images)
    >>> params = orthogonal_init(jax.random.key(1), model.init(jax.random.key(0), images), layers)
    >>> float(ortho_jax.orthogonal_penalty(params, layers)) < 1e-9
    True
    """
    redrawn = {}
    names, keys = locate(params, layers), jax.random.split(key, len(layers))
    for name, layer, old, layer_key in zip(names, layers, gather_kernels(params, layers), keys, strict=True):
        layer.check_shape(old)
        # Without their paths, layers of one geometry share a compiled program.
        new = _draw(layer_key, dataclasses.replace(layer, path=""), old.dtype)
        on_devices = isinstance(old, jax.Array) and not isinstance(old, jax.core.Tracer) and old.committed
        redrawn[name] = jax.device_put(new, old.sharding) if on_devices else new
    return replace_kernels(params, redrawn)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw(key: jax.Array, layer: Layer, dtype: Any) -> jax.Array:
    init = orthogonal_kernel_init(layer.strides, dilation=layer.dilation, groups=layer.groups)
    kernels = jax.vmap(lambda key: init(key, layer.kernel_shape, dtype))(jax.random.split(key, layer.copies))
    return layer.as_stored(kernels)
