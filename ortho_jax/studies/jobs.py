"""The three kinds of job in a study. Each returns metrics and curves that JSON can hold."""

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from ortho_jax import storage
from ortho_jax.analysis.distributions import effective_rank
from ortho_jax.analysis.similarity import feature_similarity
from ortho_jax.backbones.backbone import Backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.penalty.layers import Patterns, select_names
from ortho_jax.scoring import intervals
from ortho_jax.scoring.curves import roc_curve
from ortho_jax.scoring.predictions import Predictions
from ortho_jax.studies.inputs import NotRun
from ortho_jax.training.history import read_history
from ortho_jax.training.loop import train
from ortho_jax.training.overrides import override
from ortho_jax.transfer.evaluation import cross_validate
from ortho_jax.transfer.features import CaseFeatures, FeatureExtractor, extractor_for, unseen_by
from ortho_jax.transfer.features.texture import texture_features
from ortho_jax.transfer.recipes import RECIPES, Features
from ortho_jax.transfer.targets import plan_folds, targets_of

Result = dict[str, Any]

_SIMILARITY_IMAGES = 1000


def training(config: ConfigDict, data: Dataset, runs: Mapping[int, Path]) -> Result:
    """Trains on each fold in its workdir, and scores their test predictions together."""
    tests = []
    for fold, run in runs.items():
        if not (run / "results.json").exists():
            train(override(config, {"data.fold": fold}), run, data)
            jax.clear_caches()  # JAX would hold every run's programs until the study ends.
        tests.append(storage.read_arrays(run / "test_predictions.safetensors")[0])
    labels, probabilities, index = (
        np.concatenate([t[key] for t in tests]) for key in ("label", "probabilities", "index")
    )
    scores = intervals.measure(
        Predictions(data.classes, labels, probabilities.argmax(1), probabilities, data.units[index])
    )
    history = read_history(runs[min(runs)])
    curves: dict[str, Any] = {"training_accuracy": [record["accuracy"] for record in history]}
    if "validation_accuracy" in history[0]:
        curves["validation_accuracy"] = [record["validation_accuracy"] for record in history]
    if len(data.classes) == 2 and "auc" in scores:
        curves["roc"] = [axis.tolist() for axis in roc_curve(labels == 1, probabilities[:, 1])]
    for run in runs.values():  # A grid of them fills a disk, and the exports stay.
        shutil.rmtree(run / "checkpoints", ignore_errors=True)
    reported: dict[str, float] = {
        name: scores[name] for name in ("accuracy", "balanced_accuracy", "auc") if name in scores
    }
    # It shows whether the network has learnt, and with the test accuracy, how much it overfits.
    reported["training_accuracy"] = float(np.mean([read_history(run)[-1]["accuracy"] for run in runs.values()]))
    return {"metrics": reported, "curves": curves}


def transfer(extractor: Backbone | str, data: Dataset, recipe: str, num_folds: int, seed: int) -> Result:
    """Cross-validates a recipe on a backbone's features, or on a kind of texture features."""
    if isinstance(extractor, str):
        features = Features.plain(texture_features(extractor, data.images))
    elif seen := len(data) - len(unseen_by([extractor], data)):
        raise NotRun(f"the network has trained on {seen} of these images or their patients")
    else:
        # A study compares backbones, so the cases' raw intensities and sizes stay out.
        pictures = dataclasses.replace(data, measurements={})
        features = CaseFeatures(extractor_for(RECIPES[recipe], extractor)).fit(pictures).transform(pictures)
    targets = targets_of(data)
    folds = plan_folds(targets, num_folds, seed)
    scores = cross_validate(features, targets, RECIPES[recipe], folds, seed).metrics
    return {
        "metrics": {name: scores[name] for name in (*intervals.HEADLINE, "features_retained") if name in scores},
        "curves": {},
    }


def similarity(backbone: Backbone, data: Dataset, groups: Mapping[str, Patterns]) -> Result:
    """Measures how alike the convolutions' maps are, on a sample of the test images or else of all."""
    pool = np.flatnonzero(data.splits == ("test" if "test" in data.splits else "train"))
    sample = data.take(np.sort(np.random.default_rng(0).permutation(pool)[:_SIMILARITY_IMAGES]))
    layers = feature_similarity(backbone, sample.images)
    summary = {
        group: np.nanmean(np.array([layers[name].mean for name in sorted(select_names(layers, patterns))], float))
        for group, patterns in {"all_layers": "*", **groups}.items()
    }
    summary["effective_rank"] = effective_rank(FeatureExtractor(backbone, cache=True).transform(sample))
    curves = {
        "over_depth": [layer.mean for layer in layers.values()],
        "densities": {name: np.round(layer.density, 4).tolist() for name, layer in layers.items()},
    }
    return {"metrics": {name: float(value) for name, value in summary.items() if np.isfinite(value)}, "curves": curves}
