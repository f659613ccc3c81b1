"""A trained network as a scikit-learn transformer."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from ortho_jax import models, storage
from ortho_jax.backbones.backbone import HEAD, Backbone, Preprocessing, flatten
from ortho_jax.backbones.export import load_backbone
from ortho_jax.data import pixels, splits
from ortho_jax.data.dataset import Dataset, Images
from ortho_jax.data.sources import read_images
from ortho_jax.errors import InputError, choose
from ortho_jax.models.alexnet import AlexNet
from ortho_jax.progress import progress_bar
from ortho_jax.transfer import cache

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
_SMALLEST_REDUCED_SIZE = 48
_CACHE_LAYOUT = 1  # Raise it whenever the vector that `_pooled` gives an image changes.
_IMAGES_PER_STORE = 256


class FeatureExtractor(TransformerMixin, BaseEstimator):
    """Images to feature vectors. It learns nothing from the data, so it cannot leak.

    `transform` takes an array of images, a list of images or of files, or a `Dataset`.

    Args:
      backbone: a run's workdir, published weights such as "timm/resnet18.a1_in1k", or a `Backbone`.
      image_size: by default, the size that the network was trained on.
      pooling: "final" gives the vector that the network's head classifies. "stages" gives, for each
        stage but the last, the square roots of every map's mean, deviation and central mean: at
        the full size, and averaged with the mirror image's at a half and a quarter of it.
      module: as in `load_backbone`.
      cache: whether to keep the features on disk, by content, for later runs.
    """

    def __init__(
        self,
        backbone: storage.PathLike | Backbone = DEFAULT_BACKBONE,
        image_size: int | None = None,
        pooling: str = "final",
        *,
        module: str = "",
        cache: bool = False,
    ) -> None:
        self.backbone = backbone
        self.image_size = image_size
        self.pooling = pooling
        self.module = module
        self.cache = cache

    def __sklearn_tags__(self) -> Any:
        return dataclasses.replace(super().__sklearn_tags__(), requires_fit=False)

    def set_params(self, **params: Any) -> "FeatureExtractor":
        self.__dict__.pop("backbone_", None)
        return super().set_params(**params)

    def fit(self, X: Any = None, y: Any = None) -> "FeatureExtractor":
        """Checks the settings and loads the weights, once."""
        choose("pooling", self.pooling, dict.fromkeys(["final", "stages"]))
        if "backbone_" not in vars(self):
            loaded = self.backbone
            self.backbone_ = loaded if isinstance(loaded, Backbone) else load_backbone(loaded, self.module)
        return self

    def settings(self) -> dict[str, Any]:
        """What, besides the backbone, decides the features."""
        return {"image_size": self.image_size, "pooling": self.pooling}

    def uses_stages(self) -> bool:
        """A module of the user's has no known stages, so it always gives its final features."""
        return self.pooling == "stages" and self.fit().backbone_.architecture in models.MODELS

    def sizes(self) -> list[int]:
        """The sizes at which each image goes through the network."""
        backbone = self.fit().backbone_
        size = backbone.at_size(self.image_size).preprocessing.size
        # A network that flattens its maps takes no other size.
        if not self.uses_stages() or isinstance(backbone.model, AlexNet):
            return [size]
        smallest = max(_SMALLEST_REDUCED_SIZE, models.MODELS[backbone.architecture].min_size)
        return [size, *(reduced for reduced in (size // 2, size // 4) if reduced >= smallest)]

    def transform(self, X: Any) -> np.ndarray:
        """Float32 features, one row per image."""
        data = X if isinstance(X, Dataset) else read_images(X)
        if data.feature_names:
            raise InputError("A network needs images, but the data is a table of features.")
        backbone, (size, *reduced) = self.fit().backbone_, self.sizes()
        model, variables = backbone.model, jax.device_put(backbone.variables)
        # For a module of the user's, the weights do not tell whether its code has changed.
        key = weights_digest(backbone) if self.cache and backbone.architecture in models.MODELS else None

        def view(size: int, with_final: bool, with_stages: bool, mirrored: bool) -> np.ndarray:
            plan = model, backbone.at_size(size).preprocessing, with_final, with_stages, mirrored
            name = key and f"{key}-{size}-{with_final:d}{with_stages:d}{mirrored:d}-{_CACHE_LAYOUT}"
            try:
                return _extract(functools.partial(_pooled, *plan, variables), data, size, name)
            except flax.errors.ScopeParamShapeError as error:
                raise InputError(f"This network takes only {backbone.preprocessing.size} px images.") from error

        if not (key or self.uses_stages()):
            return view(size, True, False, False)
        # Both poolings at once, so that the cache serves whichever recipe comes next.
        full = view(size, True, True, False)
        width = backbone.variables["params"][HEAD]["kernel"].shape[0]
        if self.pooling == "final":
            return np.ascontiguousarray(full[:, :width])
        return np.concatenate([full[:, width:], *(view(s, False, True, True) for s in reduced)], axis=1)


def unseen_by(backbones: Iterable[Backbone], data: Dataset) -> np.ndarray:
    """The indices of the examples on whose patients none of the backbones has trained."""
    codes = data.image_codes()
    seen = [index for backbone in backbones for index in np.flatnonzero(np.isin(codes, backbone.seen_images))]
    return splits.unseen(data.units, np.arange(len(data)), np.array(seen, int))


def weights_digest(backbone: Backbone) -> str:
    built_in = backbone.architecture if backbone.architecture in models.MODELS else ""  # A user's file may move.
    hasher = hashlib.sha256(f"{built_in}{backbone.preprocessing}".encode())
    hasher.update(repr(sorted(backbone.options.items())).encode())
    for name, array in sorted(flatten(backbone.variables).items()):
        hasher.update(name.encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:32]


def _early_stages(model: Any) -> tuple[str, ...]:
    """The last stage serves the classes that the network was trained on, and transfers worst."""
    return model.stages[:-1] if isinstance(model, models.Network) else ()


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _pooled(
    model: Any,
    preprocessing: Preprocessing,
    with_final: bool,
    with_stages: bool,
    mirrored: bool,
    variables: Any,
    images: jax.Array,
) -> jax.Array:
    batch = preprocessing(jnp.concatenate([images, images[:, :, ::-1]]) if mirrored else images)
    names = [*["features"] * with_final, *_early_stages(model) * with_stages]
    parts = []
    for name, maps in models.activations(model, variables, batch, names).items():
        if name == "features":
            parts.append(maps.reshape(len(batch), -1))
            continue
        margin = maps.shape[1] // 4
        centre = maps[:, margin : maps.shape[1] - margin, margin : maps.shape[2] - margin]
        statistics = jnp.concatenate([maps.mean((1, 2)), maps.std((1, 2)), centre.mean((1, 2))], axis=1)
        parts.append(jnp.sqrt(statistics.reshape(-1, len(images), statistics.shape[1]).mean(0)))
    return jnp.concatenate(parts, axis=1)


def batch_size_for(size: int) -> int:
    """Fixed by the image size, so that an image's features do not depend on its company."""
    # On the CPU, larger batches gain less than the last one's padding costs.
    pixels_per_batch, most = (2**19, 50) if jax.default_backend() == "cpu" else (2**22, 256)
    return int(np.clip(pixels_per_batch // size**2, 1, most))


def resized_batches(images: Images, indices: Sequence[int], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of one shape, each with the number of its images that are not padding."""
    step = batch_size_for(size)
    for start in range(0, len(indices), step):
        chunk = indices[start : start + step]
        batch = np.zeros((step, size, size, 3), np.float32)
        batch[: len(chunk)] = [pixels.resize(images[index], size) for index in chunk]
        yield batch, len(chunk)


def _extract(network: Callable[[np.ndarray], jax.Array], data: Dataset, size: int, key: str | None) -> np.ndarray:
    digests = data.digests.tolist()
    vectors = cache.fetch(key, digests) if key else {}
    todo = list({digest: index for index, digest in enumerate(digests) if digest not in vectors}.values())
    chunk_size = max(1, _IMAGES_PER_STORE // batch_size_for(size)) * batch_size_for(size)
    with progress_bar(f"features at {size} px", len(todo), "image") as bar:
        for start in range(0, len(todo), chunk_size):
            chunk, outputs = todo[start : start + chunk_size], []
            for batch, count in resized_batches(data.images, chunk, size):
                outputs.append(network(batch))
                jax.block_until_ready(outputs[-2:-1])  # One batch runs while the next is resized.
                bar.update(count)
            rows = np.concatenate(outputs)[: len(chunk)]
            if not np.isfinite(rows).all():
                raise InputError("The backbone gives features that are not finite.")
            fresh = {digests[index]: row for index, row in zip(chunk, rows, strict=True)}
            vectors |= fresh
            if key:
                cache.store(key, fresh)
    return np.stack([vectors[digest] for digest in digests])
