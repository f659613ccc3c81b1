"""Finds a model's convolutions and their geometry, which its parameters alone do not show."""

from typing import Any

import flax.linen as nn

from ortho_jax.errors import InputError, listing
from ortho_jax.penalty.discovery.linen import search_linen
from ortho_jax.penalty.discovery.modules import Obstacle
from ortho_jax.penalty.discovery.nnx import search_nnx
from ortho_jax.penalty.layers import Layer, Layers, Patterns, select_names


def find_layers(
    model: Any,
    *call_args: Any,
    include: Patterns = None,
    exclude: Patterns = None,
    dense: bool = False,
    **call_kwargs: Any,
) -> Layers:
    """Lists the convolutions of a Linen or NNX model, without computing anything.

    Args:
      model: a Linen or NNX module.
      *call_args: what you gave `model.init` after the key, so that it reaches the same layers.
        `jax.ShapeDtypeStruct` will do for an array. An NNX model needs none.
      include: shell-style patterns for the layers to keep; by default, all.
      exclude: patterns for the layers to leave out.
      dense: whether to take dense layers too. Attention projections are never taken.
      **call_kwargs: passed to `model.init`.

    Raises:
      InputError: if a pattern matches nothing, no layer is left, or a convolution that is not
        excluded cannot be penalised.

    >>> import numpy as np
    >>> model = nn.Sequential([nn.Conv(8, (3, 3), strides=2), nn.relu, nn.Dense(4)])
    >>> print(find_layers(model, np.zeros((1, 8, 8, 3))))
    layer     kernel   strides  dilation  groups  minimum
    layers_0  3x3x3x8  2x2      1x1       1       0
    """
    if isinstance(model, nn.Module):
        found = search_linen(model, call_args, call_kwargs, dense)
    else:
        found = search_nnx(model, dense)
        if call_kwargs:
            raise InputError(f"An NNX model takes only include, exclude and dense; got {listing(call_kwargs)}.")
    selected = select_names(found, include, exclude)
    kept = {path: finding for path, finding in found.items() if path in selected}
    problems = [f"{path} {finding.value}" for path, finding in kept.items() if isinstance(finding, Obstacle)]
    if problems:
        raise InputError(f"Cannot penalise every convolution: {'; '.join(problems)}. Or pass exclude=.")
    if not found:
        raise InputError("The model has no convolution to penalise. For dense layers, pass dense=True.")
    if not kept:
        raise InputError("Every layer is excluded.")
    return Layers(tuple(finding for finding in kept.values() if isinstance(finding, Layer)))
