"""The final classifier: stored without pickle, with all that it needs in one folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ortho_jax import storage
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError
from ortho_jax.scoring.decision import Decision
from ortho_jax.transfer.familiarity import Familiarity, sample_rows
from ortho_jax.transfer.features.cases import CaseFeatures, Layout
from ortho_jax.transfer.recipes.blocks import Features
from ortho_jax.transfer.recipes.linear import Linear
from ortho_jax.transfer.traces import Traces

if TYPE_CHECKING:  # A classifier of a table needs no JAX.
    from ortho_jax.backbones.backbone import Backbone
    from ortho_jax.backbones.sources import Source
    from ortho_jax.transfer.features.extractor import Extractor

CLASSIFIER_NAME = "classifier.safetensors"
FAMILIARITY_NAME = "familiarity.safetensors"  # In the workdir of a training run.


@dataclasses.dataclass(frozen=True)
class Head:
    """The model of one outcome. A classifier of several findings has a head for each, named after it."""

    name: str
    model: Any
    decision: Decision


@dataclasses.dataclass(frozen=True)
class Applied:
    """What a classifier makes of new cases. Each array has a row for each case.

    Attributes:
      scores: for each head, the scores that its decision takes.
      unfamiliar: whether a case is unlike the training cases. None if the classifier cannot tell.
      trained_on: whether it, or a mirrored, resized or re-saved copy, was among the training cases.
        That includes the images on which the backbone was trained, if they are unchanged.
      patient_trained_on: whether a training case had the same patient id.
    """

    scores: list[np.ndarray]
    unfamiliar: np.ndarray | None
    trained_on: np.ndarray
    patient_trained_on: np.ndarray


@dataclasses.dataclass(frozen=True)
class Classifier:
    """The whole way from a user's files to predictions.

    Attributes:
      preparation: how the training cases were read.
      features: how they became features.
      record: what else the run wanted kept, such as its scores. JSON must be able to hold it.
      traces: what lets it recognise its training cases.
      familiar_features: the features that `familiarity` judges, if they are not those of the heads.
    """

    preparation: Preparation
    features: CaseFeatures
    heads: tuple[Head, ...]
    familiarity: Familiarity | None = None
    record: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    traces: Traces = dataclasses.field(default_factory=Traces, repr=False)
    familiar_features: CaseFeatures | None = None

    @classmethod
    def fitted(
        cls,
        reader: CaseFeatures,
        features: Features,
        data: Dataset,
        heads: Sequence[Head],
        record: Mapping[str, Any] | None = None,
    ) -> Self:
        """Returns the classifier whose `heads` were fitted on `features`, which `reader` made of `data`."""
        familiarity = Familiarity.fit(features, data.units)
        return cls(data.preparation, reader, tuple(heads), familiarity, record or {}, Traces.of(data))

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes or of the findings; none for a continuous outcome."""
        if self.heads[0].name:
            return tuple(head.name for head in self.heads)
        return self.heads[0].decision.classes

    def read(self, source: storage.PathLike, options: ReadOptions | None = None, **fields: Any) -> Dataset:
        """Reads new cases as the training cases were read, with their labels if they have any.

        `options`, or its `fields` such as `path_column`, say where the new cases' files and labels are.
        """
        options = dataclasses.replace(options or ReadOptions(), **fields)
        return read(source, options, labelled=None, preparation=self.preparation)

    def apply(self, data: Dataset) -> Applied:
        """Scores cases from `read`, and checks them against the training cases."""
        features = self.features.transform(data)
        judged = self.familiar_features.transform(data) if self.familiar_features else features
        trained_on = self.traces.same_case(data)
        if self.features.extractor:
            trained_on |= np.isin(data.image_codes(), self.features.extractor.encoder.seen_images)
        return Applied(
            scores=[head.model(features) for head in self.heads],
            unfamiliar=self.familiarity.unfamiliar(judged) if self.familiarity else None,
            trained_on=trained_on,
            patient_trained_on=self.traces.same_patient(data),
        )

    def predict(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Returns each case's prediction, and its probabilities with a column for each of `classes`.

        A prediction is a class name, the value of a continuous outcome, or a 1 or 0 for each finding.
        """
        features = self.features.transform(data)
        predictions, probabilities = [], []
        for head in self.heads:
            scores = head.model(features)
            predictions.append(head.decision.predict(scores))
            probabilities.append(head.decision.probabilities(scores))
        if self.heads[0].name:
            return np.column_stack(predictions), np.column_stack([own[:, 1] for own in probabilities])
        return np.array(self.classes)[predictions[0]] if self.classes else predictions[0], probabilities[0]

    def save(self, folder: Path) -> None:
        """Writes classifier.safetensors, and the backbone's weights beside it if they are not the user's code."""
        arrays = self.traces.to_arrays()
        if self.familiarity:
            arrays |= self.familiarity.to_arrays()
        for index, head in enumerate(self.heads):
            if not isinstance(head.model, Linear):
                raise InputError("Only a linear model can be saved, and this recipe's is not.")
            arrays |= {f"heads/{index}/{name}": array for name, array in vars(head.model).items() if array is not None}
        assert self.features.layout is not None
        description = {
            "preparation": self.preparation.to_json(),
            "layout": dataclasses.asdict(self.features.layout),
            "extractor": _save_extractor(self.features.extractor, folder) if self.features.extractor else None,
            "heads": [{"name": head.name, "decision": head.decision.to_json()} for head in self.heads],
            "record": self.record,
        }
        storage.write_arrays(folder / CLASSIFIER_NAME, arrays, description)


def load_classifier(folder: storage.PathLike, module: "Source" = "") -> Classifier:
    """Opens the workdir of a transfer or of a training run, wherever it now lies.

    Opening a file never runs code. So if the backbone is your own function, `Encoder` or Flax module, give it
    again as `module`, in the form "file.py:name". A function or an `Encoder` can also be passed itself.
    """
    folder = Path(folder).expanduser()
    if not (folder / CLASSIFIER_NAME).is_file():
        return _from_training_run(folder, str(module))
    arrays, description = storage.read_arrays(folder / CLASSIFIER_NAME)
    if "heads" not in description:
        arrays, description = _upgraded(arrays, description)
    heads = []
    for index, stored in enumerate(description["heads"]):
        prefix = f"heads/{index}/"
        model = Linear(**{name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)})
        heads.append(Head(stored["name"], model, Decision.from_json(stored["decision"])))
    layout = Layout.from_json(description["layout"])
    extractor = _load_extractor(description["extractor"], folder, module) if description["extractor"] else None
    return Classifier(
        Preparation.from_json(description["preparation"]),
        CaseFeatures(extractor, [covariate.name for covariate in layout.covariates], layout),
        tuple(heads),
        Familiarity.from_arrays(arrays),
        description["record"],
        Traces.from_arrays(arrays),
    )


def _save_extractor(extractor: "Extractor", folder: Path) -> dict[str, Any]:
    encoder = extractor.encoder.save(folder, extractor.views()[0].size)
    return {"encoder": encoder, "settings": {"image_size": extractor.image_size, "pooling": extractor.pooling}}


def _load_extractor(stored: Mapping[str, Any], folder: Path, module: "Source") -> "Extractor":
    from ortho_jax.backbones.sources import restore_encoder
    from ortho_jax.transfer.features.extractor import Extractor

    return Extractor(restore_encoder(stored["encoder"], folder, module), **stored["settings"])


def _upgraded(arrays: dict[str, np.ndarray], old: dict[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the content of a classifier from release 0.1 in today's form."""
    decision = Decision.released(old["classes"], arrays["calibration/weights"], arrays["calibration/intercept"])
    extractor = old["extractor"]
    if extractor:
        extractor = extractor | {"encoder": {"file": "backbone.safetensors", "digest": extractor["backbone"]}}
    description = {
        "preparation": {"options": old["options"], "regions": old["regions"]},
        "layout": dataclasses.asdict(Layout(table_columns=old["feature_names"])),
        "extractor": extractor,
        "heads": [{"name": "", "decision": decision.to_json()}],
        "record": {},
    }
    return {name.replace("model/", "heads/0/"): array for name, array in arrays.items()}, description


def _from_training_run(folder: Path, module: str) -> Classifier:
    """Returns a run's exported network as a classifier, with its own last layer as the head."""
    from ortho_jax.backbones.export import EXPORT_NAME, load_backbone
    from ortho_jax.transfer.features.extractor import Extractor

    if not (folder / EXPORT_NAME).is_file():
        raise InputError(
            f"{folder} holds no {CLASSIFIER_NAME} or {EXPORT_NAME}. "
            "Give the workdir of a finished transfer or training run."
        )
    backbone = load_backbone(folder, module)
    count = len(backbone.classes)
    head = Head("", Linear(np.eye(count), np.zeros(count)), Decision.most_probable(backbone.classes))
    features = CaseFeatures(Extractor(backbone, pooling="logits"), layout=Layout())
    classifier = Classifier(Preparation.from_json(backbone.reading or _released_reading(folder)), features, (head,))
    if not (folder / FAMILIARITY_NAME).is_file():
        return classifier
    arrays, description = storage.read_arrays(folder / FAMILIARITY_NAME)
    if not backbone.matches(description):  # The run has been trained further since.
        return classifier
    return dataclasses.replace(
        classifier, familiarity=Familiarity.from_arrays(arrays), familiar_features=_early_features(backbone)
    )


def save_familiarity(folder: Path, backbone: "Backbone", training: Dataset) -> None:
    """Stores what a trained network's training cases look like, so that its predictions mark unfamiliar ones."""
    sample = training.take(sample_rows(len(training)))
    familiarity = Familiarity.fit(_early_features(backbone).transform(sample), sample.units)
    storage.write_arrays(folder / FAMILIARITY_NAME, familiarity.to_arrays(), {"digest": backbone.digest})


def _early_features(backbone: "Backbone") -> CaseFeatures:
    """Returns a network's early maps of each case's picture. Its last layers have learnt to ignore what differs."""
    from ortho_jax.transfer.features.extractor import Extractor

    return CaseFeatures(Extractor(backbone, pooling="early"), layout=Layout())


def _released_reading(folder: Path) -> dict[str, Any]:
    """Returns the intensity rules of a run from release 0.1, whose export does not hold them."""
    fields = storage.read_json(folder / "config.json")["config"]["data"] if (folder / "config.json").is_file() else {}
    options = {name: fields[name] for name in ("modality", "window", "magnification") if name in fields}
    return {"options": options, "regions": False}
