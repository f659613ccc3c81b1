"""The penalty as an optax gradient transformation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from ortho_jax.errors import InputError
from ortho_jax.penalty.layers import Layers
from ortho_jax.penalty.tree import PyTree, gather_kernels, locate, orthogonal_penalty, path_name

if TYPE_CHECKING:
    import optax


def add_orthogonal_penalty(
    weight: float | Callable[[Any], Any],
    layers: Layers,
    method: str = "auto",
    criterion: str = "conv",
    precision: jax.lax.PrecisionLike = "highest",
) -> "optax.GradientTransformation":
    """Adds the gradient of `weight * orthogonal_penalty(params, layers)` to the gradients.

    First in an `optax.chain`, it gives the same updates as the term in the loss.

    Args:
      weight: a number, or a schedule from the step count to a number.
      layers: from `find_layers` or `declare_layers`.
      method, criterion, precision: as in `orthogonal_penalty`.
    """
    import optax  # Here, to keep `import ortho_jax` quick.

    def init(params: PyTree) -> optax.ScaleByScheduleState:
        locate(params, layers)
        return optax.ScaleByScheduleState(count=jnp.zeros((), jnp.int32))

    def update(updates: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        if params is None:
            raise InputError("add_orthogonal_penalty needs the parameters: update(grads, state, params).")
        scale = weight(state.count) if callable(weight) else weight
        kernels = dict(zip(locate(updates, layers), gather_kernels(params, layers), strict=True))
        extra = jax.grad(lambda k: scale * orthogonal_penalty(k, layers, method, criterion, precision))(kernels)

        def add(path: jax.tree_util.KeyPath, gradient: jax.Array) -> jax.Array:
            name = path_name(path)
            return gradient + extra[name].astype(gradient.dtype) if name in extra else gradient

        return jax.tree.map_with_path(add, updates), state._replace(count=optax.safe_increment(state.count))

    return optax.GradientTransformation(init, update)
