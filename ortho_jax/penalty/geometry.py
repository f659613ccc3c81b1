"""Reduces any convolution to a stride-1, undilated, ungrouped one with the same penalty."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ortho_jax.errors import InputError

PerAxis = int | Sequence[int] | None


def per_axis(value: PerAxis, rank: int, name: str, minimum: int = 1) -> tuple[int, ...]:
    """Spells out a stride, dilation or padding for each spatial axis. None means 1, as in Flax."""
    values = np.asarray(1 if value is None else value)
    integers = values.size == 0 or values.dtype.kind in "iu"
    if values.shape not in ((), (rank,)) or not integers or (values < minimum).any():
        raise InputError(f"{name} must be one integer >= {minimum}, or {rank} of them; got {value}.")
    return tuple(int(entry) for entry in np.broadcast_to(values, (rank,)))


def check_kernel(shape: Sequence[int], groups: int = 1) -> None:
    """Refuses what cannot be a `(*spatial, in, out)` kernel in `groups` groups."""
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"A kernel has shape (*spatial, in, out); got {tuple(shape)}.")
    if groups < 1 or shape[-1] % groups:
        raise InputError(f"{shape[-1]} output channels do not divide into {groups} groups.")


def tap_strides(strides: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """The stride counted in taps: dilated taps overlap only at lags that both steps reach."""
    return tuple(s // math.gcd(s, d) for s, d in zip(strides, dilation, strict=True))


def phase_counts(sizes: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """How many neighbouring taps on each axis never meet at any lag."""
    return tuple(min(size, stride) for size, stride in zip(sizes, strides, strict=True))


def fold_strides(kernel: jax.Array, strides: Sequence[int]) -> jax.Array:
    """Moves the stride's phases into the input channels, leaving a stride-1 kernel."""
    *sizes, _, outputs = kernel.shape
    phases = phase_counts(sizes, strides)
    taps = [-(-size // count) for size, count in zip(sizes, phases, strict=True)]
    padding = [(0, t * p - size) for t, p, size in zip(taps, phases, sizes, strict=True)]
    interleaved = [n for pair in zip(taps, phases, strict=True) for n in pair]
    split = jnp.pad(kernel, [*padding, (0, 0), (0, 0)]).reshape(*interleaved, -1)
    rank = len(sizes)
    taps_first = split.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), 2 * rank)
    return taps_first.reshape(*taps, -1, outputs)


def split_groups(kernel: jax.Array, groups: int) -> jax.Array:
    """`(*spatial, in, out)` to `(groups, *spatial, in, out / groups)`."""
    return jnp.moveaxis(kernel.reshape(*kernel.shape[:-1], groups, -1), -2, 0)


def adjoint_shape(shape: Sequence[int], groups: int) -> tuple[int, ...]:
    """Returns the shape that `adjoint` gives a kernel of this shape."""
    return (*shape[:-2], shape[-1] // groups, shape[-2] * groups)


def adjoint(kernel: jax.Array, groups: int) -> jax.Array:
    """Swaps inputs and outputs within each group, which turns a transposed convolution into a plain one."""
    grouped = kernel.reshape(*kernel.shape[:-1], groups, -1)
    return grouped.swapaxes(-3, -1).reshape(adjoint_shape(kernel.shape, groups))
