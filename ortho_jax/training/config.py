"""The training config: its fields and their checks."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.backbones.encoder import MAX_IMAGE_SIZE
from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError, listing
from ortho_jax.penalty.tree import check_options
from ortho_jax.training.muon import MAX_ITERATIONS
from ortho_jax.training.optimizers import OPTIMIZERS, SCHEDULES
from ortho_jax.training.overrides import flat_fields, override, storable

_RANGES = {
    "seed": (0, 2**32 - 1),
    "num_epochs": (1, math.inf),
    "max_steps": (0, math.inf),
    "batch_size": (1, math.inf),
    "patience": (0, math.inf),
    "checkpoint_every": (1, math.inf),
    "label_smoothing": (0, 1),
    "data.image_size": (0, MAX_IMAGE_SIZE),
    "data.validation_fraction": (0, 0.5),
    "data.num_folds": (2, math.inf),
    "data.max_examples": (0, math.inf),
    "augmentation.translation": (0, 1),
    "augmentation.color": (0, 1),
    "optimizer.learning_rate": (0, math.inf),
    "optimizer.momentum": (0, 1),
    "optimizer.weight_decay": (0, math.inf),
    "optimizer.warmup": (0, 1),
    "optimizer.decay_factor": (0, 1),
    "optimizer.muon_iterations": (1, MAX_ITERATIONS),
    "optimizer.muon_adam_factor": (0, math.inf),
    "penalty.weight": (0, math.inf),
}
_CHOICES = {
    "model.dtype": ("float32", "bfloat16"),
    "optimizer.name": tuple(OPTIMIZERS),
    "optimizer.schedule": tuple(SCHEDULES),
    "penalty.precision": ("highest", "high", "default"),
    "penalty.scale_free": (None, True, False),
}


def default_config() -> ConfigDict:
    """Returns a config with every field. The values are the protocol of Chan 2023, section 3.2.3."""
    # A new field's default must do what the code did without it, because stored runs lack the field.
    return ConfigDict(
        {
            "seed": 0,
            "num_epochs": 200,
            "max_steps": 0,  # If not 0, the run is shortened to the fewest epochs that hold so many steps.
            "batch_size": 256,  # Over all devices.
            "patience": 20,  # Epochs without a better validation loss, after the last decay; 0 never stops.
            "checkpoint_every": 1,  # Epochs.
            "label_smoothing": 0.0,
            "balance_classes": False,  # Whether each class has the same weight in the loss.
            "data": {
                "source": "tfds:cifar10",
                "image_size": 0,  # 0 takes the starting weights' size, or else the images' own.
                "validation_fraction": 0.1,  # With 0, the last model is kept. A source's own split wins.
                "num_folds": 5,  # A source without a test split is tested on one fold, by patient.
                "fold": 0,
                "max_examples": 0,  # Of each split, for small experiments; 0 takes all.
                **dataclasses.asdict(ReadOptions()),
            },
            "augmentation": {  # See `data.augmentation.Augmentation`.
                "translation": 0.1,
                "rotation": 15.0,
                "flip": True,
                "vertical_flip": False,
                "color": 0.0,
                "interpolate": True,
                "function": None,  # Your own `(key, image) -> image`, or its name as "file.py:name".
            },
            "model": {
                "name": "resnet50v2",
                "width": 1.0,
                "dtype": "float32",  # Or "bfloat16"; parameters stay float32.
                "options": {},
                "orthogonal_start": False,  # Whether the penalty's layers start at its minimum.
                "weights": "",  # A run or published weights to start from, with a new head.
                "fit_head": False,  # Whether the new head starts as a linear classifier of the training images.
                "early_head": False,  # Whether a built-in network gets the option of that name.
                "frozen": (),  # Patterns of layers that do not change.
                "freeze_statistics": False,  # Whether every batch norm keeps its starting mean and variance.
            },
            "optimizer": {
                "name": "adam",  # Or "nesterov" or "muon".
                "function": None,  # Instead of `name`, your own `schedule -> optax optimiser`, or "file.py:name".
                "learning_rate": 1e-3,
                "momentum": 0.9,
                "weight_decay": 0.0,  # Decoupled, as in AdamW, and of kernels only.
                "schedule": "steps",  # Or "linear" or "cosine", which fall to zero at the end of the run.
                "warmup": 0.0,  # The share of the run over which the rate first rises from zero.
                "decay_epochs": (80, 100, 120),  # Of the "steps" schedule.
                "decay_factor": 0.1,
                "muon_iterations": 3,
                "muon_adam_factor": 0.1,  # Muon leaves all but convolutions to Adam, at this share of its rate.
            },
            "penalty": {
                "weight": 0.01,
                "every": 1,  # Steps between evaluations. The penalty is that many times as strong.
                "scale_free": None,  # None means True when starting from published weights.
                "method": "auto",
                "criterion": "conv",
                "precision": "highest",
                "dense": False,
                "include": (),
                "exclude": (),
            },
        }
    )


def resolve(config: ConfigDict) -> ConfigDict:
    """Returns the config with its defaults filled in. Unknown fields and values out of range are refused."""
    if "arms" in config:
        raise InputError("This config describes a study. Run it with the study command.")
    for section in ("optimizer", "augmentation"):
        _check_function(section, config.get(section, {}).get("function"))
    config = override(default_config(), flat_fields(config))
    fields = flat_fields(config)
    for name, (low, high) in (_RANGES | {"data.fold": (0, config.data.num_folds - 1)}).items():
        if not low <= fields[name] <= high:
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"The config's {name} must be {bounds}; got {fields[name]}.")
    for name, known in _CHOICES.items():
        if fields[name] not in known:
            raise InputError(f"The config's {name} is one of {listing(known)}; got {fields[name]!r}.")
    check_options(config.penalty.method, config.penalty.criterion, config.penalty.every)
    if not config.data.source:
        raise InputError("This config needs your images: pass --config.data.source=PATH.")
    if not all(type(epoch) is int and epoch > 0 for epoch in config.optimizer.decay_epochs):
        raise InputError(f"optimizer.decay_epochs are whole numbers above 0; got {config.optimizer.decay_epochs}.")
    if config.model.weights and config.model.orthogonal_start:
        raise InputError("model.orthogonal_start would discard model.weights. Set only one of them.")
    if config.optimizer.function and config.optimizer.weight_decay:
        raise InputError("optimizer.function replaces optimizer.weight_decay. Set that to 0, and decay in yours.")
    return config


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the dotted fields of a stored config, with the fields that are newer than it filled in."""
    defaults = flat_fields(storable(default_config()))
    return defaults | flat_fields(stored)


def read_options(data: ConfigDict) -> ReadOptions:
    """Returns the reading options in a config's `data` section."""
    return ReadOptions(**{field.name: data[field.name] for field in dataclasses.fields(ReadOptions)})


def _check_function(section: str, value: Any) -> None:
    if not (value is None or isinstance(value, str) or callable(value)):
        example = "optax.lion" if section == "optimizer" else "lambda key, image: 1 - image"
        raise InputError(f"The config's {section}.function takes a function, such as {example}, or 'file.py:name'.")
