"""Layers from a geometry that the caller gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ortho_jax.errors import InputError, choose
from ortho_jax.penalty.geometry import PerAxis, check_kernel, per_axis
from ortho_jax.penalty.layers import Layer, Layers, select_names
from ortho_jax.penalty.tree import PyTree, named_leaves

_GEOMETRY = dict.fromkeys(["strides", "dilation", "groups", "transposed", "layout"])


def declare_layers(params: PyTree, kernels: Mapping[str, Mapping[str, Any]], *, layout: str) -> Layers:
    """Describes the convolutions of any pytree, such as an Equinox model or Haiku parameters.

    Args:
      params: the tree.
      kernels: for each pattern of leaf paths, any of `strides`, `dilation`, `groups`, `transposed`
        and `layout`. Where patterns overlap, their settings add up and the later ones win.
      layout: one letter per stored axis: "I" for inputs, "O" for outputs, "N" for stacked layers
        and any other for space. Flax and Haiku use "HWIO", Equinox "OIHW". With groups,
        "O" holds all the outputs and "I" one group's inputs.

    >>> params = {"stem": {"w": np.zeros((8, 3, 5, 5))}}
    >>> declare_layers(params, {"stem/w": {"strides": 2}}, layout="OIHW")[0].kernel_shape
    (5, 5, 3, 8)
    """
    leaves = named_leaves(params)
    if not (kernels and isinstance(kernels, Mapping)):
        raise InputError(f"Give the kernels as {{pattern: {{'strides': 2, ...}}}}; got {kernels!r}.")
    settings: dict[str, dict[str, Any]] = {}
    for pattern, geometry in kernels.items():
        for name in geometry:
            choose("setting", name, _GEOMETRY)
        for path in select_names(leaves, pattern):
            settings.setdefault(path, {"layout": layout}).update(geometry)
    return Layers(
        tuple(make_layer(path, np.shape(leaves[path]), **settings[path]) for path in leaves if path in settings)
    )


def make_layer(
    path: str,
    shape: tuple[int, ...],
    layout: str,
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
) -> Layer:
    """Checks a geometry and returns its `Layer`. The arguments are as in `declare_layers`."""
    if len(layout) != len(shape) or layout.count("I") != 1 or layout.count("O") != 1:
        raise InputError(f"{path} has shape {shape}, which does not fit the layout {layout!r}.")
    order = {"N": 0, "I": 2, "O": 3}
    axes = tuple(sorted(range(len(shape)), key=lambda axis: order.get(layout[axis], 1)))
    check_kernel([shape[axis] for axis in axes], groups)
    rank = sum(letter not in order for letter in layout)
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    return Layer(path, tuple(shape), steps, gaps, groups, axes, transposed)
