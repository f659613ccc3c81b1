"""The final classifier: stored without pickle, with all that it needs in one folder."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from scipy.special import softmax

from ortho_jax import storage
from ortho_jax.backbones.export import load_backbone, save_backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, listing
from ortho_jax.transfer.features import FeatureExtractor, weights_digest
from ortho_jax.transfer.linear import Linear

log = logging.getLogger(__name__)

CLASSIFIER_NAME = "classifier.safetensors"
BACKBONE_NAME = "backbone.safetensors"


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A feature extractor, or the names of ready-made features, and a calibrated linear model.

    Attributes:
      options: the intensity rules that the training images got.
      regions: whether the training images were cut out by masks or boxes.
    """

    classes: tuple[str, ...]
    model: Linear
    calibration: Linear
    extractor: FeatureExtractor | None
    feature_names: tuple[str, ...]
    options: ReadOptions
    regions: bool

    def read(self, source: storage.PathLike, path_column: str = "", image_root: str = "") -> Dataset:
        """Reads new images as the training images were read."""
        data = read(
            source, dataclasses.replace(self.options, path_column=path_column, image_root=image_root), labelled=False
        )
        if self.regions and not data.regions:
            raise InputError(
                "This classifier learnt from cut-out regions. Give a table with masks or boxes as the data."
            )
        if data.options.modality != self.options.modality:
            kinds = {"": "8-bit or mixed", "ct": "CT", "other": "deep, but not CT"}
            old, new = kinds[self.options.modality], kinds[data.options.modality]
            log.warning("The training images were %s, and these are %s. Predictions may not hold.", old, new)
        return data

    def predict(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Class names by the rule that was cross-validated, and probabilities with a column per class.

        The probabilities assume the training set's mix of classes. The default rule weights classes
        equally, so near the boundary it can name a rare class that is not the most probable one.
        """
        scores = self.model(self._features(data))
        return np.array(self.classes)[scores.argmax(1)], softmax(self.calibration(scores), axis=1)

    def _features(self, data: Dataset) -> np.ndarray:
        if self.extractor is not None:
            return self.extractor.transform(data)
        missing = [name for name in self.feature_names if name not in data.feature_names]
        if missing:
            raise InputError(f"This classifier takes a table of features, and the data lacks {listing(missing)}.")
        return data.features[:, [data.feature_names.index(name) for name in self.feature_names]]

    def save(self, folder: Path) -> None:
        extractor = None
        if self.extractor is not None:
            backbone = self.extractor.fit().backbone_
            save_backbone(backbone, folder / BACKBONE_NAME)
            extractor = {"backbone": weights_digest(backbone), "settings": self.extractor.settings()}
        arrays = {
            f"{part}/{name}": array
            for part in ("model", "calibration")
            for name, array in vars(getattr(self, part)).items()
            if array is not None
        }
        rules = {name: getattr(self.options, name) for name in ("modality", "window", "magnification")}
        description = {"classes": self.classes, "feature_names": self.feature_names, "regions": self.regions}
        storage.write_arrays(folder / CLASSIFIER_NAME, arrays, description | {"extractor": extractor, "options": rules})


def load_classifier(folder: storage.PathLike, module: str = "") -> Classifier:
    """Opens the workdir of a transfer, wherever it now lies. `module` is as in `load_backbone`."""
    folder = Path(folder).expanduser()
    if not (folder / CLASSIFIER_NAME).is_file():
        raise InputError(f"{folder} holds no {CLASSIFIER_NAME}. Give the workdir of a finished transfer.")
    arrays, description = storage.read_arrays(folder / CLASSIFIER_NAME)
    extractor = None
    if stored := description["extractor"]:
        if not (folder / BACKBONE_NAME).is_file():
            raise InputError(f"{folder} lacks {BACKBONE_NAME}, which must move with the classifier.")
        backbone = load_backbone(folder / BACKBONE_NAME, module)
        if weights_digest(backbone) != stored["backbone"]:
            raise InputError(f"{folder / BACKBONE_NAME} is not the network that this classifier was fitted on.")
        extractor = FeatureExtractor(backbone, **stored["settings"])
    model, calibration = (
        Linear(arrays[f"{part}/weights"], arrays[f"{part}/intercept"], arrays.get(f"{part}/bounds"))
        for part in ("model", "calibration")
    )
    return Classifier(
        tuple(description["classes"]),
        model,
        calibration,
        extractor,
        tuple(description["feature_names"]),
        ReadOptions(**description["options"]),
        description["regions"],
    )
