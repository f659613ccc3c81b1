"""Figures and reports that a notebook shows inline."""

import dataclasses
import html
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ortho_jax.analysis.spectra import Spectrum
from ortho_jax.reports import figures
from ortho_jax.reports.analysis import numbered_panel
from ortho_jax.reports.page import plot
from ortho_jax.storage import PathLike
from ortho_jax.training.history import read_history


@dataclasses.dataclass(frozen=True)
class Inline:
    """HTML that a notebook displays."""

    markup: str = dataclasses.field(repr=False)

    def _repr_html_(self) -> str:
        return self.markup


def _inline(figure: Figure) -> Inline:
    return Inline(f'<img src="{plot(figure, "").uri}">')


def report(workdir: PathLike) -> Inline:
    """Shows a workdir's report.html, in a frame that keeps its style apart from the notebook's."""
    page = html.escape(Path(workdir, "report.html").read_text(encoding="utf-8"))
    return Inline(f'<iframe sandbox srcdoc="{page}" width="100%" height="900" style="border: 0"></iframe>')


def learning_curves(workdir: PathLike) -> Inline:
    """Shows a training run's loss, accuracy and excess penalty by epoch."""
    records = read_history(workdir)
    panels = []
    for metric in [name for name in ("loss", "accuracy", "excess_penalty") if name in records[0]]:
        keys = {"training": metric, "validation": f"validation_{metric}"}
        curves = {split: [record[key] for record in records] for split, key in keys.items() if key in records[0]}
        panels.append(numbered_panel(metric.replace("_", " "), curves))
    return _inline(figures.line_panels(panels, figures.styles_for(["training", "validation"]), "epoch", ""))


def spectra(networks: Mapping[str, Mapping[str, Spectrum]]) -> Inline:
    """Shows each layer's singular values, for several results of `layer_spectra`."""
    panels = [
        numbered_panel(
            layer, {name: np.sort(own[layer].singular_values)[::-1].tolist() for name, own in networks.items()}
        )
        for layer in next(iter(networks.values()))
    ]
    return _inline(figures.line_panels(panels, figures.styles_for(networks), "rank", "singular value"))
