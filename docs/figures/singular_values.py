"""Draws the README's picture from the quickstart: python docs/figures/singular_values.py runs/quickstart"""

import sys
from pathlib import Path

import numpy as np

from ortho_jax.analysis import layer_spectra
from ortho_jax.reports import figures
from ortho_jax.reports.analysis import numbered_panel
from ortho_jax.training import load_backbone

spectra = {}
for name, arm in (("without the penalty", "baseline"), ("with the penalty", "ocnn")):
    backbone = load_backbone(Path(sys.argv[1], arm, f"seed0/digits_0_to_4/trained/{arm}_seed0_fold0"))
    spectra[name] = layer_spectra(*backbone.convolutions())
panels = [
    numbered_panel(layer, {name: np.sort(own[layer].singular_values)[::-1] for name, own in spectra.items()})
    for layer in ("layer1_1_conv1", "layer2_1_conv1", "layer3_1_conv1")
]
figure = figures.line_panels(panels, figures.styles_for(spectra), "rank", "singular value")
Path(__file__).with_suffix(".svg").write_bytes(figures.to_svg(figure))
