"""Parses and merges settings as plain values, whatever their keys."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable
from typing import Any

from fleet import upgrade_guard
from fleet.config.yaml_reader import load_yaml
from fleet.paths import data_folder
from fleet.wire import Json, RepeatedKey, without_repeats


def merge(settings: Json, overrides: Json) -> Json:
    """Merge `overrides` into `settings`, and return it. Maps merge by key, and any other value is replaced whole."""
    for key, value in copy.deepcopy(overrides).items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            merge(settings[key], value)
        else:
            settings[key] = value
    return settings


def parse_json(text: str, *, refuse_repeats: bool = False) -> Any:
    """Parse JSON, with comments and trailing commas allowed. Of a repeated key, the last value counts by default."""
    make_object = without_repeats if refuse_repeats else None
    try:
        return json.loads(text, object_pairs_hook=make_object)
    except json.JSONDecodeError as error:
        import json5  # Few files need it, so it stays out of the start-up time.

        try:
            return json5.loads(text, object_pairs_hook=make_object)
        except ValueError as lenient_error:
            if isinstance(lenient_error.__cause__ or lenient_error.__context__, RepeatedKey):
                raise RepeatedKey(str(lenient_error)) from None
            # The strict parser's message is the clearer one, unless it only stumbled over a comment.
            raise (lenient_error if text.startswith("/", error.pos) else error) from None


@functools.cache
def shipped(folder: str, name: str) -> Any:
    """Load a YAML file of this package. Every caller gets the same object, so none may change it."""
    try:
        return load_yaml((data_folder(folder) / f"{name}.yaml").read_bytes())
    except OSError:
        # Otherwise a caller could record this as a fault of the work that needed the file.
        upgrade_guard.exit_if_replaced(thoroughly=True)
        raise


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a value with `change` applied to each string in it, at any depth. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: with_each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
