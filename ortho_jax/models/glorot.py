"""Glorot-uniform kernels for a whole network from one random draw."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

UNIFORM = nn.initializers.glorot_uniform()


def with_one_draw(init: Callable[[], Any], rngs: jax.Array | Mapping[str, jax.Array]) -> Any:
    """Returns the variables of `init()`, with the kernel redrawn in every layer whose `kernel_init` is `UNIFORM`.

    Under `jit` the draws that this replaces are dropped, and XLA compiles one generator, not one for each layer.
    """
    kernel_paths = set()

    def record(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if getattr(context.module, "kernel_init", None) is UNIFORM:
            kernel_paths.add(tuple(map(jax.tree_util.DictKey, ("params", *context.module.path, "kernel"))))
        return method(*args, **kwargs)

    with nn.intercept_methods(record):
        variables = init()
    shapes = {path: leaf.shape for path, leaf in jax.tree.leaves_with_path(variables) if path in kernel_paths}
    sizes = [math.prod(shape) for shape in shapes.values()]
    key = rngs["params"] if isinstance(rngs, Mapping) else rngs
    draws = lax.split(jax.random.uniform(key, (sum(sizes),), jnp.float32, -1, 1), sizes)
    kernels = {
        path: draw.reshape(shape) * _limit(shape) for (path, shape), draw in zip(shapes.items(), draws, strict=True)
    }
    return jax.tree.map_with_path(kernels.get, variables)


def _limit(shape: tuple[int, ...]) -> float:
    *window, inputs, outputs = shape
    return math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
