"""Every analysis of several backbones on one data set."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax import storage
from ortho_jax.analysis.distributions import Curve, class_densities, effective_rank
from ortho_jax.analysis.similarity import Similarity, feature_similarity
from ortho_jax.analysis.spectra import Spectrum, layer_spectra
from ortho_jax.backbones.encoder import Encoder
from ortho_jax.backbones.export import backbone_labels
from ortho_jax.backbones.sources import load_encoder
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.sources import read
from ortho_jax.errors import InputError, listing
from ortho_jax.transfer.features import FeatureExtractor
from ortho_jax.workdir import open_workdir

log = logging.getLogger(__name__)

KERNEL_COLUMNS = ("excess_penalty", "least_singular_value", "median_singular_value", "largest_singular_value")


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The analyses of one backbone.

    Attributes:
      layers: its convolutions in order of depth, or its outputs if it shows no convolution.
      named_layers: further layers that the user asked for.
      similarity: of each of `layers` and `named_layers`.
      spectra: of each convolution.
    """

    layers: tuple[str, ...]
    named_layers: tuple[str, ...]
    similarity: dict[str, Similarity]
    spectra: dict[str, Spectrum]
    class_densities: dict[str, dict[str, Curve]]
    effective_rank: float
    num_features: int

    @property
    def metrics(self) -> dict[str, float]:
        """The summary over `layers`. What cannot be measured is left out."""
        metrics = {}
        if means := [mean for name in self.layers if (mean := self.similarity[name].mean) is not None]:
            metrics["mean_similarity"] = float(np.mean(means))
        if self.spectra:
            metrics["excess_penalty"] = sum(spectrum.excess_penalty for spectrum in self.spectra.values())
        return metrics | {"effective_rank": self.effective_rank, "num_features": self.num_features}


def analyze(backbone: Encoder, data: Dataset, layers: Sequence[str] = ()) -> Analysis:
    """Analyses every convolution, and also the maps of the named `layers`."""
    if data.outcome in ("findings", "continuous"):
        raise InputError("The analysis compares classes, so it takes neither several findings nor continuous labels.")
    features = FeatureExtractor(backbone).transform(data)
    params, convolutions = backbone.convolutions()
    spectra = layer_spectra(params, convolutions) if convolutions else {}
    main_layers = tuple(spectra or backbone.layer_names())
    return Analysis(
        layers=main_layers,
        named_layers=tuple(layers),
        similarity=feature_similarity(backbone, data.images, list(dict.fromkeys([*main_layers, *layers]))),
        spectra=spectra,
        class_densities=class_densities(features, data.labels, data.classes),
        effective_rank=effective_rank(features),
        num_features=features.shape[1],
    )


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
    outputs = ("config.json", "results.json", "report.html", "layers.csv")
    with open_workdir(workdir, "analyze", outputs=outputs, overwrite=overwrite) as held:
        data = read(source, options)
        encoders = {
            label: load_encoder(name, module).at_size(image_size)
            for label, name in zip(backbone_labels(backbones), backbones, strict=True)
        }
        analyses = {}
        for label, own_layers in _layers_by_backbone(encoders, layers).items():
            log.info("Analysing %s.", label)
            analyses[label] = analyze(encoders[label], data, own_layers)
        config = {"data": source, "backbones": backbones, "image_size": image_size}
        results = {
            "metrics": {f"{label}/{name}": value for label, a in analyses.items() for name, value in a.metrics.items()},
            "num_images": len(data),
            "layers": {label: layer_numbers(analysis) for label, analysis in analyses.items()},
        }
        with held.staged() as folder:
            if report:
                report(analyses, folder)
            storage.write_json(folder / "config.json", {"config": config})
            storage.write_json(folder / "results.json", results)
    return analyses


def _layers_by_backbone(encoders: Mapping[str, Encoder], layers: Sequence[str]) -> dict[str, list[str]]:
    """Returns those of `layers` that each backbone has."""
    names = {label: encoder.layer_names() if layers else [] for label, encoder in encoders.items()}
    known = dict.fromkeys(name for own in names.values() for name in own)
    if unknown := [layer for layer in layers if layer not in known]:
        raise InputError(f"No backbone has a layer {listing(unknown)}. They have {listing(known)}.")
    return {label: [layer for layer in layers if layer in own] for label, own in names.items()}


def layer_numbers(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Returns a row for each of `analysis.layers`. Only a convolution's has the `KERNEL_COLUMNS`."""
    rows: dict[str, dict[str, Any]] = {}
    for name in analysis.layers:
        similarity = analysis.similarity[name]
        rows[name] = {"mean_similarity": similarity.mean, "constant_maps": similarity.constant_maps}
        if spectrum := analysis.spectra.get(name):
            least, median, largest = np.percentile(spectrum.singular_values, [0, 50, 100]).tolist()
            rows[name] |= zip(KERNEL_COLUMNS, (spectrum.excess_penalty, least, median, largest), strict=True)
    return rows
