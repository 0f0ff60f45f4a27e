"""Settings as people save them, whatever their keys."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable, Iterable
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


def parse_json(text: str, *, refuse_repeats: bool = False) -> Any:
    """Parse JSON, with comments and trailing commas allowed. Of a repeated key, the last value counts by default."""
    make_object = without_repeats if refuse_repeats else None
    try:
        return json.loads(text, object_pairs_hook=make_object)
    except json.JSONDecodeError as error:
        import json5

        try:
            return json5.loads(text, object_pairs_hook=make_object)
        except ValueError as lenient_error:
            if isinstance(lenient_error.__cause__ or lenient_error.__context__, RepeatedKey):
                raise RepeatedKey(str(lenient_error)) from None
            # The strict parser's message is the clearer one, unless it only stumbled over a comment.
            raise (lenient_error if text.startswith("/", error.pos) else error) from None


class RepeatedKey(ValueError):
    """A key has two different values in one map, so one of them would be lost."""


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Make a map of these keys and values, and raise `RepeatedKey` if that would lose a value."""
    found: Json = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise RepeatedKey(f"the key {key!r} is given twice")
        found[key] = value
    return found


def load_yaml(text: str | bytes) -> Any:
    """Parse YAML 1.1 quickly. A key that is given twice is an error."""
    import yaml

    checked: set[yaml.Node] = set()

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        def flatten_mapping(self, node: yaml.MappingNode) -> None:
            # This adds the keys of each `<<` to the node, and those may be repeated. So only the first call checks.
            if node not in checked:
                checked.add(node)
                keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
                without_repeats((key.value, key) for key in keys)
            super().flatten_mapping(node)

    return yaml.load(text, Loader)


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
