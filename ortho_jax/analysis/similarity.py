"""Correlations between a layer's feature maps (Chan 2023, section 3.3.2)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ortho_jax.analysis.distributions import Curve, density
from ortho_jax.backbones.encoder import Encoder
from ortho_jax.data.dataset import Images
from ortho_jax.errors import InputError
from ortho_jax.transfer.features.extraction import resized_batches


@dataclasses.dataclass(frozen=True)
class Similarity:
    """The absolute correlations of all pairs of maps. `mean` is None where no pair varies."""

    mean: float | None
    density: Curve
    constant_maps: int


class _Moments(NamedTuple):
    """What the correlations need of the positions seen so far. `scatter` sums the products of centred maps."""

    count: Any
    mean: Any
    scatter: Any
    low: Any
    high: Any


def map_correlations(backbone: Encoder, images: Images, layers: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns each layer's `numpy.corrcoef` of its maps, flattened over images and positions.

    Memory does not grow with the images. A constant map has NaN in its row and column.
    """
    if len(images) == 0:
        raise InputError("Feature similarity needs at least one image.")
    moments: list[_Moments] = []
    for batch, count in resized_batches((images[index] for index in range(len(images))), backbone.size):
        moments = moments or [_no_moments(channels) for channels in backbone.channels(batch, layers)]
        moments = jax.block_until_ready(
            backbone.fold(_accumulate, moments, batch, layers, np.arange(len(batch)) < count)
        )
    return {name: _correlations(own) for name, own in zip(layers, moments, strict=True)}


def _no_moments(channels: int) -> _Moments:
    zeros = np.zeros(channels, np.float32)
    return _Moments(np.float32(0), zeros, np.zeros((channels, channels), np.float32), zeros + np.inf, zeros - np.inf)


def _correlations(moments: _Moments) -> np.ndarray:
    _, _, scatter, low, high = map(np.asarray, moments)
    varies = (high > low) & (scatter.diagonal() > 0)
    norms = np.where(varies, np.sqrt(scatter.diagonal()), np.nan)
    return (scatter / norms / norms[:, None]).clip(-1, 1)


def _accumulate(moments: list[_Moments], maps: list[jax.Array], is_real: jax.Array) -> list[_Moments]:
    return [_merge(old, own, is_real) for old, own in zip(moments, maps, strict=True)]


def _merge(old: _Moments, maps: jax.Array, is_real: jax.Array) -> _Moments:
    """Adds a batch's real images, by the pairwise update of Chan, Golub and LeVeque, which is stable in float32."""
    rows = maps.reshape(-1, maps.shape[-1])
    real = jnp.repeat(is_real, len(rows) // len(maps))[:, None]
    added = real.sum(dtype=jnp.float32)
    mean = jnp.where(real, rows, 0).sum(0) / added
    centred = jnp.where(real, rows - mean[None], 0)
    shift = mean - old.mean
    total = old.count + added
    scatter = jnp.matmul(centred.T, centred, precision="highest")
    scatter += jnp.outer(shift, shift) * (old.count * added / total)
    low = jnp.minimum(old.low, jnp.where(real, rows, jnp.inf).min(0))
    high = jnp.maximum(old.high, jnp.where(real, rows, -jnp.inf).max(0))
    return _Moments(total, old.mean + shift * added / total, old.scatter + scatter, low, high)


def feature_similarity(backbone: Encoder, images: Images, layers: Sequence[str] | None = None) -> dict[str, Similarity]:
    """Returns how alike each layer's maps are. Constant maps are left out and counted.

    By default it takes every convolution in order of depth, or every output of a backbone that shows none.
    """
    if layers is None:
        layers = [layer.name for layer in backbone.convolutions()[1]] or backbone.layer_names()
    similarities = {}
    for name, matrix in map_correlations(backbone, images, layers).items():
        pairs = np.abs(matrix[np.triu_indices(len(matrix), 1)])
        pairs = pairs[np.isfinite(pairs)]
        mean = float(pairs.mean()) if len(pairs) else None
        similarities[name] = Similarity(mean, density(pairs, 0, 1), int(np.isnan(matrix.diagonal()).sum()))
    return similarities
