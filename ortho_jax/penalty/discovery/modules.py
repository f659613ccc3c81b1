"""Reads the geometry of one Flax layer. Linen and NNX name their attributes alike."""

import enum
from typing import Any

import numpy as np

from ortho_jax.penalty.declaration import make_layer
from ortho_jax.penalty.layers import Layer


class Obstacle(enum.Enum):
    """Why a kernel cannot be penalised. Each value follows the kernel's path in an error message."""

    CUSTOM = "is in a custom module; describe it with declare_layers"
    NORMALISED = "is normalised before use"
    RESTACKED = "is not stacked along its first axis; describe it with declare_layers"
    MASKED = "is masked"
    DILATED_INPUT = "dilates its input; use ConvTranspose"
    LOCAL = "does not share its weights over space"


# What a search found, by the path of each kernel.
FoundKernels = dict[str, Layer | Obstacle]


def describe(module: Any, path: str, shape: tuple[int, ...]) -> Layer | Obstacle:
    """Returns the `Layer` of a convolution or dense module whose kernel has this path and stored shape."""
    window = tuple(np.atleast_1d(getattr(module, "kernel_size", ())).tolist())
    num_stack_axes = len(shape) - len(window) - 2
    input_dilation = np.asarray(getattr(module, "input_dilation", None) or 1)
    if getattr(module, "mask", None) is not None:
        return Obstacle.MASKED
    if np.any(input_dilation != 1):
        return Obstacle.DILATED_INPUT
    if shape[num_stack_axes:-2] != window:
        return Obstacle.RESTACKED
    return make_layer(
        path,
        shape,
        layout="N" * num_stack_axes + "S" * len(window) + "IO",
        strides=getattr(module, "strides", 1),
        dilation=getattr(module, "kernel_dilation", 1),
        groups=getattr(module, "feature_group_count", 1),
        # With `transpose_kernel`, the kernel is stored as the plain convolution's already.
        transposed=not getattr(module, "transpose_kernel", True),
    )
