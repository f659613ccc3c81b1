"""The penalty as an optax gradient transformation."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.errors import InputError
from ortho_jax.penalty.layers import Layers
from ortho_jax.penalty.tree import PyTree, check_options, gather_kernels, layer_penalties, locate, replace_kernels

if TYPE_CHECKING:
    import optax


class PenaltyState(NamedTuple):
    """The state of `add_orthogonal_penalty`.

    Optax does not tell a transformation where in a chain it stands, so this one watches its
    smallest kernel. An optimiser that follows would move that kernel against the returned update.

    Attributes:
      count: the number of updates so far.
      watched_kernel: the smallest kernel before the last update.
      watched_update: what the last update returned for it.
      agreement: the cosine between the kernel's first movement and the update before it; 0 until it
        moves. Later movements are not judged, because momentum can point them anywhere.
    """

    count: jax.Array  # type: ignore[assignment]  # Optax's own name, though tuples have such a method.
    watched_kernel: jax.Array
    watched_update: jax.Array
    agreement: jax.Array


def add_orthogonal_penalty(
    weight: float | Callable[[Any], Any],
    layers: Layers,
    method: str = "auto",
    criterion: str = "conv",
    precision: lax.PrecisionLike = "highest",
    *,
    every: int = 1,
    scale_free: bool = False,
) -> "optax.GradientTransformation":
    """Adds the gradient of `weight * orthogonal_penalty(params, layers)` to the gradients.

    First in an `optax.chain`, it gives the same updates as the term in the loss. After the optimiser,
    it takes its own step down the penalty, with `weight` as the step size.

    Args:
      weight: a number, or a schedule from the step count to a number.
      layers: from `find_layers` or `declare_layers`.
      method, criterion, precision, scale_free: as in `orthogonal_penalty`.
      every: computes the penalty only on every so many steps, and makes it that many times as strong.
    """
    import optax  # Here, to keep `import ortho_jax` quick.

    check_options(method, criterion, every)
    watched = min(range(len(layers)), key=lambda index: math.prod(layers[index].shape))

    def total_and_parts(kernels: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        by_path = {layer.path: kernel for layer, kernel in zip(layers, kernels, strict=True)}
        parts = list(layer_penalties(by_path, layers, method, criterion, precision, scale_free=scale_free).values())
        return jnp.sum(jnp.stack(parts)), parts

    def init(params: PyTree) -> PenaltyState:
        kernel = gather_kernels(params, layers)[watched]
        return PenaltyState(
            jnp.zeros((), jnp.int32), jnp.zeros_like(kernel), jnp.zeros_like(kernel), jnp.zeros((), jnp.float32)
        )

    def update(updates: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, PenaltyState]:
        if params is None:
            raise InputError("add_orthogonal_penalty needs the parameters: update(grads, state, params).")
        kernels = gather_kernels(params, layers)
        strength = every * (weight(state.count) if callable(weight) else weight)
        movement = kernels[watched] - state.watched_kernel
        agreement = jnp.where(state.agreement == 0, _cosine(movement, state.watched_update), state.agreement)
        follows_optimizer = agreement > 0.5

        def penalised(incoming: list[jax.Array]) -> list[jax.Array]:
            gradients, values = jax.grad(total_and_parts, has_aux=True)(kernels)
            outgoing = []
            for layer, update, gradient, value in zip(layers, incoming, gradients, values, strict=True):
                excess = value - (layer.minimum if criterion == "conv" else 0)
                own_step = -jnp.minimum(strength, _longest_step(excess, gradient))
                factor = jnp.where(follows_optimizer, own_step, strength)
                outgoing.append(update + (factor.astype(gradient.dtype) * gradient).astype(update.dtype))
            return outgoing

        incoming = gather_kernels(updates, layers)
        outgoing = on_every(every, state.count, penalised, incoming)
        new_state = PenaltyState(
            count=jnp.asarray(optax.safe_increment(state.count)),
            watched_kernel=jnp.copy(kernels[watched]),  # The caller may donate the parameters' buffers.
            watched_update=outgoing[watched].astype(kernels[watched].dtype),
            agreement=agreement,
        )
        return replace_kernels(updates, dict(zip(locate(updates, layers), outgoing, strict=True))), new_state

    return optax.GradientTransformation(init, update)


def on_every(every: int, count: jax.Array, function: Callable[[PyTree], PyTree], operand: PyTree) -> PyTree:
    """Returns `function(operand)` on the last of each `every` steps, counted from 0, and else `operand`."""
    if isinstance(every, int) and every == 1:
        return function(operand)
    return lax.cond(count % every == every - 1, function, lambda unchanged: unchanged, operand)


def _cosine(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns the cosine of the angle between two arrays, or 0 if either is zero."""
    product = jnp.sum(first.astype(jnp.float32) * second.astype(jnp.float32))
    lengths = jnp.sqrt(_squared_length(first)) * jnp.sqrt(_squared_length(second))
    return product / jnp.maximum(lengths, 1e-30)


def _longest_step(excess: jax.Array, gradient: jax.Array) -> jax.Array:
    """Polyak's step size, which cannot overshoot the minimum however large the kernel is."""
    return jnp.maximum(excess, 0) / jnp.maximum(_squared_length(gradient).astype(excess.dtype), 1e-30)


def _squared_length(array: jax.Array) -> jax.Array:
    return jnp.sum(array.astype(jnp.float32) ** 2)
