"""The report of an analysis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ortho_jax import storage
from ortho_jax.analysis.run import KERNEL_COLUMNS, Analysis, layer_numbers
from ortho_jax.reports import figures
from ortho_jax.reports.figures import Curve, Panel, Styles
from ortho_jax.reports.page import Block, Table, plot, write_page

_LAYERS_SHOWN = 6


def spread(layers: Sequence[str]) -> list[str]:
    """Returns a few layers, evenly from first to last."""
    return list(dict.fromkeys(layers[round(i)] for i in np.linspace(0, len(layers) - 1, _LAYERS_SHOWN)))


def density_figure(densities: Mapping[str, Mapping[str, Curve]], layers: Sequence[str], styles: Styles) -> Figure:
    """Returns a panel per layer, from each network's densities by layer."""
    panels = [Panel(layer, {name: own[layer] for name, own in densities.items() if layer in own}) for layer in layers]
    return figures.line_panels(panels, styles, "absolute correlation", "density")


def numbered_panel(title: str, values: Mapping[str, Sequence[float | None]]) -> Panel:
    """Returns a panel with a curve for each name, over the positions 1, 2, 3 and so on."""
    return Panel(title, {name: (np.arange(1, len(own) + 1), np.array(own, float)) for name, own in values.items()})


def summary(analyses: Mapping[str, Analysis]) -> Table:
    """Returns a row of metrics for each backbone."""
    columns = {
        "mean_similarity": "Mean similarity",
        "excess_penalty": "Excess penalty",
        "effective_rank": "Effective rank",
        "num_features": "Features",
    }
    rows = []
    for label, analysis in analyses.items():
        metrics = analysis.metrics
        rows.append([label, *(f"{metrics[name]:.4g}" if name in metrics else "" for name in columns)])
    return Table(["Backbone", *columns.values()], rows)


def write_report(analyses: Mapping[str, Analysis], workdir: Path) -> None:
    """Writes report.html, layers.csv and each figure as a file."""
    columns = ["mean_similarity", "constant_maps", *KERNEL_COLUMNS]
    rows = [
        [label, layer, *(numbers.get(column) for column in columns)]
        for label, analysis in analyses.items()
        for layer, numbers in layer_numbers(analysis).items()
    ]
    storage.write_atomically(workdir / "layers.csv", storage.csv_text(["backbone", "layer", *columns], rows))
    styles, folder = figures.styles_for(analyses), workdir / "figures"
    sections: dict[str, list[Block]] = {
        "Summary": [summary(analyses), "layers.csv has the numbers for every layer."],
        "Feature similarity": _similarity_section(analyses, styles, folder),
    }
    if with_kernels := {label: analysis for label, analysis in analyses.items() if analysis.spectra}:
        titles = {column: column.replace("_", " ") for column in KERNEL_COLUMNS}
        caption = "An orthogonal convolution has no excess penalty, and all its singular values are 1."
        figure = _depth_figure(with_kernels, titles, styles, log=True)
        sections["Kernels"] = [plot(figure, caption, folder / "kernels.svg")]
    sections["Features by class"] = _class_section(analyses, folder)
    write_page(workdir / "report.html", "Feature analysis", sections)


def _depth_figure(analyses: Mapping[str, Analysis], titles: Mapping[str, str], styles: Styles, *, log: bool) -> Figure:
    """Returns a panel for each column of layers.csv that has a title."""
    rows = {label: layer_numbers(analysis).values() for label, analysis in analyses.items()}
    panels = [
        numbered_panel(title, {label: [row[column] for row in own] for label, own in rows.items()})
        for column, title in titles.items()
    ]
    return figures.line_panels(panels, styles, "layer, by depth", "", columns=2, log=log)


def _similarity_section(analyses: Mapping[str, Analysis], styles: Styles, folder: Path) -> list[Block]:
    named = [layer for analysis in analyses.values() for layer in analysis.named_layers]
    typical = [layer for analysis in analyses.values() for layer in spread(analysis.layers)]
    densities = {
        label: {layer: similarity.density for layer, similarity in analysis.similarity.items()}
        for label, analysis in analyses.items()
    }
    constant = sum(own.constant_maps for analysis in analyses.values() for own in analysis.similarity.values())
    over_depth = _depth_figure(analyses, {"mean_similarity": "mean absolute correlation"}, styles, log=False)
    by_layer = density_figure(densities, list(dict.fromkeys(named or typical)), styles)
    return [
        f"Absolute correlations between pairs of a layer's feature maps. {constant} constant maps are left out.",
        plot(over_depth, "Over depth.", folder / "similarity_over_depth.svg"),
        plot(by_layer, "By layer.", folder / "similarity_by_layer.svg"),
    ]


def _class_section(analyses: Mapping[str, Analysis], folder: Path) -> list[Block]:
    blocks: list[Block] = []
    for index, (label, analysis) in enumerate(analyses.items(), 1):
        panels = [Panel(title, curves) for title, curves in analysis.class_densities.items()]
        styles = figures.styles_for([*analyses, *panels[0].curves])  # No class takes a backbone's colour.
        figure = figures.line_panels(panels, styles, "value", "density", columns=4)
        text = f"{label}: the features' means and deviations in each class, and the five features that differ most."
        blocks.append(plot(figure, text, folder / f"classes_{index}.svg"))
    return blocks
