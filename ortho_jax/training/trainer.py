"""From a config and its data to everything that the loop calls."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from ortho_jax import models
from ortho_jax.backbones.backbone import Backbone, Preprocessing, variable_shapes
from ortho_jax.backbones.export import load_backbone
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError
from ortho_jax.penalty.discovery import find_layers
from ortho_jax.penalty.layers import Layers, select_names
from ortho_jax.penalty.tree import penalty_share
from ortho_jax.training import feeding, optimizers, start, step
from ortho_jax.training.devices import AXIS, Devices
from ortho_jax.user_code import function_from

_LARGEST_DEFAULT_SIZE = 224
_MAX_IMAGES_FOR_HEAD = 10_000


class Trainer:
    """The model, data and compiled steps of one run.

    Attributes:
      blueprint: the export to be, still without its variables.
      num_epochs: the config's, or fewer where `max_steps` shortens the run.
      penalty: None if its weight is 0.
      train_step: from a replicated `State` and a batch of `feed` to the next state.
    """

    def __init__(self, config: ConfigDict, data: Dataset, partition: feeding.Partition) -> None:
        self._config = config
        self.labels, self.partition = data.labels, partition
        self.batch_size = min(config.batch_size, len(partition.train))
        self.steps_per_epoch = len(partition.train) // self.batch_size
        self.num_epochs = config.num_epochs
        if config.max_steps:
            self.num_epochs = min(config.num_epochs, math.ceil(config.max_steps / self.steps_per_epoch))
        self.devices = Devices.for_batch(self.batch_size)

        self._trained = load_backbone(config.model.weights, config.model.name) if config.model.weights else None
        self.blueprint = _blueprint(config.model, config.data.image_size, data, self._trained)
        self._size = self.blueprint.preprocessing.size
        compute_dtype = {} if config.model.dtype == "float32" else {"dtype": jnp.dtype(config.model.dtype)}
        self._model = models.create(self.blueprint.architecture, **self.blueprint.options, **compute_dtype)
        self._frozen = _frozen_paths(config.model, self._model, self._size)
        self.feed = feeding.make_feed(data, self._size, self.devices)

        self.schedule = optimizers.make_schedule(config.optimizer, self.steps_per_epoch, self.num_epochs)
        self._optimizer = optimizers.make_optimizer(config.optimizer, self.schedule)
        self.penalty = _penalty(config.penalty, self._layers) if config.penalty.weight else None
        self.class_weights = None
        if config.balance_classes:
            self.class_weights = _balancing_weights(data.labels[partition.train], len(data.classes))
        task_loss = functools.partial(
            step.cross_entropy, smoothing=config.label_smoothing, class_weights=self.class_weights
        )
        train_step = functools.partial(
            step.train_step,
            model=self._model,
            task_loss=task_loss,
            optimizer=self._optimizer,
            penalty=self.penalty,
            augmentation=_augmentation(config.augmentation),
            preprocessing=self.blueprint.preprocessing,
            frozen=self._frozen,
        )
        self.train_step = self.devices.map(train_step, donate=True)
        self._logits_step = self._output_step(functools.partial(self._model.apply, train=False))

    def initial_state(self) -> step.State:
        """Returns the state before the first step."""
        section, seed = self._config.model, self._config.seed
        variables = start.random_variables(self._model, self._size, seed)
        if section.orthogonal_start:
            variables = start.with_orthogonal_kernels(variables, seed, self._layers)
        if self._trained:
            head = start.head_path(self._model, self._size)
            variables = start.with_new_head(dict(self._trained.variables), variables, head)
            if section.fit_head:
                variables = self._with_fitted_head(variables, head)
        return self._state_from(variables)

    def state_structure(self) -> step.State:
        """Returns a state of shapes alone, into which a checkpoint can be read."""
        return jax.eval_shape(lambda: self._state_from(start.random_variables(self._model, self._size, seed=0)))

    def _state_from(self, variables: step.Variables) -> step.State:
        @jax.jit
        def start_optimizer(params: step.Flat) -> Any:
            # Copied, because an optimiser may keep the parameters, and a step cannot reuse one buffer twice.
            return jax.tree.map(jnp.copy, self._optimizer.init(params))

        optimizer_state = start_optimizer(step.trainable(variables["params"], self._frozen))
        # Without weak types, which the first step would drop and so make the second compile anew.
        variables, optimizer_state = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), (variables, optimizer_state))
        first_step, seed = np.zeros((), np.int32), np.array(self._config.seed, np.uint32)
        return step.State(first_step, seed, variables, optimizer_state, step.empty_sums())

    def logits(self, variables: step.Variables, indices: np.ndarray) -> np.ndarray:
        """Returns a row of logits for each of `indices`, from replicated variables."""
        return self._outputs(self._logits_step, variables, indices)

    @functools.cached_property
    def _layers(self) -> Layers:
        """The layers that the config's `penalty` section picks, without the frozen ones."""
        options = {name: self._config.penalty[name] for name in ("include", "exclude", "dense")}
        images = jax.ShapeDtypeStruct((1, self._size, self._size, 3), jnp.float32)
        found = find_layers(self._model, images, train=False, **options)
        return Layers(tuple(layer for layer in found if layer.path not in self._frozen))

    def _output_step(self, network: Callable[[step.Variables, jax.Array], Any]) -> Any:
        preprocessing = self.blueprint.preprocessing
        return self.devices.map(functools.partial(step.output_step, network=network, preprocessing=preprocessing))

    def _outputs(self, output_step: Any, variables: step.Variables, indices: np.ndarray) -> np.ndarray:
        batches = self.feed(feeding.evaluation_batches(indices, self.batch_size))
        return np.concatenate([output_step(variables, batch) for batch in batches])[: len(indices)]

    def _with_fitted_head(self, variables: step.Variables, head: str) -> step.Variables:
        def features_of(variables: step.Variables, images: jax.Array) -> jax.Array:
            return models.activations(self._model, variables, images, ["features"])["features"]

        sample = np.random.default_rng(0).permutation(self.partition.train)[:_MAX_IMAGES_FOR_HEAD]
        features = self._outputs(self._output_step(features_of), self.devices.replicate(variables), sample)
        return start.with_fitted_head(variables, head, features, self.labels[sample], self.class_weights)


def _blueprint(section: ConfigDict, size: int, data: Dataset, trained: Backbone | None) -> Backbone:
    """Returns the architecture and preprocessing of the network to train."""
    options = section.options.to_dict() | {"num_classes": len(data.classes)}
    if section.width != 1:
        options["width"] = section.width
    if section.early_head and (trained.architecture if trained else section.name) in models.MODELS:
        options["early_head"] = True
    if trained is None:
        smallest = getattr(models.MODELS.get(section.name), "min_size", 1)
        sides = [max(data.images[index].shape[:2]) for index in range(0, len(data), max(1, len(data) // 16))]
        size = size or max(smallest, min(int(np.median(sides)), _LARGEST_DEFAULT_SIZE))
        return Backbone(section.name, options, {}, Preprocessing(size), data.classes)
    if section.name not in ("", trained.architecture):
        raise InputError(
            f"model.weights are for {trained.architecture}, but model.name is {section.name}. Set it to ''."
        )
    return dataclasses.replace(
        trained.at_size(size), options={**trained.options, **options}, variables={}, classes=data.classes
    )


def _frozen_paths(section: ConfigDict, model: nn.Module, size: int) -> frozenset[str]:
    """Returns the paths, within their collections, of the variables that must not change."""
    unused = _unused_layers(model, size)
    if not (section.frozen or section.freeze_statistics or unused):
        return frozenset()
    collection_of = {path.partition("/")[2]: path.partition("/")[0] for path in variable_shapes(model, size)}
    frozen = select_names(collection_of, section.frozen) if section.frozen else set()
    frozen |= {path for path in collection_of if path.partition("/")[0] in unused}
    if section.freeze_statistics:
        frozen |= {path for path, collection in collection_of.items() if collection == "batch_stats"}
    if len(frozen) == len(collection_of):
        raise InputError("Every layer is frozen, so there is nothing to train.")
    return frozenset(frozen)


def _unused_layers(model: nn.Module, size: int) -> list[str]:
    """Returns the layers that lie past the last stage which an early head sees."""
    if not (isinstance(model, models.Network) and model.early_head):
        return []
    names = models.layer_names(model, size)
    return names[names.index(model.stages[-2]) + 1 :]


def _penalty(section: ConfigDict, layers: Layers) -> step.Penalty:
    options = {name: section[name] for name in ("method", "criterion", "precision")}
    share = functools.partial(
        penalty_share, layers=layers, axis_name=AXIS, scale_free=bool(section.scale_free), **options
    )
    minimum = layers.minimum if section.criterion == "conv" else 0
    return step.Penalty(layers, share, section.weight, section.every, minimum)


def _balancing_weights(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns a weight for each class, such that the classes weigh the same and the examples average 1."""
    counts = np.bincount(labels, minlength=num_classes)
    return (len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def _augmentation(section: ConfigDict) -> Augmentation:
    function = function_from(section.function) if section.function else None
    return Augmentation(**section.to_dict() | {"function": function})
