"""Matplotlib figures, made without pyplot and its global state."""

import dataclasses
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ortho_jax.scoring.curves import Curve

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#8C564B",
    "#7F7F7F",
    "#6A3D9A",
)
STYLE: Any = {
    "text.parse_math": False,  # Users' labels may hold "$".
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.08,
    # Text stays text, so the viewer's fonts show every script and an editor can change it.
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.hashsalt": "ortho_jax",
}

Styles = Mapping[str, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Panel:
    """One plot of a grid: its title, and its curves by name."""

    title: str
    curves: Mapping[str, Curve]


def styles_for(names: Iterable[str]) -> Styles:
    """Returns one look per name, to pass to every figure of a report."""
    looks = itertools.cycle(itertools.product(["-", "--", ":"], _COLOURS))
    return {
        name: {"linestyle": line, "color": colour}
        for name, (line, colour) in zip(dict.fromkeys(names), looks, strict=False)
    }


@matplotlib.rc_context(STYLE)
def line_panels(
    panels: Sequence[Panel], styles: Styles, xlabel: str, ylabel: str, columns: int = 3, log: bool = False
) -> Figure:
    """Draws a grid of line plots over one legend."""
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    names = list(dict.fromkeys(name for panel in panels for name in panel.curves))
    height = (3.2 if columns == 1 else 2.3) * rows + 0.2 * math.ceil(len(names) / 2) + 0.2
    figure = Figure((max(5.5, 3.2 * columns), height), layout="constrained")
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, title=panel.title, xlabel=xlabel)
        for name, (x, y) in panel.curves.items():
            axes.plot(x, y, marker="o" if len(x) == 1 else None, linewidth=1.4, **styles[name])
        if all(np.issubdtype(np.asarray(x).dtype, np.integer) for x, _ in panel.curves.values()):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if log and axes.dataLim.ymax > 30 * axes.dataLim.minposy:  # A narrower range would get one tick or none.
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        if index % columns == 0:
            axes.set_ylabel(ylabel)
    handles = [Line2D([], [], **styles[name]) for name in names]
    figure.legend(handles, names, loc="outside lower center", ncols=max(2, columns), frameon=False)
    return figure


@matplotlib.rc_context(STYLE)
def dot_panels(panels: Mapping[str, Mapping[str, Sequence[float]]], styles: Styles, columns: int = 3) -> Figure:
    """Draws a panel for each title, with a row of dots for each name, with a bar at their mean.

    Panels whose titles end in the same line share a scale.
    """
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    names = [name for name in styles if any(name in panel for panel in panels.values())]
    figure = Figure((2.2 + 2.6 * columns, (0.7 + 0.2 * len(names)) * rows), layout="constrained")
    scales: dict[str, Any] = {}
    for index, (title, panel) in enumerate(panels.items()):
        metric = title.splitlines()[-1]
        axes = scales[metric] = figure.add_subplot(rows, columns, index + 1, title=title, sharex=scales.get(metric))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_yticks(range(len(names)), names if index % columns == 0 else [""] * len(names))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color="#eeeeee")
        for name, values in panel.items():
            row, colour = names.index(name), styles[name]["color"]
            axes.plot(values, [row] * len(values), "o", color=colour, markersize=4, alpha=0.7)
            axes.plot(np.mean(values), row, "|", color=colour, markersize=11)
    return figure


def roc_panels(panels: Sequence[Panel], styles: Styles) -> Figure:
    """Draws ROC curves with the diagonal of chance."""
    figure = line_panels(panels, styles, "1 - specificity", "sensitivity")
    for axes in figure.axes:
        axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8, zorder=0)
    return figure


@matplotlib.rc_context(STYLE)
def to_svg(figure: Figure) -> bytes:
    """Returns the figure as a vector file, with the same bytes on every run."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It matters only to the layout.
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
