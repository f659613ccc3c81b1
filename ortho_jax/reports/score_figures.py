"""The figures that describe a model's predictions. Each is one column of a paper wide."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ortho_jax.reports import figures
from ortho_jax.reports.page import Picture, SideBySide, plot
from ortho_jax.scoring import curves
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.predictions import Predictions

_MOST_CURVES = 10
_LONGEST_NAME = 28
_GUIDE = "#aab0b8"

Chances = Mapping[str, tuple[np.ndarray, np.ndarray]]  # By name: which cases are positive, and their probabilities.


def performance_figures(assessment: Assessment, folder: Path, prefix: str = "") -> SideBySide:
    """Returns the figures usual for the outcome, and saves them in `folder` under names that start with `prefix`."""

    def saved(figure: Figure, name: str, caption: str) -> Picture:
        return plot(figure, caption, folder / f"{prefix}{name}.svg")

    if not assessment.outcomes[0].classes:
        (cases,) = assessment.known()
        return SideBySide([saved(_scatter(cases.labels, cases.predicted), "predicted", "Predicted and true values.")])
    chances = _chances(assessment, lambda cases: cases.probabilities)
    if not chances:
        return SideBySide([])
    ranked = _chances(assessment, Predictions.ranked)
    shown = dict(list(chances.items())[:_MOST_CURVES])
    scope = f" for {next(iter(shown))}" if len(shown) == 1 else "s, each against the rest"
    scope += f" (the first {_MOST_CURVES})" if len(shown) < len(chances) else ""
    return SideBySide(
        [
            saved(_roc({name: ranked[name] for name in shown}), "roc", f"ROC curve{scope}."),
            saved(_calibration(shown), "calibration", "Calibration. The diagonal is ideal."),
            saved(_net_benefit(shown), "decision_curve", "Decision curve. Dotted: treating every case."),
        ]
    )


@matplotlib.rc_context(figures.STYLE)
def learning_figure(curve: Mapping[int, float], metric: str, folder: Path) -> Picture:
    """Returns a metric by the number of training cases, and saves it in `folder`."""
    figure, axes = _square("Training cases", metric)
    axes.plot(list(curve), list(curve.values()), marker="o", **figures.styles_for([""])[""])
    axes.set(xlim=(0, 1.05 * max(curve)), ylim=(min(0.5, min(curve.values()) - 0.05), 1.01))
    caption = "If the curve still rises at its end, more cases are likely to help."
    return plot(figure, caption, folder / "learning_curve.svg")


def _chances(assessment: Assessment, values_of: Callable[[Predictions], np.ndarray]) -> Chances:
    """Returns each finding, the one of two classes that is in focus, or each of several classes."""
    chances = {}
    for cases in assessment.known():
        for index in [cases.focus or 0] if len(cases.classes) == 2 else range(len(cases.classes)):
            is_positive = cases.labels == index
            if is_positive.any() and not is_positive.all():
                chances[cases.classes[index]] = is_positive, values_of(cases)[:, index]
    return chances


def _square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure((3.4, 3.2))
    # Fixed margins, because a computed layout takes as long again to draw.
    return figure, figure.add_axes((0.21, 0.14, 0.76, 0.83), xlabel=xlabel, ylabel=ylabel)


def _draw(
    axes: Axes,
    lines: Mapping[str, curves.Curve],
    legend_at: Literal["lower right", "upper left", "upper right"],
    marker: str = "",
) -> None:
    styles = figures.styles_for(lines)
    drawn = [
        axes.plot(*line, linewidth=1.6, marker=marker, markersize=4, **styles[name])[0] for name, line in lines.items()
    ]
    if len(lines) > 1:
        names = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in lines]
        axes.legend(drawn, names, loc=legend_at, frameon=False, fontsize=8, handlelength=1.2, labelspacing=0.3)


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = _square(xlabel, ylabel)
    axes.plot([0, 1], [0, 1], color=_GUIDE, linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


@matplotlib.rc_context(figures.STYLE)
def _roc(chances: Chances) -> Figure:
    figure, axes = _unit_square("1 - specificity", "Sensitivity")
    _draw(axes, {name: curves.roc_curve(*own) for name, own in chances.items()}, "lower right")
    return figure


@matplotlib.rc_context(figures.STYLE)
def _calibration(chances: Chances) -> Figure:
    figure, axes = _unit_square("Predicted probability", "Observed share")
    _draw(axes, {name: curves.calibration_curve(*own) for name, own in chances.items()}, "upper left", marker="o")
    return figure


@matplotlib.rc_context(figures.STYLE)
def _net_benefit(chances: Chances) -> Figure:
    figure, axes = _square("Threshold probability", "Net benefit")
    styles, highest = figures.styles_for(chances), 0.0
    for name, (is_positive, _) in chances.items():
        thresholds, treating_all = curves.net_benefit_curve(is_positive, np.ones(len(is_positive)))
        axes.plot(thresholds, treating_all, linestyle=":", linewidth=1, color=styles[name]["color"])
        highest = max(highest, treating_all.max(), 0.01)
    axes.axhline(0, color=_GUIDE, linewidth=0.8)
    _draw(axes, {name: curves.net_benefit_curve(*own) for name, own in chances.items()}, "upper right")
    axes.set(xlim=(0, 1), ylim=(-0.15 * highest, (1.1 + 0.08 * (len(chances) - 1)) * highest))
    return figure


@matplotlib.rc_context(figures.STYLE)
def _scatter(truth: np.ndarray, predicted: np.ndarray) -> Figure:
    figure, axes = _square("True value", "Predicted value")
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    axes.plot(ends, ends, color=_GUIDE, linewidth=0.8)
    axes.plot(truth, predicted, "o", markersize=3, alpha=0.6, color=figures.styles_for([""])[""]["color"])
    return figure
