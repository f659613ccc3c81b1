"""A backbone as a scikit-learn transformer."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ortho_jax.backbones.encoder import Encoder
from ortho_jax.backbones.sources import Source, load_encoder
from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset, Stack
from ortho_jax.data.sources import read_images
from ortho_jax.errors import InputError, choose, listing
from ortho_jax.transfer.features.extraction import Extracted, extract
from ortho_jax.transfer.features.pooling import POOLINGS, View
from ortho_jax.transfer.recipes.recipe import Recipe

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"


class FeatureExtractor(TransformerMixin, BaseEstimator):
    """Turns images into feature vectors. It learns nothing from the data, so it cannot leak.

    `transform` takes an array of images, a list of images or of files, or a `Dataset`.

    Args:
      backbone: a run's workdir, published weights such as "timm/resnet18.a1_in1k", an `Encoder`, or a function
        from float32 images `(n, h, w, 3)` in [0, 1] to features `(n, d)`. "file.py:name" names either of the last two.
      image_size: by default, the size that the network was trained on, and 224 px for a function.
      pooling: "final" gives the vector that the network's head classifies. "early" gives the square roots of every
        map's mean, deviation and central mean, for the stem and each stage but the last, by default at half the size
        but at least 112 px. "stages" gives those of the stages at the full size, and again at a half and a quarter
        of it, averaged with the mirror image's. A backbone without stages always gives its final vector.
      module: as in `load_backbone`.
      cache: whether to keep the features on disk, by content, for later runs.

    >>> mean_colour = FeatureExtractor(lambda images: images.mean((1, 2)), image_size=8)
    >>> mean_colour.transform(np.ones((2, 8, 8, 3))).tolist()
    [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """

    _loaded: "_Loaded | None" = None

    def __init__(
        self,
        backbone: Source = DEFAULT_BACKBONE,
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

    def __sklearn_tags__(self) -> Tags:
        return dataclasses.replace(super().__sklearn_tags__(), requires_fit=False)

    @property
    def encoder(self) -> Encoder:
        """The loaded backbone. It is loaded again whenever `backbone` or `module` has been reassigned."""
        loaded = self._loaded
        if loaded is None or loaded.backbone is not self.backbone or loaded.module != self.module:
            loaded = self._loaded = _Loaded(self.backbone, self.module, load_encoder(self.backbone, self.module))
        return loaded.encoder

    def views(self) -> list[View]:
        """Returns the passes that each image makes through the network."""
        return choose("pooling", self.pooling, POOLINGS)(self.encoder, self.image_size)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Checks the settings, and loads the backbone afresh."""
        self._loaded = None
        self.views()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns float32 features, one row per image."""
        data = X if isinstance(X, Dataset) else read_images(X)
        if data.feature_names:
            raise InputError("A network needs images, but the data is a table of features.")
        if len(data) == 0:
            raise InputError("There are no images to take features of.")
        if data.stacks:
            log.info("Taking one picture of each case. CaseFeatures takes every slice and sequence.")
        return np.hstack([view.summary() for view in self.extract(pictures_of(data))])

    def extract(self, stacks: Sequence[Stack]) -> list[Extracted]:
        """Returns the features of stacks of slices, for each of `views`."""
        return [extract(self.encoder, view, stacks, cached=self.cache) for view in self.views()]

    def widths(self) -> list[tuple[int, ...]]:
        """Returns the number of features from each layer, for each of `views`."""
        grey = Stack(1, "grey", lambda positions: np.full((1, 1, 1, 1), 0.5, np.float32))
        return [extracted.widths for extracted in self.extract([grey])]

    def describe(self) -> str:
        """Returns a sentence on the features for a paper's methods section."""
        full, *reduced = self.views()
        if not set(self.encoder.stages) & set(full.layers):
            return (
                f"Each image was resized to {full.size} px, and its features were the frozen backbone's final vector."
            )
        sentence = (
            f"Each image was resized to {full.size} px, and its features were the square roots of the mean, standard "
            f"deviation and central mean of every map in the frozen backbone's layers {listing(full.layers)}"
        )
        if reduced:
            sentence += (
                f", and the same at {listing(view.size for view in reduced)} px, averaged with the mirror image's"
            )
        return f"{sentence}."

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns a name for each column, such as "layer2_112px_17"."""
        names = []
        for view, widths in zip(self.views(), self.widths(), strict=True):
            for layer, width in zip(view.layers, widths, strict=True):
                names += [f"{layer}_{view.size}px_{index}" for index in range(width)]
        return np.array(names, object)


@dataclasses.dataclass(frozen=True)
class _Loaded:
    backbone: Source
    module: str
    encoder: Encoder


def pictures_of(data: Dataset) -> list[Stack]:
    """Returns each case's one picture as a stack."""
    pictures = dataclasses.replace(data, stacks=())
    return [pictures.stack(index) for index in range(len(data))]


def extractor_for(
    recipe: Recipe, backbone: Source | None, image_size: int = 0, module: str = ""
) -> FeatureExtractor | None:
    """Returns the caching extractor whose features a recipe is made for, or None if there is no backbone."""
    if backbone is None:
        return None
    return FeatureExtractor(backbone, image_size or None, recipe.pooling, module=module, cache=True).fit()


def unseen_by(backbones: Iterable[Encoder | FeatureExtractor], data: Dataset) -> np.ndarray:
    """Returns the indices of the cases on whose patients none of the backbones has trained."""
    codes = data.image_codes()
    seen = np.zeros(len(data), bool)
    for backbone in backbones:
        encoder = backbone.encoder if isinstance(backbone, FeatureExtractor) else backbone
        seen |= np.isin(codes, encoder.seen_images)
    return splits.unseen(data.units, np.arange(len(data)), np.flatnonzero(seen))
