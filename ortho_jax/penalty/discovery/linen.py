"""Searches a Linen model, whose modules exist only while it is called."""

import math
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import numpy as np

from ortho_jax.penalty.discovery.modules import FoundKernels, Obstacle, describe
from ortho_jax.penalty.discovery.tracing import Call, Trace, as_scope, scope_of, trace_init
from ortho_jax.penalty.layers import Layer


def search_linen(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dense: bool) -> FoundKernels:
    """Returns the kernels of the convolutions that `init` reaches, and with `dense` those of its dense layers."""
    trace = trace_init(model, args, kwargs)
    wanted = (nn.Conv, nn.ConvTranspose, nn.Dense) if dense else (nn.Conv, nn.ConvTranspose)
    found: FoundKernels = {}
    normalised_scopes: list[str] = []
    hand_written: list[str] = []
    for call in trace.calls:
        path = f"{call.scope}kernel"
        if isinstance(call.module, nn.WeightNorm | nn.SpectralNorm):
            normalised_scopes.append(as_scope(call.module.layer_instance.path))
        elif isinstance(call.module, nn.ConvLocal):
            found[path] = Obstacle.LOCAL
        elif isinstance(call.module, wanted) and path in trace.shapes:
            found[path] = _inspect(call, path, trace, normalised_scopes)
        elif call.kernel_sizes:
            hand_written += _possible_kernels(call, trace)
    return found | {path: Obstacle.CUSTOM for path in hand_written if path not in found}


def _inspect(call: Call, path: str, trace: Trace, normalised_scopes: list[str]) -> Layer | Obstacle:
    """Describes one of Flax's own layers, unless something around it changes its kernel."""
    # Weight standardisation is usually written as a `Conv` with its own `param`.
    overrides_param = type(call.module).param is not nn.Module.param
    if overrides_param or call.scope.startswith(tuple(normalised_scopes)):
        return Obstacle.NORMALISED
    # A scan stacks along the first axis and then transposes, which the shape alone may not reveal.
    shape = trace.shapes[path]
    is_stacked = len(shape) > np.size(getattr(call.module, "kernel_size", ())) + 2
    if is_stacked and path in trace.transposed:
        return Obstacle.RESTACKED
    return describe(call.module, path, shape)


def _possible_kernels(call: Call, trace: Trace) -> Iterator[str]:
    """Yields the parameters that may be the kernel of a convolution which this call ran by hand."""
    linear = nn.Dense | nn.DenseGeneral | nn.Embed
    linear_scopes = {other.scope for other in trace.calls if isinstance(other.module, linear)}
    for path, shape in trace.shapes.items():
        is_own_kernel = scope_of(path) == call.scope and len(shape) > 2
        # Another module's parameter shows by its size, which a scan may have multiplied along the first axis.
        size_fits = bool(call.kernel_sizes & {math.prod(shape), math.prod(shape[1:])})
        is_borrowed_kernel = size_fits and len(shape) > 1 and scope_of(path) not in linear_scopes
        if is_own_kernel or is_borrowed_kernel:
            yield path
