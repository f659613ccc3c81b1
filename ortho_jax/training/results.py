"""What a finished run leaves in its workdir: the export, the test predictions and results.json."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from ortho_jax import storage
from ortho_jax.backbones.backbone import Backbone
from ortho_jax.backbones.export import EXPORT_NAME, save_backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.training.feeding import Partition
from ortho_jax.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    """A trained network, the data that it was trained and tested on, and its logits for the test cases."""

    backbone: Backbone
    source: str
    data: Dataset
    partition: Partition
    logits: np.ndarray


# Writes files about a run to the folder that it is given, and returns entries for results.json.
Report = Callable[[FinishedRun, Path], dict[str, Any]]


def exported(blueprint: Backbone, variables: dict[str, Any], data: Dataset, partition: Partition) -> Backbone:
    """Returns the network with its trained variables, the hashes of its images and the way that they were read."""
    used = np.concatenate([partition.train, partition.validation])
    seen = np.union1d(blueprint.seen_images, data.image_codes()[used])
    return dataclasses.replace(blueprint, variables=variables, seen_images=seen, reading=data.preparation.to_json())


def write_results(workdir: Workdir, run: FinishedRun, metrics: dict[str, float], report: Report | None) -> None:
    """Writes the export, the test predictions and any report, and last results.json, which marks the run as whole."""
    save_backbone(run.backbone, workdir.path / EXPORT_NAME)
    test = run.partition.test
    predictions = {"index": test, "label": run.data.labels[test], "probabilities": softmax(run.logits, axis=1)}
    storage.write_arrays(workdir.path / "test_predictions.safetensors", predictions, {"classes": run.data.classes})
    with workdir.staged() as folder:  # Even when it stays empty, it removes the report of an earlier, shorter run.
        results = report(run, folder) if report else {}
    results["metrics"] = results.get("metrics", {}) | metrics
    results["num_examples"] = {name: len(indices) for name, indices in vars(run.partition).items()}
    results["notes"] = run.data.notes
    storage.write_json(workdir.path / "results.json", results)
