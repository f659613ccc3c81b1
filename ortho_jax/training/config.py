"""The training config: its fields, loading, overrides, checks and comparison."""

import ast
import dataclasses
import difflib
import importlib.resources
import json
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.backbones.backbone import MAX_IMAGE_SIZE
from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError, listing
from ortho_jax.storage import PathLike

# Sections that take any key: the model's own fields.
_OPEN_SECTIONS = ("model.options",)


def default_config() -> ConfigDict:
    """Every field. The values are the protocol of Chan 2023, section 3.2.3."""
    return ConfigDict(
        {
            "seed": 0,
            "num_epochs": 200,
            "batch_size": 256,  # Over all devices.
            "patience": 20,  # Epochs without a better validation loss, after the last decay; 0 never stops.
            "checkpoint_every": 1,  # Epochs.
            "data": {
                "source": "tfds:cifar10",
                "image_size": 0,  # 0 takes the starting weights' size, or else the images' own.
                "validation_fraction": 0.1,  # With 0, the last model is kept. A source's own split wins.
                "num_folds": 5,  # A source without a test split is tested on one fold, by patient.
                "fold": 0,
                "max_examples": 0,  # Of each split, for small experiments; 0 takes all.
                **dataclasses.asdict(ReadOptions()),
            },
            "augmentation": {"translation": 0.1, "rotation": 15.0, "flip": True},
            "model": {
                "name": "resnet50v2",
                "width": 1.0,
                "dtype": "float32",  # Or "bfloat16"; parameters stay float32.
                "options": {},
                "weights": "",  # A run or published weights to start from, with a new head.
                "frozen": (),  # Patterns of layers that do not change.
            },
            "optimizer": {
                "name": "adam",  # Or "nesterov".
                "learning_rate": 1e-3,
                "momentum": 0.9,
                "decay_epochs": (80, 100, 120),
                "decay_factor": 0.1,
            },
            "penalty": {
                "weight": 0.01,
                "method": "auto",
                "criterion": "conv",
                "precision": "highest",
                "include": (),
                "exclude": (),
            },
        }
    )


def config_file(name: PathLike) -> Path:
    """A path, or the name of a shipped config such as "ocnn_resnet" or "studies/residual"."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = Path(str(importlib.resources.files("ortho_jax.configs")))
    known = {file.relative_to(shipped).with_suffix("").as_posix(): file for file in sorted(shipped.rglob("[!_]*.py"))}
    key = str(name).removeprefix("configs/").removesuffix(".py")
    for candidate in (key, f"studies/{key}"):
        if candidate in known:
            return known[candidate]
    raise InputError(f"No config {str(name)!r}. Give a file, or one of: {', '.join(known)}.")


def load_config(name: PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Runs a config file's `get_config()`. In "file.py:small", the last word is its argument."""
    file, _, argument = str(name).rpartition(":")
    if not (file and argument.isidentifier()):
        file, argument = str(name), ""
    path = config_file(file)
    try:
        config = runpy.run_path(str(path))["get_config"](*filter(None, [argument]))
    except InputError:
        raise
    except Exception as error:  # The user's own code.
        raise InputError(f"Cannot run get_config() of {path}: {type(error).__name__}: {error}") from error
    return override(config, overrides or {})


def flat_fields(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted names to values."""
    fields: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, ConfigDict | Mapping)
        fields |= flat_fields(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return fields


def override(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy with dotted fields changed. Text, as from a flag, is read as the field's type."""
    config = ConfigDict(config.to_dict())
    fields = flat_fields(config)
    for name, value in changes.items():
        *sections, key = name.split(".")
        if name not in fields and not (sections and any(f".{name}".endswith(f".{s}.{key}") for s in _OPEN_SECTIONS)):
            hints = difflib.get_close_matches(name, fields, 3) or list(fields)
            raise InputError(f"The config has no field {name!r}. Did you mean {listing(hints)}?")
        section = config
        for part in sections:
            if part not in section:
                raise InputError(f"The config has no section {part!r}.")
            section = section[part]
        with section.ignore_type():
            section[key] = _typed(name, value, fields.get(name))
    return config


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except (ValueError, SyntaxError):
        return text


def _typed(name: str, value: Any, current: Any) -> Any:
    if isinstance(value, str) and isinstance(current, tuple | list):
        value = [_literal(item.strip()) for item in value.strip("()[]").split(",") if item.strip()]
    elif isinstance(value, str) and not isinstance(current, str):
        value = _literal(value)
    if isinstance(current, float) and type(value) is int:
        return float(value)
    if isinstance(current, tuple | list) and isinstance(value, tuple | list):
        return tuple(value)
    if current is not None and type(value) is not type(current):
        raise InputError(f"The config's {name} takes a value like {current!r}; got {value!r}.")
    return value


def resolve(config: ConfigDict) -> ConfigDict:
    """Fills in the defaults, and refuses unknown fields and values out of range."""
    if "arms" in config:
        raise InputError("This config describes a study. Run it with the study command.")
    config = override(default_config(), flat_fields(config))
    fields = flat_fields(config)
    ranges = {
        **dict.fromkeys(["num_epochs", "batch_size", "checkpoint_every"], (1, math.inf)),
        **dict.fromkeys(["patience", "data.max_examples", "penalty.weight"], (0, math.inf)),
        **dict.fromkeys(["optimizer.momentum", "optimizer.decay_factor", "augmentation.translation"], (0, 1)),
        "seed": (0, 2**32 - 1),
        "data.image_size": (0, MAX_IMAGE_SIZE),
        "optimizer.learning_rate": (0, math.inf),
        "data.validation_fraction": (0, 0.5),
        "data.num_folds": (2, math.inf),
        "data.fold": (0, config.data.num_folds - 1),
    }
    for name, (low, high) in ranges.items():
        if not low <= fields[name] <= high:
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"The config's {name} must be {bounds}; got {fields[name]}.")
    if not config.data.source:
        raise InputError("This config needs your images: pass --config.data.source=PATH.")
    choices = {
        "model.dtype": ("float32", "bfloat16"),
        "optimizer.name": ("adam", "nesterov"),
        "penalty.precision": ("highest", "high", "default"),
    }
    for name, known in choices.items():
        if fields[name] not in known:
            raise InputError(f"The config's {name} is one of {listing(known)}; got {fields[name]!r}.")
    if not all(type(epoch) is int and epoch > 0 for epoch in config.optimizer.decay_epochs):
        raise InputError(f"optimizer.decay_epochs are whole numbers above 0; got {config.optimizer.decay_epochs}.")
    return config


def read_options(data: ConfigDict) -> ReadOptions:
    return ReadOptions(**{field.name: data[field.name] for field in dataclasses.fields(ReadOptions)})


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The fields that differ, each with its stored and its current value."""
    before, after = (flat_fields(json.loads(json.dumps(config))) for config in (stored, current))
    return {name: (before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)}
