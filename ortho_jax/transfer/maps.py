"""Where in its picture a model found the evidence for a class."""

import copy
import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage
from skimage import transform

from ortho_jax.data import pixels
from ortho_jax.data.dataset import Dataset
from ortho_jax.transfer.features.cases import CaseFeatures
from ortho_jax.transfer.features.extraction import SLICE_SUMMARIES, encode, resized_batches
from ortho_jax.transfer.features.extractor import FeatureExtractor
from ortho_jax.transfer.features.pooling import View, pool
from ortho_jax.transfer.recipes.linear import Linear

_OCCLUSION_STEPS = 5  # A patch is two steps wide, so there are 4 x 4 of them.
_FINEST_GRID = 14  # Shallow maps are averaged to this many cells a side, as their single positions are noisy.


def evidence_maps(
    reader: CaseFeatures, models: Sequence[Linear], data: Dataset, indices: Sequence[int], classes: Sequence[int]
) -> list[np.ndarray]:
    """Returns a map of values from 0 to 1 over each case's picture, `data.images[index]`.

    It shows which parts of the picture raise a class's score above the others'. It says nothing about other
    slices and sequences, measurements or covariates.

    Args:
      reader: what made the models' features.
      models: one for each case, best one that was not fitted on it.
      data: the cases.
      indices: the positions in `data` of the cases to map.
      classes: for each case, the class to explain. It is ignored if there is one score, as for a number.
    """
    extractor = reader.extractor
    if extractor is None or reader.layout is None or len(indices) == 0:
        return []
    pictures = [data.images[index] for index in indices]
    views = extractor.views()
    widths = extractor.widths()
    weights = [
        _weights_of_picture(model, label, sum(map(sum, widths)), is_volume=reader.layout.volumes[0])
        for model, label in zip(models, classes, strict=True)
    ]
    if set(views[0].layers) & set(extractor.encoder.stages):
        grids = _by_gradients(extractor, views[0], pictures, np.array(weights)[:, : sum(widths[0])])
    else:
        grids = [_by_occlusion(extractor, picture, own) for picture, own in zip(pictures, weights, strict=True)]
    return [_heat(grid, picture.shape[:2]) for grid, picture in zip(grids, pictures, strict=True)]


def _weights_of_picture(model: Linear, label: int, width: int, *, is_volume: bool) -> np.ndarray:
    """Returns what each of one slice's features adds to the class's lead. The first sequence's columns come first."""
    weights = model.weights
    lead = weights[:, 0] if weights.shape[1] == 1 else weights[:, label] - weights.mean(1)
    summaries = len(SLICE_SUMMARIES) if is_volume else 1
    return lead[: summaries * width].reshape(summaries, width).sum(0)


def _by_gradients(
    extractor: FeatureExtractor, view: View, pictures: Sequence[np.ndarray], weights: np.ndarray
) -> list[np.ndarray]:
    """Returns each position's part in the score: the activations times their gradient, summed over the layers.

    The activations of a blank picture are taken off first, or the padding would light up every border.
    """
    both = [image for picture in pictures for image in (picture, _blank(picture))]
    batches = [
        [np.asarray(output)[:count] for output in encode(extractor.encoder, view, batch)]
        for batch, count in resized_batches(both, view.size)
    ]
    outputs = [np.concatenate(layer) for layer in zip(*batches, strict=True)]
    grids = []
    for index, own_weights in enumerate(weights):
        actual, blank = ([output[row : row + 1] for output in outputs] for row in (2 * index, 2 * index + 1))
        parts = map(_as_grid, _contributions(actual, blank, own_weights, view))
        resized = [transform.resize(part, (_FINEST_GRID,) * 2, order=1) * part.size for part in parts]
        grids.append(ndimage.gaussian_filter(np.sum(resized, axis=0), sigma=0.7))
    return grids


@functools.partial(jax.jit, static_argnums=3)
def _contributions(actual: list[jax.Array], blank: list[jax.Array], weights: jax.Array, view: View) -> list[jax.Array]:
    def score(outputs: list[jax.Array]) -> jax.Array:
        return jnp.concatenate(pool(outputs, view), axis=1)[0] @ weights

    gradients = jax.grad(score)(actual)
    products = []
    for own, base, gradient in zip(actual, blank, gradients, strict=True):
        change = own - base
        # What all positions share points nowhere, and would only draw the square of the central mean.
        change -= change.mean(range(1, own.ndim - 1), keepdims=True)
        products.append((change * gradient)[0])
    # The square root of a silent map has no finite gradient, but such a map adds nothing.
    return [jnp.where(jnp.isfinite(product), product, 0).sum(-1) for product in products]


def _blank(picture: np.ndarray) -> np.ndarray:
    """Returns one pixel of the picture's median colour."""
    return np.median(pixels.resize(picture, 32), (0, 1), keepdims=True)


def _as_grid(contributions: jax.Array) -> np.ndarray:
    """Returns a map as it is. Where tokens lie in the image is unknown, so they are spread evenly over it."""
    return np.asarray(contributions) if contributions.ndim == 2 else np.sum(np.asarray(contributions)).reshape(1, 1)


def _by_occlusion(extractor: FeatureExtractor, picture: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns how far the score falls when a patch takes the picture's median colour (Zeiler and Fergus 2014)."""
    size = extractor.views()[0].size
    image = pixels.resize(picture, size)
    edges = np.linspace(0, size, _OCCLUSION_STEPS + 1).round().astype(int)
    corners = list(itertools.product(range(_OCCLUSION_STEPS - 1), repeat=2))
    variants = np.repeat(image[None], 1 + len(corners), axis=0)
    for variant, (row, column) in zip(variants[1:], corners, strict=True):
        variant[edges[row] : edges[row + 2], edges[column] : edges[column + 2]] = _blank(picture)
    whole, *occluded = copy.copy(extractor).set_params(cache=False).transform(variants) @ weights
    falls, patches = np.zeros((2, _OCCLUSION_STEPS, _OCCLUSION_STEPS))
    for score, (row, column) in zip(occluded, corners, strict=True):
        falls[row : row + 2, column : column + 2] += whole - score
        patches[row : row + 2, column : column + 2] += 1
    return falls / patches


def _heat(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns how far each pixel's evidence lies above the median, as a share of the strongest."""
    above = transform.resize(grid - np.median(grid), shape, order=1, mode="edge").clip(0)
    return above / above.max() if above.max() > 0 else above
