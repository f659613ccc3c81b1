"""The penalty of one kernel: reduces it, picks an algorithm and attaches the gradient."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from ortho_jax.errors import InputError, choose
from ortho_jax.penalty import convolution, geometry, polynomial
from ortho_jax.penalty.geometry import PerAxis

ValueAndGradient = tuple[jax.Array, jax.Array]

# The Fourier tables grow with the square of the taps; past this they outweigh what they save.
_MAX_TABLE_TAPS = 1024


def kernel_penalty(
    kernel: ArrayLike,
    strides: PerAxis = 1,
    *,
    dilation: PerAxis = 1,
    groups: int = 1,
    method: str = "auto",
    padding: PerAxis = None,
    precision: lax.PrecisionLike = "highest",
) -> jax.Array:
    """||Z - I||^2, where Z is the kernel's `self_convolution` (Wang et al., CVPR 2020).

    Args:
      kernel: shape `(*spatial, in / groups, out)`, as in Flax.
      strides: the layer's stride, one for all axes or one for each.
      dilation: the layer's kernel dilation.
      groups: the layer's number of feature groups.
      method: "conv" follows the definition, "fourier" works on its spectrum, and "auto" takes
        the fastest exact algorithm for the shape.
      padding: counts only the lags up to this multiple of the stride. The default counts all,
        which alone makes the penalty exact.
      precision: of the products. Below "highest", accelerators round them to fewer bits.

    Returns:
      A scalar in at least float32.

    >>> float(kernel_penalty(2 * jnp.eye(4).reshape(1, 1, 4, 4)))
    36.0
    """
    kernel = convolution.widen(kernel)
    geometry.check_kernel(kernel.shape, groups)
    choose("penalty method", method, METHODS)
    rank = kernel.ndim - 2
    steps = geometry.per_axis(strides, rank, "strides")
    gaps = geometry.per_axis(dilation, rank, "dilation")
    reach = None if padding is None else _lags_within(padding, steps, gaps)
    return _penalty(kernel, geometry.tap_strides(steps, gaps), groups, method, reach, precision)


def _lags_within(padding: PerAxis, steps: tuple[int, ...], gaps: tuple[int, ...]) -> tuple[int, ...]:
    widths = geometry.per_axis(padding, len(steps), "padding", 0)
    if any(width % step for width, step in zip(widths, steps, strict=True)):
        raise InputError(f"Padding {widths} must be a multiple of the stride {steps}, or lag 0 is lost.")
    return tuple(w // math.lcm(s, d) for w, s, d in zip(widths, steps, gaps, strict=True))


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5))
def _penalty(
    kernel: jax.Array,
    strides: tuple[int, ...],
    groups: int,
    method: str,
    reach: tuple[int, ...] | None,
    precision: lax.PrecisionLike,
) -> jax.Array:
    folded = geometry.fold_strides(kernel, strides)
    inputs, outputs = folded.shape[-2], folded.shape[-1] // groups
    # With more outputs than inputs, the smaller side's penalty differs only by a constant.
    by_rows = outputs > inputs and reach is None
    if reach is None:
        algorithm = functools.partial(METHODS[method], precision=precision, by_rows=by_rows)
    else:
        algorithm = functools.partial(convolution.value_and_gradient, precision=precision, padding=reach)
    penalty = _with_gradient(algorithm)
    if groups > 1:
        excess = jax.vmap(penalty)(geometry.split_groups(folded, groups)).sum()
    else:
        excess = penalty(folded)
    return excess + groups * (outputs - inputs) if by_rows else excess


def _with_gradient(algorithm: Callable[[jax.Array], ValueAndGradient]) -> Callable[[jax.Array], jax.Array]:
    """A tangent of <gradient, dK> serves forward and reverse mode alike."""

    @jax.custom_jvp
    def penalty(kernel: jax.Array) -> jax.Array:
        return algorithm(kernel)[0]

    @penalty.defjvp
    def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> ValueAndGradient:
        value, gradient = algorithm(*primals)
        return value, jnp.sum(gradient * tangents[0])

    return penalty


def _auto(kernel: jax.Array, precision: lax.PrecisionLike, by_rows: bool) -> ValueAndGradient:
    sizes = kernel.shape[:-2]
    if math.prod(sizes) == 1:
        return _gram(kernel, precision, by_rows)
    if math.prod(sizes) > _MAX_TABLE_TAPS:
        return _conv(kernel, precision, by_rows)
    # Interpolation amplifies rounding, which only full precision can afford.
    if polynomial.can_interpolate(sizes) and precision in ("highest", lax.Precision.HIGHEST):
        return polynomial.value_and_gradient(kernel, precision, polynomial.toom_cook_scheme(sizes), by_rows)
    return _fourier(kernel, precision, by_rows)


def _gram(kernel: jax.Array, precision: lax.PrecisionLike, by_rows: bool) -> ValueAndGradient:
    matmul = functools.partial(jnp.matmul, precision=precision)
    matrix = kernel.reshape(kernel.shape[-2:])
    gram = matmul(matrix, matrix.T) if by_rows else matmul(matrix.T, matrix)
    residual = gram - jnp.eye(len(gram), dtype=gram.dtype)
    gradient = matmul(residual, matrix) if by_rows else matmul(matrix, residual)
    return jnp.sum(residual**2), 4 * gradient.reshape(kernel.shape)


def _fourier(kernel: jax.Array, precision: lax.PrecisionLike, by_rows: bool) -> ValueAndGradient:
    scheme = polynomial.fourier_scheme(kernel.shape[:-2] or (1,))
    return polynomial.value_and_gradient(kernel, precision, scheme, by_rows)


def _conv(kernel: jax.Array, precision: lax.PrecisionLike, by_rows: bool) -> ValueAndGradient:
    value, gradient = convolution.value_and_gradient(kernel.mT if by_rows else kernel, precision)
    return value, gradient.mT if by_rows else gradient


METHODS: dict[str, Callable[..., ValueAndGradient]] = {"auto": _auto, "conv": _conv, "fourier": _fourier}
