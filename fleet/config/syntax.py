"""Settings as people save them, whatever their keys."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable
from typing import Any

from fleet.paths import data_folder
from fleet.wire import Json


def merge(settings: Json, overrides: Json) -> Json:
    """Into `settings`, which is also returned. Maps merge by key; anything else is replaced whole."""
    for key, value in copy.deepcopy(overrides).items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            merge(settings[key], value)
        else:
            settings[key] = value
    return settings


def parse_json(text: str) -> Any:
    """With comments and trailing commas allowed."""
    try:
        return json.loads(text)
    except ValueError as error:
        import json5

        try:
            return json5.loads(text)
        except ValueError:
            raise error from None


def load_yaml(text: str | bytes) -> Any:
    import yaml

    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@functools.cache
def shipped(folder: str, name: str) -> Any:
    """One of our own YAML files. Every caller gets the same object, so none may change it."""
    return load_yaml((data_folder(folder) / f"{name}.yaml").read_bytes())


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """At any depth. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: with_each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
