"""Draws the learning curves of results.md from the runs' logs: python docs/figures/learning_curves.py"""

from pathlib import Path

from ortho_jax.reports import figures
from ortho_jax.reports.analysis import numbered_panel
from ortho_jax.training.history import read_history

LOGS = Path(__file__).parents[2] / "benchmarks" / "results"
RUNS = {"without the penalty": "baseline_resnet_fast", "with the penalty": "ocnn_resnet_fast"}

histories = {name: read_history(LOGS / run / "seed0") for name, run in RUNS.items()}
panels = [
    numbered_panel(title, {name: [record[key] for record in history] for name, history in histories.items()})
    for title, key in (("training", "accuracy"), ("validation", "validation_accuracy"))
]
figure = figures.line_panels(panels, figures.styles_for(histories), "epoch", "accuracy")
Path(__file__).with_suffix(".svg").write_bytes(figures.to_svg(figure))
