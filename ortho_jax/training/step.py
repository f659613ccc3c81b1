"""The training and evaluation steps, as pure functions of one device's share of a batch."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import lax

from ortho_jax.backbones.backbone import Preprocessing, flatten, to_unit_range
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.penalty.layers import Layers
from ortho_jax.penalty.optimizer import on_every
from ortho_jax.training.batch_norm import managed_norms
from ortho_jax.training.devices import AXIS

Array = jax.Array
Variables = dict[str, Any]
Flat = dict[str, Array]  # Parameters or their gradients, by "/"-joined path.


class State(NamedTuple):
    """All that a step changes. `sums` adds up each metric over the epoch, so that no step waits for the host."""

    step: Any
    seed: Any
    variables: Variables
    optimizer: Any
    sums: dict[str, Any]


class Batch(NamedTuple):
    """Images and their class indices."""

    images: Any
    labels: Any


@dataclasses.dataclass(frozen=True)
class Penalty:
    """The orthogonal penalty of a run.

    Attributes:
      share: from the kernels by path to this device's share of the penalty.
      every: it is computed on every so many steps, at that many times its weight.
      minimum: the least value that it can take.
    """

    layers: Layers
    share: Callable[[Flat], Array]
    weight: float
    every: int
    minimum: int


def empty_sums() -> dict[str, np.ndarray]:
    """Returns `State.sums` at the start of an epoch."""
    return {name: np.zeros((), np.float32) for name in ("loss", "accuracy", "penalty")}


def trainable(params: Variables, frozen: Collection[str]) -> Flat:
    """Returns the parameters that the optimiser sees, by path. It cannot touch the others."""
    return {path: value for path, value in flatten(params).items() if path not in frozen}


def cross_entropy(logits: Array, labels: Array, *, smoothing: float, class_weights: np.ndarray | None) -> Array:
    """Returns the mean cross-entropy, with `smoothing` of each target spread evenly over all classes."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    if smoothing:
        uniform_losses = -jax.nn.log_softmax(logits).mean(axis=-1)
        losses = (1 - smoothing) * losses + smoothing * uniform_losses
    if class_weights is not None:
        losses = losses * jnp.asarray(class_weights)[labels]
    return losses.mean()


def train_step(
    state: State,
    batch: Batch,
    *,
    model: nn.Module,
    task_loss: Callable[[Array, Array], Array],
    optimizer: optax.GradientTransformation,
    penalty: Penalty | None,
    augmentation: Augmentation,
    preprocessing: Preprocessing,
    frozen: Collection[str],
) -> State:
    """Makes one update. All randomness follows from the seed and the step, so a resumed run repeats it."""
    device, num_devices = lax.axis_index(AXIS), lax.axis_size(AXIS)
    augment_key, dropout_key = jax.random.split(jax.random.fold_in(jax.random.key(state.seed), state.step))
    # Keyed by place in the whole batch, so that the number of devices changes nothing.
    places = device * len(batch.labels) + jnp.arange(len(batch.labels))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(augment_key, places)
    images = preprocessing(jax.vmap(augmentation)(keys, to_unit_range(batch.images)))

    def all_params(changing: Flat) -> Variables:
        return traverse_util.unflatten_dict(flatten(state.variables["params"]) | changing, sep="/")

    def objective(changing: Flat) -> tuple[Array, Any]:
        with managed_norms(AXIS if num_devices > 1 else None, frozen):
            logits, collections = model.apply(
                state.variables | {"params": all_params(changing)},
                images,
                train=True,
                rngs={"dropout": jax.random.fold_in(dropout_key, device)},
                mutable=[name for name in state.variables if name != "params"],
            )
        loss = task_loss(logits.astype(jnp.float32), batch.labels)
        accuracy = jnp.mean(logits.argmax(-1) == batch.labels)
        return loss, ({"loss": loss, "accuracy": accuracy, "penalty": jnp.zeros(())}, collections)

    changing = trainable(state.variables["params"], frozen)
    gradients, (metrics, collections) = jax.grad(objective, has_aux=True)(changing)
    if penalty:
        metrics["penalty"], gradients = _add_penalty(penalty, state.step, changing, gradients)
    if num_devices > 1:
        gradients, metrics = lax.pmean((gradients, metrics), AXIS)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, changing)
    variables = {**collections, "params": all_params(optax.apply_updates(changing, updates))}
    return State(state.step + 1, state.seed, variables, optimizer_state, jax.tree.map(jnp.add, state.sums, metrics))


def _add_penalty(penalty: Penalty, step: Array, params: Flat, gradients: Flat) -> tuple[Array, Flat]:
    """Returns the penalty and the gradients with its own added; on a step that skips it, 0 and the gradients."""
    paths = [layer.path for layer in penalty.layers]
    # The devices' results are averaged, while their shares should add up.
    num_devices = lax.axis_size(AXIS)
    strength = num_devices * penalty.every * penalty.weight

    def add(operand: tuple[Array, Flat]) -> tuple[Array, Flat]:
        _, of_task = operand
        value, of_penalty = jax.value_and_grad(penalty.share)({path: params[path] for path in paths})
        return num_devices * value, {path: of_task[path] + strength * of_penalty[path] for path in paths}

    skipped = jnp.zeros(()), {path: gradients[path] for path in paths}
    value, of_kernels = on_every(penalty.every, step, add, skipped)
    return value, gradients | of_kernels


def output_step(
    variables: Variables, batch: Batch, *, network: Callable[[Variables, Array], Any], preprocessing: Preprocessing
) -> Array:
    """Returns what `network` makes of the whole batch, on every device."""
    outputs = network(variables, preprocessing(batch.images))
    return lax.all_gather(outputs.astype(jnp.float32), AXIS, tiled=True)
