"""Convolutions as matrix products of gathered patches, which XLA's CPU backend runs faster than its own."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ortho_jax.models.cpu.fusion import unfused
from ortho_jax.models.cpu.products import transform, weigh

Array = jax.Array
Pads = tuple[tuple[int, int], ...]

# With infinity, the points at which Winograd's tiles are evaluated.
_POINTS = (0, 1, -1, 2, -0.5, -2, 0.5)
# By the number of axes that the kernel spans. Rounding multiplies over them; these keep it near 3e-6.
_MAX_POINTS = {1: 8, 2: 6}
# With fewer tiles, transforming the kernel costs more than it saves.
_MIN_TILES = 32


def output_size(x: Array, window: Sequence[int], strides: Sequence[int], pads: Pads) -> list[int]:
    """Returns the rows and columns that sliding the window over `x` gives."""
    return [(x.shape[1 + a] + sum(pads[a]) - window[a]) // strides[a] + 1 for a in (0, 1)]


def shifts(x: Array, window: Sequence[int], strides: Sequence[int], pads: Pads) -> list[Array]:
    """For each tap of the window, what it sees at every output position."""
    rows, columns = output_size(x, window, strides, pads)
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    height, width = (rows - 1) * strides[0] + 1, (columns - 1) * strides[1] + 1
    return [
        lax.slice(x, (0, i, j, 0), (x.shape[0], i + height, j + width, x.shape[3]), (1, *strides, 1))
        for i, j in np.ndindex(*window[:2])
    ]


@functools.partial(jax.jit, static_argnums=(2, 3))
def patch_product(x: Array, kernel: Array, strides: tuple[int, ...], pads: Pads) -> Array:
    """One product, with a row for each output position."""
    size = output_size(x, kernel.shape, strides, pads)
    count = len(x) * size[0] * size[1]
    patches = _take_pixels(x, _places(x, kernel.shape[:2], strides, pads, size, count).T)
    return weigh(patches.reshape(count, -1), kernel.reshape(-1, kernel.shape[3])).reshape(len(x), *size, -1)


def winograd_tile(batch: int, window: Sequence[int], size: Sequence[int]) -> tuple[int, ...] | None:
    """The tile of outputs that needs fewest multiplications; None where `winograd` does not pay."""
    points = _MAX_POINTS.get(sum(taps > 1 for taps in window), 0)
    if max(window) >= points:
        return None
    tile = tuple(
        min(range(1, points - taps + 2), key=lambda side: -(-length // side) * (side + taps - 1))
        for taps, length in zip(window, size, strict=True)
    )
    return tile if batch * size[0] * size[1] >= _MIN_TILES * tile[0] * tile[1] else None


@functools.partial(jax.jit, static_argnums=(2, 3))
def winograd(x: Array, kernel: Array, tile: tuple[int, ...], pads: Pads) -> Array:
    """Stride 1 by minimal filtering (Lavin and Gray 2016): 36 products, not 144, for a 4x4 tile of a 3x3 kernel."""
    window, size = kernel.shape[:2], output_size(x, kernel.shape, (1, 1), pads)
    down, across = (-(-size[a] // tile[a]) for a in (0, 1))
    to_points, kernel_to_points, from_points = (
        np.kron(*pair).astype(x.dtype) for pair in zip(*map(_tables, window, tile, strict=True), strict=True)
    )
    # Odd, because rows that lie a power of two apart evict each other from the cache.
    count = len(x) * down * across | 1
    places = _places(x, [tile[a] + window[a] - 1 for a in (0, 1)], tile, pads, (down, across), count)
    points = transform(to_points, _take_pixels(x, places)).reshape(len(places), count, -1)
    products = weigh(points, transform(kernel_to_points, kernel).reshape(-1, *kernel.shape[2:]))
    outputs = transform(from_points, products).reshape(-1, kernel.shape[3])
    image, row, column = jnp.indices((len(x), *size), np.int32)
    which_tile = (image * down + row // tile[0]) * across + column // tile[1]
    return _take_pixels(outputs, (row % tile[0] * tile[1] + column % tile[1]) * count + which_tile)


def _tables(taps: int, tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One axis's transforms of the input, the kernel and the products."""
    count = tile + taps - 1

    def powers(columns: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: count - 1], columns, increasing=True), np.eye(columns)[-1]])

    return np.linalg.inv(powers(count)).T, powers(taps), powers(tile).T


def _places(
    x: Array, window: Sequence[int], steps: Sequence[int], pads: Pads, grid: Sequence[int], count: int
) -> Array:
    """The number of the pixel under each tap of each patch, `(taps, count)`; for padding, one past the last."""
    batch, height, width, _ = x.shape
    patch = jnp.arange(count, dtype=np.int32)[None]
    i, j = np.indices(window, np.int32).reshape(2, -1, 1)
    image = patch // (grid[0] * grid[1])
    row = patch // grid[1] % grid[0] * steps[0] + i - pads[0][0]
    column = patch % grid[1] * steps[1] + j - pads[1][0]
    inside = (image < batch) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return jnp.where(inside, (image * height + row) * width + column, batch * height * width)


def _gather(rows: Array, places: Array, mode: str) -> Array:
    layout = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,))
    return lax.gather(rows, places, layout, (1, rows.shape[1]), mode=mode, fill_value=0)


@jax.custom_jvp
def _take_rows(rows: Array, places: Array) -> Array:
    """For `places` of shape `(count, 1)`. A place past the end gives zeros. A gather is fast only alone."""

    def masked(rows: Array, places: Array, inside: Array) -> Array:
        taken = _gather(rows, places, "clip")
        return jnp.where(jnp.broadcast_to(inside, taken.shape) > 0, taken, 0)  # A boolean mask would not vectorise.

    return unfused(masked, rows, places, (places < len(rows)).astype(rows.dtype))


@_take_rows.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _take_rows(*primals), unfused(functools.partial(_gather, mode="fill"), tangents[0], primals[1])


def _take_pixels(x: Array, places: Array) -> Array:
    return _take_rows(x.reshape(-1, x.shape[-1]), places.reshape(-1, 1)).reshape(*places.shape, -1)
