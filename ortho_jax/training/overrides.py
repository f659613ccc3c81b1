"""Reads, changes and compares a config's fields by their dotted names."""

import ast
import difflib
import json
import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.errors import InputError, listing

# The one section that takes any key: the model's own fields.
_OPEN_SECTION = "model.options"


def flat_fields(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns every value by its dotted name."""
    fields: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            fields |= flat_fields(value, f"{prefix}{key}.")
        else:
            fields[prefix + key] = value
    return fields


def override(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """Returns a copy with dotted fields changed. Text, as from a flag, is read as the field's type.

    ml-collections' own flag parser is not used, because it works only through absl's global flags,
    wants Python quoting in tuples of text, and cannot add a field to `model.options`.
    """
    config = ConfigDict(config.to_dict())
    fields = flat_fields(config)
    for name, value in changes.items():
        section, _, key = name.rpartition(".")
        is_open = section.endswith(_OPEN_SECTION) and _has_section(config, section)
        if name not in fields and not is_open:
            hints = difflib.get_close_matches(name, fields, 3) or list(fields)
            raise InputError(f"The config has no field {name!r}. Did you mean {listing(hints)}?")
        holder = config[section] if section else config
        with holder.ignore_type():
            holder[key] = _as_type_of(fields.get(name), value, name)
    return config


def storable(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config as JSON holds it. A function becomes its description, which is never run."""

    def describe(value: Any) -> Any:
        return value.to_dict() if isinstance(value, ConfigDict) else re.sub(r" at 0x\w+", "", repr(value))

    return json.loads(json.dumps(config, default=describe))


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Returns the fields that differ, each with its stored and its current value."""
    before, after = flat_fields(storable(stored)), flat_fields(storable(current))
    return {name: (before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)}


def _has_section(config: ConfigDict, section: str) -> bool:
    return isinstance(config.get(section), ConfigDict)


def _literal(text: str) -> Any:
    """Returns the Python value that the text spells, or else the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except ValueError, SyntaxError:
        return text


def _as_type_of(current: Any, value: Any, name: str) -> Any:
    """Returns `value` in the type of the field's `current` value. A field that holds None takes any type."""
    if isinstance(value, str) and isinstance(current, tuple | list):
        value = [_literal(item.strip()) for item in value.strip("()[]").split(",") if item.strip()]
    elif isinstance(value, str) and not isinstance(current, str):
        value = _literal(value)
    if isinstance(current, float) and type(value) is int:
        return float(value)
    if isinstance(current, tuple | list) and isinstance(value, tuple | list):
        return tuple(value)
    if current is not None and not callable(current) and type(value) is not type(current):
        raise InputError(f"The config's {name} takes a value like {current!r}; got {value!r}.")
    return value
