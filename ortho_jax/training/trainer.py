"""From a config and its data to everything that the loop calls."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from ortho_jax import models
from ortho_jax.backbones.backbone import HEAD, Backbone, Preprocessing, fit_strictly, flatten, variable_shapes
from ortho_jax.backbones.export import load_backbone
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError
from ortho_jax.penalty.discovery import find_layers
from ortho_jax.penalty.layers import select_names
from ortho_jax.penalty.tree import penalty_share
from ortho_jax.training import feeding, step
from ortho_jax.training.devices import AXIS, Devices, to_host

_LARGEST_DEFAULT_SIZE = 224


@dataclasses.dataclass(frozen=True)
class Trainer:
    """`blueprint` is the export to be, still without its variables."""

    blueprint: Backbone
    devices: Devices
    partition: feeding.Partition
    feed: feeding.Feed
    labels: np.ndarray
    batch_size: int
    schedule: Callable[[Any], Any]
    penalty_minimum: int | None
    initial_state: Callable[[], step.State]
    train_step: Callable[[step.State, step.Batch], step.State]
    logits_step: Callable[[step.Variables, step.Batch], jax.Array]

    def logits(self, variables: step.Variables, indices: np.ndarray) -> np.ndarray:
        """One row for each of `indices`."""
        batches = self.feed(feeding.evaluation_batches(indices, self.batch_size))
        return np.concatenate([self.logits_step(variables, batch) for batch in batches])[: len(indices)]


def build(config: ConfigDict, data: Dataset) -> Trainer:
    if data.feature_names:
        raise InputError("Training needs images, but the data is a table of features.")
    if len(data.classes) < 2:
        raise InputError(f"Training needs at least two classes; the data has only {data.classes[0]!r}.")
    section = config.data
    partition = feeding.partition(
        data, section.validation_fraction, section.num_folds, section.fold, section.max_examples
    )
    batch_size = min(config.batch_size, len(partition.train))
    devices = Devices.for_batch(batch_size)
    start = load_backbone(config.model.weights, config.model.name) if config.model.weights else None
    blueprint = _blueprint(config.model, section.image_size, data, start)
    compute_dtype = {} if config.model.dtype == "float32" else {"dtype": jnp.dtype(config.model.dtype)}
    model = models.create(blueprint.architecture, **blueprint.options, **compute_dtype)
    preprocessing = blueprint.preprocessing
    paths = [path.partition("/")[2] for path in variable_shapes(model, preprocessing.size)]
    frozen = frozenset(select_names(paths, config.model.frozen) if config.model.frozen else ())
    if len(frozen) == len(paths):
        raise InputError("Every layer is frozen, so there is nothing to train.")
    schedule = _schedule(config.optimizer, len(partition.train) // batch_size)
    if config.optimizer.name == "adam":
        optimizer = optax.adam(schedule, b1=config.optimizer.momentum)
    else:
        optimizer = optax.sgd(schedule, config.optimizer.momentum, nesterov=True)
    penalty, minimum = _penalty(config.penalty, model, preprocessing.size, frozen)
    train_step = functools.partial(
        step.train_step,
        model=model,
        optimizer=optimizer,
        penalty_share=penalty,
        penalty_weight=config.penalty.weight,
        augmentation=Augmentation(**config.augmentation),
        preprocessing=preprocessing,
        frozen=frozen,
    )
    return Trainer(
        blueprint=blueprint,
        devices=devices,
        partition=partition,
        feed=feeding.make_feed(data, preprocessing.size, devices),
        labels=data.labels,
        batch_size=batch_size,
        schedule=schedule,
        penalty_minimum=minimum,
        initial_state=functools.partial(
            _initial_state, model, preprocessing.size, optimizer, frozen, start, config.seed
        ),
        train_step=devices.map(train_step, donate=True),
        logits_step=devices.map(functools.partial(step.logits_step, model=model, preprocessing=preprocessing)),
    )


def _blueprint(section: ConfigDict, size: int, data: Dataset, start: Backbone | None) -> Backbone:
    options = section.options.to_dict() | {"num_classes": len(data.classes)}
    if section.width != 1:
        options["width"] = section.width
    if start is None:
        smallest = getattr(models.MODELS.get(section.name), "min_size", 1)
        sides = [max(data.images[index].shape[:2]) for index in range(0, len(data), max(1, len(data) // 16))]
        size = size or max(smallest, min(int(np.median(sides)), _LARGEST_DEFAULT_SIZE))
        return Backbone(section.name, options, {}, Preprocessing(size), data.classes)
    if section.name not in ("", start.architecture):
        raise InputError(f"model.weights are for {start.architecture}, but model.name is {section.name}. Set it to ''.")
    preprocessing = start.at_size(size).preprocessing
    return Backbone(
        start.architecture, {**start.options, **options}, {}, preprocessing, data.classes, start.seen_images
    )


def _schedule(section: ConfigDict, steps_per_epoch: int) -> Callable[[Any], Any]:
    decays = {epoch * steps_per_epoch: section.decay_factor for epoch in section.decay_epochs}
    return optax.piecewise_constant_schedule(section.learning_rate, decays)


def _penalty(
    section: ConfigDict, model: nn.Module, size: int, frozen: frozenset[str]
) -> tuple[Callable[[step.Variables], jax.Array] | None, int | None]:
    if section.weight == 0:
        return None, None
    images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    layers = find_layers(model, images, train=False, include=section.include, exclude=section.exclude)
    layers = dataclasses.replace(layers, layers=tuple(layer for layer in layers if layer.path not in frozen))
    options = {name: section[name] for name in ("method", "criterion", "precision")}
    share = functools.partial(penalty_share, layers=layers, axis_name=AXIS, **options)
    return share, layers.minimum if section.criterion == "conv" else 0


def _initial_state(
    model: nn.Module,
    size: int,
    optimizer: optax.GradientTransformation,
    frozen: frozenset[str],
    start: Backbone | None,
    seed: int,
) -> step.State:
    """On the host."""
    initialize = jax.jit(lambda key: model.init(key, jnp.zeros((1, size, size, 3)), train=False))
    variables = to_host(dict(initialize(jax.random.key(seed))))
    if start is not None:
        variables = _with_new_head(start, variables, model, size)
    # Both optimisers start from zeros, so nothing needs compiling.
    shapes = jax.eval_shape(optimizer.init, step.trainable(variables["params"], frozen))
    moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return step.State(np.zeros((), np.int32), np.array(seed, np.uint32), variables, moments, empty_sums())


def empty_sums() -> dict[str, np.ndarray]:
    return {name: np.zeros((), np.float32) for name in step.METRICS}


def _with_new_head(start: Backbone, fresh: step.Variables, model: nn.Module, size: int) -> step.Variables:
    head = HEAD
    if not isinstance(model, models.Network):
        # Whatever depends on the number of classes is the head.
        shapes, other = variable_shapes(model, size), variable_shapes(model.clone(num_classes=1), size)
        head = next(path for path in shapes if shapes[path].shape != other[path].shape)
        head = head.partition("/")[2].rpartition("/")[0]
    new = {path: value for path, value in flatten(fresh).items() if path.startswith(f"params/{head}/")}
    return fit_strictly(flatten(start.variables) | new, flatten(fresh), "model.weights")
