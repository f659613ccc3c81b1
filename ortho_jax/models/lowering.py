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

Array = jax.Array
Pads = tuple[tuple[int, int], ...]

# Each product adds to the compile time, so a convolution is split into at most this many.
_MAX_PRODUCTS = 9
# Thinner inputs, such as RGB, make poor matrix products.
_MIN_CHANNELS = 16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def materialize(x: Array) -> Array:
    """The identity, but computed only once, and so is its cotangent.

    XLA recomputes cheap elementwise chains inside each consumer, which makes a residual stream
    quadratic in depth. It does not duplicate a division, and the barrier hides that this is by 1.
    """
    return x / lax.optimization_barrier(jnp.ones((), x.dtype)) if on_cpu() else x


def conv_general_dilated(x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any) -> Array:
    """Stands in for `lax.conv_general_dilated` in an undilated, ungrouped 2-D `nn.Conv`."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    pads = tuple((int(before), int(after)) for before, after in padding)
    if on_cpu():
        taps = kernel.shape[0] * kernel.shape[1]
        rows, columns = _output_size(x, kernel.shape, strides, pads)
        if taps > 1 and rows * columns <= _MAX_PRODUCTS:
            return _product_per_output(x, kernel, tuple(strides), pads)
        # XLA's gradient of a strided convolution multiplies mostly by zeros.
        if taps == 1 or (max(strides) > 1 and taps <= _MAX_PRODUCTS and x.shape[3] >= _MIN_CHANNELS):
            return _product_per_tap(x, kernel, tuple(strides), pads)
    return lax.conv_general_dilated(x, kernel, strides, pads, **options)


def _output_size(x: Array, window: Sequence[int], strides: Sequence[int], pads: Pads) -> list[int]:
    return [(x.shape[1 + a] + sum(pads[a]) - window[a]) // strides[a] + 1 for a in (0, 1)]


def _shifts(x: Array, window: Sequence[int], strides: Sequence[int], pads: Pads) -> list[Array]:
    """For each tap of the window, what it sees at every output position."""
    rows, columns = _output_size(x, window, strides, pads)
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    height, width = (rows - 1) * strides[0] + 1, (columns - 1) * strides[1] + 1
    return [
        lax.slice(x, (0, i, j, 0), (x.shape[0], i + height, j + width, x.shape[3]), (1, *strides, 1))
        for i, j in np.ndindex(*window[:2])
    ]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _product_per_tap(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    shifts = _shifts(x, kernel.shape, strides, pads)
    taps = kernel.reshape(-1, *kernel.shape[2:])
    products = [shift.reshape(-1, x.shape[3]) @ tap for shift, tap in zip(shifts, jnp.unstack(taps), strict=True)]
    return functools.reduce(jnp.add, products).reshape(*shifts[0].shape[:3], kernel.shape[3])


@functools.partial(jax.jit, static_argnums=(2, 3))
def _product_per_output(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """On tiny maps most taps see only padding, so each output takes just those that do not."""
    size = _output_size(x, kernel.shape, strides, pads)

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
    if not on_cpu():
        return nn.avg_pool(x, *geometry, count_include_pad=False).astype(x.dtype)
    with jax.ensure_compile_time_eval():
        counts = sum(_shifts(jnp.ones((1, *x.shape[1:3], 1), x.dtype), *geometry))
    return materialize(functools.reduce(jnp.add, _shifts(x, *geometry)) / counts)


def max_pool(x: Array, padding: int) -> Array:
    """3x3 at stride 2, after padding with zeros."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    return _max_pool(x) if on_cpu() else nn.max_pool(x, (3, 3), (2, 2))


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
