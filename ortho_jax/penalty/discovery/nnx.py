"""Searches an NNX model, whose modules can simply be walked."""

import sys
from typing import Any

import numpy as np

from ortho_jax.errors import InputError
from ortho_jax.penalty.discovery.modules import FoundKernels, Obstacle, describe


def search_nnx(model: Any, dense: bool) -> FoundKernels:
    """Returns the kernels of the model's convolutions, and with `dense` those of its linear layers."""
    nnx = sys.modules.get("flax.nnx")  # Whoever has an NNX model has imported it.
    if nnx is None or not isinstance(model, nnx.Module):
        raise InputError(f"find_layers takes a Linen or NNX model, not {type(model).__name__}; see declare_layers.")
    wanted = (nnx.Conv, nnx.ConvTranspose, nnx.Linear) if dense else (nnx.Conv, nnx.ConvTranspose)
    modules = dict(nnx.iter_modules(model))
    found: FoundKernels = {}
    for keys, param in nnx.to_flat_state(nnx.state(model, nnx.Param)):
        path = "/".join(map(str, keys))
        owner = modules.get(keys[:-1])
        if isinstance(owner, wanted) and keys[-1] == "kernel":
            ancestors = [modules.get(keys[:depth]) for depth in range(len(keys))]
            is_normalised = any(isinstance(module, nnx.WeightNorm | nnx.SpectralNorm) for module in ancestors)
            found[path] = Obstacle.NORMALISED if is_normalised else describe(owner, path, param.shape)
            continue
        owner_is_the_users = not type(owner).__module__.startswith("flax.nnx.nn.")
        could_be_a_kernel = np.ndim(param.get_value()) > 2
        if owner_is_the_users and could_be_a_kernel:
            found[path] = Obstacle.CUSTOM
    return found
