"""Draws the learning curves of results.md from the runs' logs: python docs/figures/learning_curves.py"""

from pathlib import Path

from ortho_jax.reports import figures
from ortho_jax.reports.analysis import numbered_panel
from ortho_jax.training.history import read_history

LOGS = Path(__file__).parents[2] / "benchmarks" / "results"
ARMS = ("without the penalty", "with the penalty", "with weight decay")
EXPERIMENTS = {
    "Thesis's schedule": ("schedule/baseline", "schedule/penalty", "schedule/weight_decay"),
    "Fast recipe": ("baseline_resnet_fast", "ocnn_resnet_fast"),
    "Plain50": ("plain/baseline", "plain/penalty"),
}

panels = []
for split, key in (("training", "accuracy"), ("validation", "validation_accuracy")):
    for experiment, runs in EXPERIMENTS.items():
        histories = {arm: read_history(LOGS / run / "seed0") for arm, run in zip(ARMS, runs, strict=False)}
        curves = {arm: [record[key] for record in history] for arm, history in histories.items()}
        panels.append(numbered_panel(f"{experiment}, {split}", curves))
figure = figures.line_panels(panels, figures.styles_for(ARMS), "epoch", "accuracy")
Path(__file__).with_suffix(".svg").write_bytes(figures.to_svg(figure))
