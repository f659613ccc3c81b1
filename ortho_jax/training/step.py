"""The training and evaluation steps, as pure functions of one device's share of a batch."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import lax

from ortho_jax.backbones.backbone import Preprocessing, flatten, to_unit_range
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.training.devices import AXIS

Array = jax.Array
Variables = dict[str, Any]


class State(NamedTuple):
    """`sums` adds up each metric over the epoch's steps, so that no step waits for the host."""

    step: Any
    seed: Any
    variables: Variables
    optimizer: Any
    sums: dict[str, Any]


class Batch(NamedTuple):
    images: Any
    labels: Any


METRICS = ("loss", "accuracy", "penalty")


def trainable(params: Variables, frozen: Collection[str]) -> dict[str, Array]:
    """The parameters that the optimiser sees, by path. It cannot touch the others."""
    return {path: value for path, value in flatten(params).items() if path not in frozen}


@contextlib.contextmanager
def _managed_norms(frozen: Collection[str]) -> Iterator[None]:
    """Makes every batch norm, in any model, pool over devices, or stand still if it is frozen."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        norm = context.module
        if isinstance(norm, nn.BatchNorm) and context.method_name == "__call__":
            # Modules are frozen dataclasses, but this one is a bound copy that lasts one call.
            object.__setattr__(norm, "axis_name", AXIS if lax.axis_size(AXIS) > 1 else None)
            if "/".join([*norm.path, "mean"]) in frozen:
                object.__setattr__(norm, "use_running_average", True)
                return method(args[0] if args else kwargs["x"])
        return method(*args, **kwargs)

    with nn.intercept_methods(intercept):
        yield


def train_step(
    state: State,
    batch: Batch,
    *,
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    penalty_share: Callable[[Variables], Array] | None,
    penalty_weight: float,
    augmentation: Augmentation,
    preprocessing: Preprocessing,
    frozen: Collection[str],
) -> State:
    """One update. All randomness follows from the seed and the step, so a resumed run repeats it."""
    device, count, share = lax.axis_index(AXIS), lax.axis_size(AXIS), len(batch.labels)
    augment_key, dropout_key = jax.random.split(jax.random.fold_in(jax.random.key(state.seed), state.step))
    # Keyed by place in the whole batch, so that the number of devices changes nothing.
    keys = jax.vmap(jax.random.fold_in, (None, 0))(augment_key, device * share + jnp.arange(share))
    images = preprocessing(jax.vmap(augmentation)(keys, to_unit_range(batch.images)))

    def all_params(changing: dict[str, Array]) -> Variables:
        return traverse_util.unflatten_dict(flatten(state.variables["params"]) | changing, sep="/")

    def objective(changing: dict[str, Array]) -> tuple[Array, Any]:
        params = all_params(changing)
        with _managed_norms(frozen):
            logits, collections = model.apply(
                state.variables | {"params": params},
                images,
                train=True,
                rngs={"dropout": jax.random.fold_in(dropout_key, device)},
                mutable=[name for name in state.variables if name != "params"],
            )
        loss = optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), batch.labels).mean()
        # Times the devices, because their gradients are averaged while their shares should add up.
        penalty = count * penalty_share(params) if penalty_share else jnp.zeros(())
        metrics = {"loss": loss, "accuracy": jnp.mean(logits.argmax(-1) == batch.labels), "penalty": penalty}
        return loss + penalty_weight * penalty, (metrics, collections)

    changing = trainable(state.variables["params"], frozen)
    gradients, (metrics, collections) = jax.grad(objective, has_aux=True)(changing)
    if count > 1:
        gradients, metrics = lax.pmean((gradients, metrics), AXIS)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, changing)
    variables = {**collections, "params": all_params(optax.apply_updates(changing, updates))}
    return State(state.step + 1, state.seed, variables, optimizer_state, jax.tree.map(jnp.add, state.sums, metrics))


def logits_step(variables: Variables, batch: Batch, *, model: nn.Module, preprocessing: Preprocessing) -> Array:
    """The logits of the whole batch, on every device."""
    logits: Any = model.apply(variables, preprocessing(batch.images), train=False)
    return lax.all_gather(logits.astype(jnp.float32), AXIS, tiled=True)
