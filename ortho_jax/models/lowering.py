"""Faster spellings of convolution and pooling for XLA's CPU backend; others get the plain ones.

Every spelling is correct on every backend, so the choice can be made while tracing.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ortho_jax.models import tiled
from ortho_jax.models.fusion import materialize
from ortho_jax.models.tiled import Pads, output_size

Array = jax.Array

# Each product adds to the compile time, so a convolution is split into at most this many.
_MAX_PRODUCTS = 9
# Thinner inputs, such as RGB, are slow to gather and gain nothing from Winograd's method.
_MIN_CHANNELS = 16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _plain(x: Array) -> bool:
    """On an explicit mesh, JAX refuses to gather from a sharded batch."""
    return not on_cpu() or any(jax.typeof(x).sharding.spec)


def conv_general_dilated(x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any) -> Array:
    """Stands in for `lax.conv_general_dilated` in an undilated, ungrouped 2-D `nn.Conv`."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    pads = tuple((int(before), int(after)) for before, after in padding)
    if _plain(x):
        return lax.conv_general_dilated(x, kernel, strides, pads, **options)
    window, strides = kernel.shape[:2], tuple(strides)
    size = output_size(x, window, strides, pads)
    if window == (1, 1):
        (pixels,) = _shifts(x, window, strides, pads)
        return (pixels.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(len(x), *size, kernel.shape[3])
    if size[0] * size[1] <= _MAX_PRODUCTS:
        return _product_per_output(x, kernel, strides, pads)
    if x.shape[3] < _MIN_CHANNELS:
        return _thin_convolution(x, kernel, strides, pads)
    tile = tiled.winograd_tile(len(x), window, size)
    if tile and strides == (1, 1) and x.dtype.itemsize >= 4:
        return tiled.winograd(x, kernel, tile, pads)
    return tiled.patch_product(x, kernel, strides, pads)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _thin_convolution(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """XLA's own is the fastest forwards, but not with its gradient."""
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@_thin_convolution.defjvp
def _(strides: tuple[int, ...], pads: Pads, primals: Any, tangents: Any) -> Any:
    return jax.jvp(functools.partial(tiled.patch_product, strides=strides, pads=pads), primals, tangents)


def _shifts(x: Array, window: Sequence[int], strides: Sequence[int], pads: Pads) -> list[Array]:
    """For each tap of the window, what it sees at every output position."""
    rows, columns = output_size(x, window, strides, pads)
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    height, width = (rows - 1) * strides[0] + 1, (columns - 1) * strides[1] + 1
    return [
        lax.slice(x, (0, i, j, 0), (x.shape[0], i + height, j + width, x.shape[3]), (1, *strides, 1))
        for i, j in np.ndindex(*window[:2])
    ]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _product_per_output(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """On tiny maps most taps see only padding, so each output takes just those that do not."""
    size = output_size(x, kernel.shape, strides, pads)

    def overlaps(axis: int) -> list[tuple[slice, slice]]:
        starts = [output * strides[axis] - pads[axis][0] for output in range(size[axis])]
        spans = [(s, max(s, 0), min(s + kernel.shape[axis], x.shape[1 + axis])) for s in starts]
        return [(slice(low, high), slice(low - start, high - start)) for start, low, high in spans]

    outputs = []
    for (rows, tap_rows), (columns, tap_columns) in itertools.product(overlaps(0), overlaps(1)):
        weights = kernel[tap_rows, tap_columns].reshape(-1, kernel.shape[3])
        outputs.append(x[:, rows, columns].reshape(x.shape[0], len(weights)) @ weights)
    return jnp.stack(outputs, 1).reshape(x.shape[0], *size, kernel.shape[3])


def avg_pool(x: Array, size: int, stride: int, padding: int) -> Array:
    """As in Keras, padding does not count towards the average."""
    geometry = (size, size), (stride, stride), ((padding, padding),) * 2
    if _plain(x):
        return nn.avg_pool(x, *geometry, count_include_pad=False).astype(x.dtype)
    with jax.ensure_compile_time_eval():
        counts = sum(_shifts(jnp.ones((1, *x.shape[1:3], 1), x.dtype), *geometry))
    return materialize(functools.reduce(jnp.add, _shifts(x, *geometry)) / counts)


def max_pool(x: Array, padding: int) -> Array:
    """3x3 at stride 2, after padding with zeros."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    return nn.max_pool(x, (3, 3), (2, 2)) if _plain(x) else _max_pool(x)


_pool_shifts = functools.partial(_shifts, window=(3, 3), strides=(2, 2), pads=((0, 0), (0, 0)))


@jax.custom_jvp
def _max_pool(x: Array) -> Array:
    return functools.reduce(jnp.maximum, _pool_shifts(x))


@_max_pool.defjvp
def _max_pool_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """XLA scatters the gradient one element at a time; gathering it is ten times as fast."""
    (x,) = primals
    pooled = materialize(_max_pool(x))
    winner = jnp.zeros_like(pooled)
    for tap, shift in reversed(list(enumerate(_pool_shifts(x)))):  # The first wins a tie.
        winner = jnp.where(shift == pooled, tap, winner)
    winner = materialize(winner)
    batch, rows, columns, channels = pooled.shape

    def covering(maps: Array, up: int, left: int) -> Array:
        """For each 2x2 cell of the input, the window that starts `up` and `left` cells before it."""
        return jnp.pad(maps, [(0, 0), (up, 1 - up), (left, 1 - left), (0, 0)])[:, :, None, :, None]

    def gradient(cotangent: Array) -> Array:
        parts = []
        for up, left in np.ndindex(2, 2):
            i, j = np.ogrid[2 * up : 2 * up + 2, 2 * left : 2 * left + 2]
            taps = np.where((i < 3) & (j < 3), 3 * i + j, -1).astype(x.dtype).reshape(1, 1, 2, 1, 2, 1)
            parts.append(jnp.where(covering(winner, up, left) == taps, covering(cotangent, up, left), 0))
        cells = functools.reduce(jnp.add, parts).reshape(batch, 2 * rows + 2, 2 * columns + 2, channels)
        return cells[:, : x.shape[1], : x.shape[2]]

    return pooled, jax.linear_transpose(gradient, pooled)(tangents[0])[0]
