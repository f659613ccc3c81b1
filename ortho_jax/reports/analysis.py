"""The report of an analysis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ortho_jax import storage
from ortho_jax.analysis.run import Analysis, layer_numbers
from ortho_jax.reports import figures
from ortho_jax.reports.figures import Curve, Panel, Styles
from ortho_jax.reports.page import Block, Table, plot, write_page

_LAYERS_SHOWN = 6


def spread(layers: Sequence[str]) -> list[str]:
    """A few layers, evenly from first to last."""
    return list(dict.fromkeys(layers[round(i)] for i in np.linspace(0, len(layers) - 1, _LAYERS_SHOWN)))


def density_figure(densities: Mapping[str, Mapping[str, Curve]], layers: Sequence[str], styles: Styles) -> Figure:
    """A panel per layer, from each network's densities by layer."""
    panels = [Panel(layer, {name: own[layer] for name, own in densities.items() if layer in own}) for layer in layers]
    return figures.line_panels(panels, styles, "absolute correlation", "density")


def numbered_panel(title: str, values: Mapping[str, Sequence[float | None]]) -> Panel:
    return Panel(title, {name: (np.arange(1, len(own) + 1), np.array(own, float)) for name, own in values.items()})


def summary(analyses: Mapping[str, Analysis]) -> Table:
    columns = {
        "mean_similarity": "Mean similarity",
        "excess_penalty": "Excess penalty",
        "effective_rank": "Effective rank",
        "num_features": "Features",
    }
    rows = [[label, *(f"{a.metrics.get(name, np.nan):.4g}" for name in columns)] for label, a in analyses.items()]
    return Table(["Backbone", *columns.values()], rows)


def write_report(analyses: Mapping[str, Analysis], workdir: Path) -> None:
    styles, folder = figures.styles_for(analyses), workdir / "figures"
    numbers = {label: layer_numbers(analysis) for label, analysis in analyses.items()}
    rows = [[label, layer, *row.values()] for label, layers in numbers.items() for layer, row in layers.items()]
    header = ["backbone", "layer", *next(iter(next(iter(numbers.values())).values()))]
    storage.write_atomically(workdir / "layers.csv", storage.csv_text(header, rows))

    def depth_figure(titles: Mapping[str, str], log: bool) -> Figure:
        panels = [
            numbered_panel(title, {label: [row[key] for row in layers.values()] for label, layers in numbers.items()})
            for key, title in titles.items()
        ]
        return figures.line_panels(panels, styles, "convolution, by depth", "", columns=2, log=log)

    named = [layer for analysis in analyses.values() for layer in analysis.named_layers]
    shown = list(dict.fromkeys(named or [layer for a in analyses.values() for layer in spread(list(a.spectra))]))
    densities = {label: {name: s.density for name, s in a.similarity.items()} for label, a in analyses.items()}
    constant = sum(s.constant_maps for analysis in analyses.values() for s in analysis.similarity.values())
    similarity: list[Block] = [
        f"Absolute correlations between pairs of a layer's feature maps. {constant} constant maps are left out.",
        plot(
            depth_figure({"mean_similarity": "mean absolute correlation"}, False),
            "Over depth.",
            folder / "similarity_over_depth.svg",
        ),
        plot(density_figure(densities, shown, styles), "By layer.", folder / "similarity_by_layer.svg"),
    ]
    titles = {key: key.replace("_", " ") for key in header[4:]}
    caption = "An orthogonal convolution has no excess penalty, and all its singular values are 1."
    classes: list[Block] = []
    for index, (label, analysis) in enumerate(analyses.items(), 1):
        panels = [Panel(title, curves) for title, curves in analysis.class_densities.items()]
        looks = figures.styles_for([*analyses, *panels[0].curves])  # No class takes a backbone's colour.
        figure = figures.line_panels(panels, looks, "value", "density", columns=4)
        text = f"{label}: the features' means and deviations in each class, and the five features that differ most."
        classes.append(plot(figure, text, folder / f"classes_{index}.svg"))
    sections: dict[str, list[Block]] = {
        "Summary": [summary(analyses), "layers.csv has the numbers for every convolution."],
        "Feature similarity": similarity,
        "Kernels": [plot(depth_figure(titles, True), caption, folder / "kernels.svg")],
        "Features by class": classes,
    }
    write_page(workdir / "report.html", "Feature analysis", sections)
