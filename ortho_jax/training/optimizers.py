"""Learning-rate schedules and optimisers, by the names that a config's `optimizer` section uses."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from ortho_jax.errors import InputError
from ortho_jax.training.muon import scale_by_muon
from ortho_jax.user_code import function_from


def _stepwise(section: ConfigDict, steps_per_epoch: int, warmup_steps: int, total_steps: int) -> optax.Schedule:
    decays = {epoch * steps_per_epoch: section.decay_factor for epoch in section.decay_epochs}
    schedule = optax.piecewise_constant_schedule(section.learning_rate, decays)
    return lambda steps_after_warmup: schedule(steps_after_warmup + warmup_steps)


def _linear(section: ConfigDict, steps_per_epoch: int, warmup_steps: int, total_steps: int) -> optax.Schedule:
    return optax.linear_schedule(section.learning_rate, 0.0, total_steps - warmup_steps)


def _cosine(section: ConfigDict, steps_per_epoch: int, warmup_steps: int, total_steps: int) -> optax.Schedule:
    return optax.cosine_decay_schedule(section.learning_rate, total_steps - warmup_steps)


# Each gives the rate by the number of steps since the warm-up.
SCHEDULES = {"steps": _stepwise, "linear": _linear, "cosine": _cosine}


def make_schedule(section: ConfigDict, steps_per_epoch: int, num_epochs: int) -> optax.Schedule:
    """Returns the learning rate as a function of the step, which counts from 0."""
    total_steps = steps_per_epoch * num_epochs
    warmup_steps = min(round(section.warmup * total_steps), total_steps - 1)
    main = SCHEDULES[section.schedule](section, steps_per_epoch, warmup_steps, total_steps)
    if warmup_steps == 0:
        return main
    # It starts one rung above zero, so that no step is wasted.
    warmup = optax.linear_schedule(section.learning_rate / (warmup_steps + 1), section.learning_rate, warmup_steps)
    return optax.join_schedules([warmup, main], [warmup_steps])


def follows_length(section: ConfigDict) -> bool:
    """Whether the schedule is stretched to the length of the run."""
    return section.schedule != "steps" or section.warmup > 0


def last_decay(section: ConfigDict, num_epochs: int) -> int:
    """Returns the epoch after which the rate falls no further."""
    return max(section.decay_epochs, default=0) if section.schedule == "steps" else num_epochs


def _with_decay_and_rate(
    direction: optax.GradientTransformation, section: ConfigDict, schedule: optax.Schedule
) -> optax.GradientTransformation:
    def is_kernel(params: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    # Left out when it is zero, because checkpoints name the optimiser's state by its place in the chain.
    decay = [optax.add_decayed_weights(section.weight_decay, is_kernel)] if section.weight_decay else []
    return optax.chain(direction, *decay, optax.scale_by_learning_rate(schedule))


def _adam(section: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    return _with_decay_and_rate(optax.scale_by_adam(b1=section.momentum), section, schedule)


def _nesterov(section: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    return _with_decay_and_rate(optax.trace(section.momentum, nesterov=True), section, schedule)


def _muon(section: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Muon on the convolutions' kernels, and Adam at a lower rate on the rest."""

    def kinds(params: Any) -> Any:
        return jax.tree.map(lambda leaf: "convolution" if leaf.ndim > 2 else "other", params)

    directions = {
        "convolution": scale_by_muon(section.momentum, section.muon_iterations),
        "other": optax.chain(optax.scale_by_adam(), optax.scale(section.muon_adam_factor)),
    }
    return _with_decay_and_rate(optax.partition(directions, kinds), section, schedule)


OPTIMIZERS: dict[str, Callable[[ConfigDict, optax.Schedule], optax.GradientTransformation]] = {
    "adam": _adam,
    "nesterov": _nesterov,
    "muon": _muon,
}


def make_optimizer(section: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Returns the config's own optimiser if it has one, and else the one that it names."""
    if not section.function:
        return OPTIMIZERS[section.name](section, schedule)
    optimizer = function_from(section.function)(schedule)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer.function must return an optax optimiser, not {type(optimizer).__name__}.")
    return optimizer
