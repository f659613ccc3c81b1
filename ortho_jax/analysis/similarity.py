"""Correlations between a layer's feature maps (Chan 2023, section 3.3.2)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ortho_jax import models
from ortho_jax.analysis.distributions import Curve, density
from ortho_jax.backbones.backbone import Backbone
from ortho_jax.data.dataset import Images
from ortho_jax.errors import InputError
from ortho_jax.penalty.discovery import find_layers
from ortho_jax.penalty.layers import Layers
from ortho_jax.transfer.features import resized_batches


@dataclasses.dataclass(frozen=True)
class Similarity:
    """The absolute correlations of all pairs of maps. `mean` is None where no pair varies."""

    mean: float | None
    density: Curve
    constant_maps: int


class _Moments(NamedTuple):
    count: Any
    mean: Any
    scatter: Any
    low: Any
    high: Any


def convolutions(backbone: Backbone) -> Layers:
    size = backbone.preprocessing.size
    return find_layers(backbone.model, jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32), train=False)


def map_correlations(backbone: Backbone, images: Images, layers: Sequence[str]) -> dict[str, np.ndarray]:
    """Each layer's `numpy.corrcoef` of its maps, flattened over images and positions.

    Memory does not grow with the images. A constant map has NaN in its row and column.
    """
    size, variables = backbone.preprocessing.size, jax.device_put(backbone.variables)
    maps_of = functools.partial(models.activations, backbone.model, layers=layers)
    shapes = jax.eval_shape(maps_of, variables, jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32))

    def empty(channels: int) -> _Moments:
        zeros = np.zeros(channels, np.float32)
        return _Moments(
            np.float32(0), zeros, np.zeros((channels, channels), np.float32), zeros + np.inf, zeros - np.inf
        )

    moments = {name: empty(shape.shape[-1]) for name, shape in shapes.items()}
    for batch, count in resized_batches(images, range(len(images)), size):
        step = _accumulate(backbone.model, backbone.preprocessing, tuple(layers), moments, variables, batch, count)
        moments = jax.block_until_ready(step)
    correlations = {}
    for name in layers:
        _, _, scatter, low, high = map(np.asarray, moments[name])
        norms = np.where((high > low) & (scatter.diagonal() > 0), np.sqrt(scatter.diagonal()), np.nan)
        correlations[name] = (scatter / norms / norms[:, None]).clip(-1, 1)
    return correlations


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _accumulate(
    model: Any, preprocessing: Any, layers: tuple[str, ...], moments: Any, variables: Any, batch: jax.Array, count: int
) -> dict[str, _Moments]:
    maps = models.activations(model, variables, preprocessing(batch), layers)
    return {name: _merge(moments[name], maps[name], jnp.arange(len(batch)) < count) for name in layers}


def _merge(old: _Moments, maps: jax.Array, is_real: jax.Array) -> _Moments:
    """The pairwise update of Chan, Golub and LeVeque, which is stable in float32."""
    rows = maps.reshape(-1, maps.shape[-1])
    real = jnp.repeat(is_real, len(rows) // len(maps))[:, None]
    added = real.sum(dtype=jnp.float32)
    mean = jnp.where(real, rows, 0).sum(0) / added
    centred, shift, total = jnp.where(real, rows - mean[None], 0), mean - old.mean, old.count + added
    scatter = jnp.matmul(centred.T, centred, precision="highest") + jnp.outer(shift, shift) * (
        old.count * added / total
    )
    low = jnp.minimum(old.low, jnp.where(real, rows, jnp.inf).min(0))
    high = jnp.maximum(old.high, jnp.where(real, rows, -jnp.inf).max(0))
    return _Moments(total, old.mean + shift * added / total, old.scatter + scatter, low, high)


def feature_similarity(
    backbone: Backbone, images: Images, layers: Sequence[str] | None = None
) -> dict[str, Similarity]:
    """By layer; by default, for every convolution in order of depth. Constant maps are left out and counted."""
    if len(images) == 0:
        raise InputError("Feature similarity needs at least one image.")
    layers = [layer.name for layer in convolutions(backbone)] if layers is None else layers
    similarities = {}
    for name, matrix in map_correlations(backbone, images, layers).items():
        pairs = np.abs(matrix[np.triu_indices(len(matrix), 1)])
        pairs = pairs[np.isfinite(pairs)]
        mean = float(pairs.mean()) if len(pairs) else None
        similarities[name] = Similarity(mean, density(pairs, 0, 1), int(np.isnan(matrix.diagonal()).sum()))
    return similarities
