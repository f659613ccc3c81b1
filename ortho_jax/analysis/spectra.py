"""The singular values of convolutions, by FFT (Sedghi, Gupta and Long, ICLR 2019), strides included."""

import collections
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ortho_jax.penalty import geometry
from ortho_jax.penalty.geometry import PerAxis
from ortho_jax.penalty.layers import Layers
from ortho_jax.penalty.tree import gather_kernels, layer_penalties

_GRID = 4


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """An orthogonal layer has no excess penalty, and all its singular values are 1."""

    excess_penalty: float
    singular_values: np.ndarray


def singular_values(
    kernel: ArrayLike, strides: PerAxis = 1, *, outputs: PerAxis = _GRID, dilation: PerAxis = 1, groups: int = 1
) -> np.ndarray:
    """Returns those of the circular convolution with `outputs` positions per axis, largest first.

    Where a stride skips inputs altogether, the zeros that this adds are left out.

    >>> singular_values(np.ones((2, 1, 1)), outputs=2).round(6).tolist()
    [2.0, 0.0]
    """
    kernel = jnp.asarray(kernel, jnp.float32)
    geometry.check_kernel(kernel.shape, groups)
    rank = kernel.ndim - 2
    steps, gaps = geometry.per_axis(strides, rank, "strides"), geometry.per_axis(dilation, rank, "dilation")
    spectrum = np.asarray(_stride_one(kernel, steps, gaps, groups))
    for axis, size in enumerate(geometry.per_axis(outputs, rank, "outputs"), 1):
        # An FFT would cut off a kernel that is longer than the grid; sampling a finer one wraps it.
        fold = -(-spectrum.shape[axis] // size)
        spectrum = np.fft.fft(spectrum, size * fold, axis).take(range(0, size * fold, fold), axis)
    # A real kernel's matrices at opposite frequencies are conjugate, and so share their singular values.
    grid = spectrum.shape[1:-2]
    frequencies = collections.Counter(min(own, tuple(np.mod(np.negative(own), grid))) for own in np.ndindex(grid))
    values = [np.tile(_singular_values_of(spectrum[:, *own]), count) for own, count in frequencies.items()]
    return np.sort(np.concatenate(values, axis=None))[::-1]


def _singular_values_of(matrices: np.ndarray) -> np.ndarray:
    """Returns `numpy.linalg.svdvals`, by the faster way of the smaller Gram matrix in double precision."""
    matrices = matrices.astype(complex) if matrices.imag.any() else matrices.real.astype(float)
    tall = matrices if matrices.shape[-2] >= matrices.shape[-1] else matrices.mT
    return np.sqrt(np.linalg.eigvalsh(tall.mT.conj() @ tall).clip(0))


@jax.jit(static_argnums=(1, 2, 3))
def _stride_one(kernel: jax.Array, strides: tuple[int, ...], dilation: tuple[int, ...], groups: int) -> jax.Array:
    dilated = lax.pad(kernel, 0.0, [*((0, 0, gap - 1) for gap in dilation), (0, 0, 0), (0, 0, 0)])
    return geometry.split_groups(geometry.fold_strides(dilated, strides), groups)


def layer_spectra(params: Any, layers: Layers) -> dict[str, Spectrum]:
    """Returns each layer's spectrum on 4 output positions per axis, or 1 where all positions are alike."""
    penalties = layer_penalties(params, layers)
    spectra = {}
    for layer, stored in zip(layers, gather_kernels(params, layers), strict=True):
        outputs = [_GRID if size > 1 else 1 for size in layer.kernel_shape[:-2]]
        values = [
            singular_values(kernel, layer.strides, outputs=outputs, dilation=layer.dilation, groups=layer.groups)
            for kernel in layer.kernels(stored)
        ]
        spectra[layer.name] = Spectrum(float(penalties[layer.name]) - layer.minimum, np.concatenate(values))
    return spectra
