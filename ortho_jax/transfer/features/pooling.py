"""Which of an encoder's outputs become features, and how maps become vectors."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ortho_jax.backbones.encoder import FEATURES, Encoder, checked_size
from ortho_jax.models.network import centre_of

_EARLY_SIZE = 112  # On small medical images it scores as 224 px does, for a quarter of the arithmetic.
_SMALLEST_REDUCED_SIZE = 48


@dataclasses.dataclass(frozen=True)
class View:
    """One pass of the images through an encoder.

    Attributes:
      size: the side to which they are resized.
      layers: the outputs to pool.
      mirrored: whether each image's statistics are averaged with its mirror image's.
    """

    size: int
    layers: tuple[str, ...]
    mirrored: bool = False


def _one_layer(layer: str, encoder: Encoder, size: int | None) -> list[View]:
    return [View(checked_size(size or encoder.size), (layer,))]


def _stages(encoder: Encoder, size: int | None) -> list[View]:
    if not encoder.stages:
        return _one_layer(FEATURES, encoder, size)
    size = checked_size(size or encoder.size)
    reduced = [side for side in (size // 2, size // 4) if side >= _SMALLEST_REDUCED_SIZE and _takes(encoder, side)]
    return [View(size, encoder.stages), *(View(side, encoder.stages, mirrored=True) for side in reduced)]


def _early(encoder: Encoder, size: int | None) -> list[View]:
    if not encoder.stages:
        return _one_layer(FEATURES, encoder, size)
    reduced = max(_EARLY_SIZE, encoder.size // 2)
    if not size and reduced < encoder.size and _takes(encoder, reduced):
        size = reduced
    layers = (encoder.stem, *encoder.stages) if encoder.stem else encoder.stages
    return [View(checked_size(size or encoder.size), layers)]


def _takes(encoder: Encoder, size: int) -> bool:
    return encoder.min_size is not None and size >= encoder.min_size


# Saved classifiers name one of these, so none of them may ever change.
POOLINGS: dict[str, Callable[[Encoder, int | None], list[View]]] = {
    "final": functools.partial(_one_layer, FEATURES),
    "early": _early,
    "stages": _stages,
    "logits": functools.partial(_one_layer, "logits"),
}


@functools.partial(jax.jit, static_argnums=1)
def pool(outputs: Sequence[jax.Array], view: View) -> list[jax.Array]:
    """Returns a vector per image for each of a view's layers. A mirrored batch has the mirror images last.

    Vectors stay as they are. Maps and tokens give the signed square roots of their statistics, which evens out
    the long tails of activations.
    """
    pooled = []
    for layer, output in zip(view.layers, outputs, strict=True):
        is_vector = layer == FEATURES or output.ndim == 2
        values = output.reshape(len(output), -1) if is_vector else _statistics(output)
        if view.mirrored:
            values = values.reshape(2, -1, values.shape[1]).mean(0)
        pooled.append(values if is_vector else jnp.sign(values) * jnp.sqrt(jnp.abs(values)))
    return pooled


def _statistics(output: jax.Array) -> jax.Array:
    """Returns each channel's mean and standard deviation over the positions, and for maps its mean in the centre."""
    positions = tuple(range(1, output.ndim - 1))
    statistics = [output.mean(positions), output.std(positions)]
    if output.ndim == 4:
        statistics.append(centre_of(output).mean(positions))
    return jnp.concatenate(statistics, axis=1)


def pooling_gradient(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the gradient of each image's pooled maps times its row of `weights`, or 0 where that is not finite.

    Autodiff gives the same, but takes half a second to compile for the few images of a report.
    """
    axes = (1, 2)
    means, deviations = maps.mean(axes, keepdims=True), maps.std(axes, keepdims=True)
    in_centre = np.zeros((1, *maps.shape[1:3], 1), maps.dtype)
    centre_of(in_centre)[:] = 1
    central_means = centre_of(maps).mean(axes, keepdims=True)
    of_mean, of_deviation, of_centre = np.split(weights[:, None, None].astype(maps.dtype) / 2, 3, axis=-1)
    with np.errstate(all="ignore"):  # The square root of a silent map has no finite gradient.
        everywhere = of_mean / np.sqrt(np.abs(means)) + of_deviation / deviations**1.5 * (maps - means)
        central = np.where(in_centre, of_centre / np.sqrt(np.abs(central_means)), 0)
        gradient = everywhere / in_centre.size + central / in_centre.sum()
    return np.where(np.isfinite(gradient), gradient, 0)
