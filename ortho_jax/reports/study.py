"""The tables and figures of a study, from its measurements."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ortho_jax import storage
from ortho_jax.reports import analysis, figures
from ortho_jax.reports.figures import Panel, Styles
from ortho_jax.reports.page import Block, Table, plot, write_page
from ortho_jax.scoring import seeds

TRAINED = "trained"
SIMILARITY = "similarity"


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One arm and seed on one data set. `method` is `TRAINED`, `SIMILARITY` or a recipe."""

    arm: str
    seed: int
    data: str
    method: str
    metrics: Mapping[str, float]
    curves: Mapping[str, Any]

    def key(self, metric: str) -> str:
        """Returns the name by which claims and results.json refer to one of its metrics."""
        return f"{self.arm}|{self.data}|{self.method}|{metric}"


@dataclasses.dataclass(frozen=True)
class Claim:
    """That the first of two values is the higher. Each is named as "arm|data|method|metric"."""

    text: str
    higher: str
    lower: str


def verdict(higher: Sequence[float], lower: Sequence[float]) -> tuple[str, str]:
    """Whether a claim held, and the difference with its 95% Welch interval over seeds."""
    if not (higher and lower):
        return "not run", ""
    difference = seeds.welch_difference(higher, lower)
    if difference.interval is None:
        return "one seed: no verdict", f"{difference.value:+.3f}"
    low, high = difference.interval
    outcome = "held" if low > 0 else "failed" if high < 0 else "too close to call"
    return outcome, f"{difference.value:+.3f} ({low:+.3f} to {high:+.3f})"


def _values(measurements: Sequence[Measurement]) -> dict[str, list[float]]:
    values = collections.defaultdict(list)
    for m in measurements:
        for metric, value in m.metrics.items():
            values[m.key(metric)].append(value)
    return values


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return "-"
    digits = 3 if max(values) < 10 else 0
    mean, deviation = seeds.mean_and_deviation(values)
    return f"{mean:.{digits}f}" + ("" if deviation is None else f" ± {deviation:.{digits}f}")


def _tables(measurements: Sequence[Measurement], published: Mapping[str, float]) -> dict[str, Table]:
    """A table for each data set and method, with a row per arm."""
    values, tables = _values(measurements), {}
    for data, method in dict.fromkeys((m.data, m.method) for m in measurements):
        group = [m for m in measurements if (m.data, m.method) == (data, method)]
        seed_counts = collections.Counter(m.arm for m in group)
        columns: dict[str, list[str]] = {"arm": list(seed_counts), "seeds": list(map(str, seed_counts.values()))}
        for metric in dict.fromkeys(name for m in group for name in m.metrics):
            keys = [f"{arm}|{data}|{method}|{metric}" for arm in seed_counts]
            columns[metric.replace("_", " ")] = [_mean_and_spread(values[key]) for key in keys]
            if any(key in published for key in keys):
                columns[f"published {metric}"] = [f"{published[key]:.4g}" if key in published else "-" for key in keys]
        tables[f"{data}, {method}"] = Table(list(columns), list(zip(*columns.values(), strict=True)))
    return tables


def _claims(measurements: Sequence[Measurement], claims: Sequence[Claim]) -> Table:
    values = _values(measurements)
    rows = []
    for claim in claims:
        outcome, difference = verdict(values[claim.higher], values[claim.lower])
        absent = claim.lower if values[claim.higher] else claim.higher
        rows.append([claim.text, outcome, difference or f"no value for {absent}"])
    return Table(["claim", "verdict", "difference (95% interval over seeds)"], rows)


def _curves(measurements: Sequence[Measurement], kind: str) -> dict[str, dict[str, Any]]:
    """By data set and arm, the first seed's curve."""
    curves: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for m in measurements:
        if kind in m.curves:
            curves[m.data].setdefault(m.arm, m.curves[kind])
    return curves


def _scores_figure(
    measurements: Sequence[Measurement], claims: Sequence[Claim], styles: Styles, folder: Path
) -> list[Block]:
    """Every arm's seeds, for each value that a claim is about."""
    values = _values(measurements)
    claimed = dict.fromkeys(key.partition("|")[2] for claim in claims for key in (claim.higher, claim.lower))
    panels = {
        what.replace("|", ", ", 1).replace("|", "\n").replace("_", " "): found
        for what in claimed
        if (found := {arm: values[f"{arm}|{what}"] for arm in styles if values[f"{arm}|{what}"]})
    }
    caption = "A dot for each seed, and a bar at their mean."
    return [plot(figures.dot_panels(panels, styles), caption, folder / "scores.svg")] if panels else []


def _curve_figures(
    measurements: Sequence[Measurement], layers: Sequence[str], styles: Styles, folder: Path
) -> list[Block]:
    drawn = {}
    learning_panels = [
        analysis.numbered_panel(f"{data}, {split}", curves)
        for split in ("training", "validation")
        for data, curves in _curves(measurements, f"{split}_accuracy").items()
    ]
    if learning_panels:
        drawn["learning"] = figures.line_panels(learning_panels, styles, "epoch", "accuracy")
    if rocs := _curves(measurements, "roc"):
        drawn["roc"] = figures.roc_panels([Panel(data, curves) for data, curves in rocs.items()], styles)
    depths, depth_panels = _curves(measurements, "over_depth"), []
    for data, densities in _curves(measurements, "densities").items():
        # Only networks that end in the same layer have layers and depths to compare.
        families: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for arm, own in densities.items():
            families[list(own)[-1]][arm] = own
        for index, family in enumerate(families.values(), 1):
            names = list(next(iter(family.values())))
            shown = [layer for layer in layers if layer in names] or analysis.spread(names)
            drawn[f"similarity_{data}_{index}"] = analysis.density_figure(family, shown, styles)
            depth_panels.append(analysis.numbered_panel(data, {arm: depths[data][arm] for arm in family}))
    if depth_panels:
        drawn["similarity_over_depth"] = figures.line_panels(
            depth_panels, styles, "convolution, by depth", "mean absolute correlation"
        )
    return [
        plot(figure, f"{name.replace('_', ' ').capitalize()}; each arm's first seed.", folder / f"{name}.svg")
        for name, figure in drawn.items()
    ]


def write_report(
    workdir: Path,
    title: str,
    description: str,
    measurements: Sequence[Measurement],
    claims: Sequence[Claim],
    published: Mapping[str, float],
    layers: Sequence[str],
    absent: Mapping[str, str],
) -> str:
    """Writes report.html, results.csv and figures/, and returns the tables as text."""
    rows = [[m.arm, m.seed, m.data, m.method, *item] for m in measurements for item in m.metrics.items()]
    header = ["arm", "seed", "data", "method", "metric", "value"]
    storage.write_atomically(workdir / "results.csv", storage.csv_text(header, rows))
    tables = _tables(measurements, published)
    if claims:
        tables["Claims"] = _claims(measurements, claims)
    if absent:
        tables["Not run"] = Table(["what", "why"], list(absent.items()))
    sections: dict[str, Sequence[Block]] = {
        "About": [description, "Cells give the mean ± the standard deviation over seeds."]
    }
    sections |= {name: [table] for name, table in tables.items()}
    styles, folder = figures.styles_for(m.arm for m in measurements), workdir / "figures"
    sections["Figures"] = [
        *_scores_figure(measurements, claims, styles, folder),
        *_curve_figures(measurements, layers, styles, folder),
    ]
    write_page(workdir / "report.html", title, sections)
    return "\n".join(f"{name}\n{table}\n" for name, table in tables.items())
