"""Every analysis of several backbones on one data set."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.analysis.distributions import Curve, class_densities, effective_rank
from ortho_jax.analysis.similarity import Similarity, convolutions, feature_similarity
from ortho_jax.analysis.spectra import Spectrum, layer_spectra
from ortho_jax.backbones.backbone import Backbone
from ortho_jax.backbones.export import backbone_labels, load_backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, listing
from ortho_jax.models.registry import layer_names
from ortho_jax.transfer.features import FeatureExtractor

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Analysis:
    """`spectra` has every convolution, in order of depth; `similarity` has those and `named_layers`."""

    similarity: dict[str, Similarity]
    spectra: dict[str, Spectrum]
    class_densities: dict[str, dict[str, Curve]]
    effective_rank: float
    num_features: int
    named_layers: tuple[str, ...]

    @property
    def metrics(self) -> dict[str, float]:
        means = [mean for name in self.spectra if (mean := self.similarity[name].mean) is not None]
        return {
            **({"mean_similarity": float(np.mean(means))} if means else {}),
            "excess_penalty": sum(spectrum.excess_penalty for spectrum in self.spectra.values()),
            "effective_rank": self.effective_rank,
            "num_features": self.num_features,
        }


def analyze(backbone: Backbone, data: Dataset, layers: Sequence[str] = ()) -> Analysis:
    """Analyses every convolution, and also the maps of the named `layers`."""
    features = FeatureExtractor(backbone).transform(data)
    spectra = layer_spectra(backbone.variables["params"], convolutions(backbone))
    similarity = feature_similarity(backbone, data.images, list(dict.fromkeys([*spectra, *layers])))
    densities = class_densities(features, data.labels, data.classes)
    return Analysis(similarity, spectra, densities, effective_rank(features), features.shape[1], tuple(layers))


def run_analysis(
    source: str,
    backbones: Sequence[str],
    workdir: Path,
    *,
    options: ReadOptions | None = None,
    layers: Sequence[str] = (),
    image_size: int = 0,
    module: str = "",
    overwrite: bool = False,
    report: Callable[[Mapping[str, Analysis], Path], None] | None = None,
) -> dict[str, Analysis]:
    """Writes whatever `report` writes, and results.json. A layer need only be in one of the backbones."""
    with storage.fresh_results(workdir, overwrite, mark="layers"):
        data = read(source, options)
        loaded = {
            label: load_backbone(name, module).at_size(image_size)
            for label, name in zip(backbone_labels(backbones), backbones, strict=True)
        }
        names = {label: layer_names(backbone.model, backbone.preprocessing.size) for label, backbone in loaded.items()}
        known = dict.fromkeys(name for of_backbone in names.values() for name in of_backbone)
        if unknown := [layer for layer in layers if layer not in known]:
            raise InputError(f"No backbone has a layer {listing(unknown)}. They have {listing(known)}.")
        analyses = {}
        for label, backbone in loaded.items():
            log.info("Analysing %s.", label)
            analyses[label] = analyze(backbone, data, [layer for layer in layers if layer in names[label]])
        config = {"data": source, "backbones": backbones, "image_size": image_size}
        metrics = {f"{label}/{name}": value for label, a in analyses.items() for name, value in a.metrics.items()}
        by_layer = {label: layer_numbers(analysis) for label, analysis in analyses.items()}
        with storage.staged(workdir, optional=("figures/classes_*.svg",)) as folder:
            if report:
                report(analyses, folder)
            storage.write_json(folder / "config.json", {"config": config})
            storage.write_json(
                folder / "results.json", {"metrics": metrics, "num_images": len(data), "layers": by_layer}
            )
    return analyses


def layer_numbers(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """One row for each convolution."""
    return {
        name: {
            "mean_similarity": analysis.similarity[name].mean,
            "constant_maps": analysis.similarity[name].constant_maps,
            "excess_penalty": spectrum.excess_penalty,
            "least_singular_value": float(spectrum.singular_values.min()),
            "median_singular_value": float(np.median(spectrum.singular_values)),
            "largest_singular_value": float(spectrum.singular_values.max()),
        }
        for name, spectrum in analysis.spectra.items()
    }
