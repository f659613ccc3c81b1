"""A backbone and a pooling, which together turn images into vectors."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ortho_jax.backbones.encoder import Encoder
from ortho_jax.backbones.sources import Source, load_encoder
from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset, Stack
from ortho_jax.data.sources import read_images
from ortho_jax.errors import InputError, choose, listing
from ortho_jax.transfer.features.extraction import Extracted, extract
from ortho_jax.transfer.features.pooling import POOLINGS, View

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"


class Extractor:
    """Turns images into feature vectors. The arguments are those of `FeatureExtractor`.

    A saved classifier uses this one, so that a prediction need not wait for scikit-learn to load.
    """

    _loaded: _Loaded | None = None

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
        return [extracted.widths for extracted in self.extract([])]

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


@dataclasses.dataclass(frozen=True)
class _Loaded:
    backbone: Source
    module: str
    encoder: Encoder


def pictures_of(data: Dataset) -> list[Stack]:
    """Returns each case's one picture as a stack."""
    pictures = dataclasses.replace(data, stacks=())
    return [pictures.stack(index) for index in range(len(data))]


def unseen_by(backbones: Iterable[Encoder | Extractor], data: Dataset) -> np.ndarray:
    """Returns the indices of the cases on whose patients none of the backbones has trained."""
    codes = data.image_codes()
    seen = np.zeros(len(data), bool)
    for backbone in backbones:
        encoder = backbone.encoder if isinstance(backbone, Extractor) else backbone
        seen |= np.isin(codes, encoder.seen_images)
    return splits.unseen(data.units, np.arange(len(data)), np.flatnonzero(seen))
