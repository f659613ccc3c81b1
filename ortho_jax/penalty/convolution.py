"""The definition of the penalty, by `lax.conv`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from ortho_jax.penalty.geometry import PerAxis, check_kernel, per_axis


def self_convolution(
    kernel: ArrayLike,
    strides: PerAxis = 1,
    *,
    padding: PerAxis = None,
    precision: lax.PrecisionLike = "highest",
) -> jax.Array:
    """Z = Conv(K, K, padding P, stride S), from Wang et al., CVPR 2020.

    `Z[u, i, j] = sum over t, c of K[t + S*u - P, c, i] * K[t, c, j]`. The convolution is
    orthogonal when Z is an identity matrix at the central lag and zero elsewhere.

    Args:
      kernel: shape `(*spatial, in, out)`.
      strides: the layer's stride, one for all axes or one for each.
      padding: P. The default, `(k - 1) // S * S`, reaches every lag at which filters overlap.
      precision: of the products.

    Returns:
      Z, of shape `(*lags, out, out)`, in at least float32.

    >>> self_convolution(jnp.ones((3, 1, 1)))[:, 0, 0].tolist()
    [1.0, 2.0, 3.0, 2.0, 1.0]
    """
    kernel = widen(kernel)
    check_kernel(kernel.shape)
    sizes = kernel.shape[:-2]
    steps = per_axis(strides, len(sizes), "strides")
    if padding is None:
        padding = [(size - 1) // step * step for size, step in zip(sizes, steps, strict=True)]
    return _correlate(kernel, kernel, steps, per_axis(padding, len(sizes), "padding", 0), precision)


def widen(kernel: ArrayLike) -> jax.Array:
    """The whole kernel, in float32 unless it is float64: sums of squares need more bits than bfloat16."""
    array = jnp.asarray(kernel)
    sharding = jax.typeof(array).sharding
    if any(sharding.spec):  # On an explicit mesh, JAX will not gather the channels unless told to.
        array = jax.sharding.reshard(array, sharding.update(spec=jax.P()))
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def value_and_gradient(
    kernel: jax.Array, precision: lax.PrecisionLike, padding: Sequence[int] | None = None
) -> tuple[jax.Array, jax.Array]:
    """The penalty of a stride-1 kernel and its gradient, in two convolutions."""
    rank = kernel.ndim - 2
    padding = [size - 1 for size in kernel.shape[:-2]] if padding is None else padding
    z = self_convolution(kernel, padding=padding, precision=precision)
    residual = z.at[tuple(padding)].add(-jnp.eye(kernel.shape[-1], dtype=z.dtype))
    # Z(-u) is Z(u) transposed, so both factors get the same gradient: take one, twice.
    transpose = jax.linear_transpose(
        lambda filters: _correlate(kernel, filters, (1,) * rank, padding, precision), kernel
    )
    return jnp.sum(residual**2), 4 * transpose(residual)[0]


def _correlate(
    images: jax.Array,
    filters: jax.Array,
    strides: Sequence[int],
    padding: Sequence[int],
    precision: lax.PrecisionLike,
) -> jax.Array:
    rank = len(strides)
    channels_last = (0, rank + 1, *range(1, rank + 1))
    layout = lax.ConvDimensionNumbers(channels_last, (rank + 1, rank, *range(rank)), channels_last)
    # Padded beforehand: XLA's CPU kernels fall back to a slow loop when the padding is wide.
    batch = jnp.pad(jnp.moveaxis(images, -1, 0), [(0, 0), *((p, p) for p in padding), (0, 0)])
    z = lax.conv_general_dilated(batch, filters, strides, "VALID", dimension_numbers=layout, precision=precision)
    return jnp.moveaxis(z, 0, -2)
