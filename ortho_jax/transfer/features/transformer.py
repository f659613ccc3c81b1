"""A backbone as a scikit-learn transformer."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ortho_jax.backbones.sources import Source
from ortho_jax.transfer.features.extractor import Extractor
from ortho_jax.transfer.recipes.recipe import Recipe


class FeatureExtractor(Extractor, TransformerMixin, BaseEstimator):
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

    def __sklearn_tags__(self) -> Tags:
        return dataclasses.replace(super().__sklearn_tags__(), requires_fit=False)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Checks the settings, and loads the backbone afresh."""
        self._loaded = None
        self.views()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns float32 features, one row per image."""
        return super().transform(X)  # `set_output` reaches only a method that is defined here.

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns a name for each column, such as "layer2_112px_17"."""
        names = []
        for view, widths in zip(self.views(), self.widths(), strict=True):
            for layer, width in zip(view.layers, widths, strict=True):
                names += [f"{layer}_{view.size}px_{index}" for index in range(width)]
        return np.array(names, object)


def extractor_for(
    recipe: Recipe, backbone: Source | None, image_size: int = 0, module: str = ""
) -> FeatureExtractor | None:
    """Returns the caching extractor whose features a recipe is made for, or None if there is no backbone."""
    if backbone is None:
        return None
    return FeatureExtractor(backbone, image_size or None, recipe.pooling, module=module, cache=True).fit()
