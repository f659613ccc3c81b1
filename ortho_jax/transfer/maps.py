"""Where in its picture a model found the evidence for a class."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage import transform

from ortho_jax.data import pixels
from ortho_jax.data.dataset import Dataset
from ortho_jax.transfer.features.cases import CaseFeatures
from ortho_jax.transfer.features.extraction import SLICE_SUMMARIES, encode, resized_batches
from ortho_jax.transfer.features.extractor import Extractor
from ortho_jax.transfer.features.pooling import View, pooling_gradient
from ortho_jax.transfer.recipes.blocks import spans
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
        by_layer = [np.array(weights)[:, span] for span in spans(widths[0])]
        grids = _by_gradients(extractor, views[0], pictures, by_layer)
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
    extractor: Extractor, view: View, pictures: Sequence[np.ndarray], weights: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Returns each position's part in the score, summed over the layers. `weights` has a row a picture for each layer.

    Only maps count. Where tokens lie in the image is unknown.
    """
    both = [image for picture in pictures for image in (picture, _blank(picture))]
    batches = [
        [np.asarray(output, np.float32)[:count] for output in encode(extractor.encoder, view, batch)]
        for batch, count in resized_batches(both, view.size)
    ]
    grids = np.zeros((len(pictures), _FINEST_GRID, _FINEST_GRID))
    for outputs, layer_weights in zip(map(np.concatenate, zip(*batches, strict=True)), weights, strict=True):
        if outputs.ndim == 4:
            for grid, part in zip(grids, _contributions(outputs[::2], outputs[1::2], layer_weights), strict=True):
                grid += transform.resize(part, grid.shape, order=1) * part.size
    return [ndimage.gaussian_filter(grid, sigma=0.7) for grid in grids]


def _contributions(maps: np.ndarray, blank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the activations times the score's gradient, summed over the channels.

    The activations of a blank picture are taken off first, or the padding would light up every border.
    """
    change = maps - blank
    # What all positions share points nowhere, and would only draw the square of the central mean.
    change -= change.mean((1, 2), keepdims=True)
    return np.vecdot(change, pooling_gradient(maps, weights))


def _blank(picture: np.ndarray) -> np.ndarray:
    """Returns one pixel of the picture's median colour."""
    return np.median(pixels.resize(picture, 32), (0, 1), keepdims=True)


def _by_occlusion(extractor: Extractor, picture: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns how far the score falls when a patch takes the picture's median colour (Zeiler and Fergus 2014)."""
    size = extractor.views()[0].size
    image = pixels.resize(picture, size)
    edges = np.linspace(0, size, _OCCLUSION_STEPS + 1).round().astype(int)
    corners = list(itertools.product(range(_OCCLUSION_STEPS - 1), repeat=2))
    variants = np.repeat(image[None], 1 + len(corners), axis=0)
    for variant, (row, column) in zip(variants[1:], corners, strict=True):
        variant[edges[row] : edges[row + 2], edges[column] : edges[column + 2]] = _blank(picture)
    uncached = copy.copy(extractor)
    uncached.cache = False
    whole, *occluded = uncached.transform(variants) @ weights
    falls, patches = np.zeros((2, _OCCLUSION_STEPS, _OCCLUSION_STEPS))
    for score, (row, column) in zip(occluded, corners, strict=True):
        falls[row : row + 2, column : column + 2] += whole - score
        patches[row : row + 2, column : column + 2] += 1
    return falls / patches


def _heat(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns how far each pixel's evidence lies above the median, as a share of the strongest."""
    above = transform.resize(grid - np.median(grid), shape, order=1, mode="edge").clip(0)
    return above / above.max() if above.max() > 0 else above
