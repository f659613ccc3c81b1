"""Pooling as elementwise operations on shifted copies of the input."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ortho_jax.models.cpu.fusion import materialize
from ortho_jax.models.cpu.tiled import Pads, shifts

Array = jax.Array


def avg_pool(x: Array, window: tuple[int, int], strides: tuple[int, int], pads: Pads) -> Array:
    """Returns `nn.avg_pool` with `count_include_pad=False`."""
    with jax.ensure_compile_time_eval():
        counts = sum(shifts(jnp.ones((1, *x.shape[1:3], 1), x.dtype), window, strides, pads))
    return materialize(_window_sums(x, window, strides, pads) / counts)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _window_sums(x: Array, window: tuple[int, int], strides: tuple[int, int], pads: Pads) -> Array:
    return functools.reduce(jnp.add, shifts(x, window, strides, pads))


@_window_sums.defjvp
def _window_sums_jvp(window: Any, strides: Any, pads: Pads, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    """The gradient is a window sum too. Autodiff would pad once for each tap, which XLA does not vectorise."""
    (x,) = primals
    sums = _window_sums(x, window, strides, pads)

    def spacing(axis: int) -> tuple[int, int, int]:
        before = window[axis] - 1 - pads[axis][0]
        spanned = (sums.shape[1 + axis] - 1) * strides[axis] + 1
        return before, x.shape[1 + axis] + pads[axis][0] - spanned, strides[axis] - 1

    def gradient(cotangent: Array) -> Array:
        spread = lax.pad(cotangent, jnp.zeros((), x.dtype), [(0, 0, 0), spacing(0), spacing(1), (0, 0, 0)])
        return _window_sums(materialize(spread), window, (1, 1), ((0, 0), (0, 0)))

    return sums, jax.linear_transpose(gradient, sums)(tangents[0])[0]


_pool_shifts = functools.partial(shifts, window=(3, 3), strides=(2, 2), pads=((0, 0), (0, 0)))


@jax.custom_jvp
def max_pool(x: Array) -> Array:
    """Returns `nn.max_pool` over 3x3 windows at stride 2, without padding."""
    return functools.reduce(jnp.maximum, _pool_shifts(x))


@max_pool.defjvp
def _max_pool_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """XLA scatters the gradient one element at a time; gathering it is ten times as fast."""
    (x,) = primals
    pooled = materialize(max_pool(x))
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
