"""Picks the fastest form of a convolution for its shape."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.models.cpu import tiled
from ortho_jax.models.cpu.products import weigh
from ortho_jax.models.cpu.tiled import Pads, output_size

Array = jax.Array

# Each product adds to the compile time, so a convolution is split into at most this many.
_MAX_PRODUCTS = 9
# Thinner inputs, such as RGB, are slow to gather and gain nothing from Winograd's method.
_MIN_CHANNELS = 16


def conv_general_dilated(
    x: Array, kernel: Array, strides: Sequence[int], padding: Any, *, direct: bool = False, **options: Any
) -> Array:
    """Stands in for `lax.conv_general_dilated` in an undilated, ungrouped 2-D `nn.Conv`.

    With `direct`, it gathers no patches on the way forwards.
    """
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    pads = tuple((int(before), int(after)) for before, after in padding)
    window, strides = kernel.shape[:2], tuple(strides)
    size = output_size(x, window, strides, pads)
    if window == (1, 1):
        (pixels,) = tiled.shifts(x, window, strides, pads)
        return weigh(pixels.reshape(-1, x.shape[3]), kernel[0, 0]).reshape(len(x), *size, kernel.shape[3])
    if size[0] * size[1] <= _MAX_PRODUCTS:
        return _product_per_output(x, kernel, strides, pads)
    if direct or x.shape[3] < _MIN_CHANNELS:
        return _direct_convolution(x, kernel, strides, pads)
    tile = tiled.winograd_tile(len(x), window, size)
    if tile and strides == (1, 1) and x.dtype.itemsize >= 4:
        return tiled.winograd(x, kernel, tile, pads)
    return tiled.patch_product(x, kernel, strides, pads)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _direct_convolution(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """Runs XLA's own forwards, but takes the gradient from `patch_product`, which is faster there."""
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@_direct_convolution.defjvp
def _(strides: tuple[int, ...], pads: Pads, primals: Any, tangents: Any) -> Any:
    return jax.jvp(functools.partial(tiled.patch_product, strides=strides, pads=pads), primals, tangents)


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
        outputs.append(weigh(x[:, rows, columns].reshape(x.shape[0], len(weights)), weights))
    return jnp.stack(outputs, 1).reshape(x.shape[0], *size, kernel.shape[3])
