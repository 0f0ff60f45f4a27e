"""Reads and changes nested settings by keys such as `hooks.*.command`, in which `*` stands for every entry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fleet.wire import Json


def value_at(settings: Json, key: str) -> Any:
    """Return the value at a key that has no `*`, or None if it is not set."""
    value: Any = settings
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def nested(key: str, value: Any) -> Json:
    """Return settings that have only this value at this key."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def change_texts(settings: Any, key: str, change: Callable[[str], str]) -> None:
    """Replace each string at a key, or in a list at that key, with what `change` makes of it."""
    if not isinstance(settings, dict | list):
        return
    first, _, rest = key.partition(".")
    names = list(settings) if isinstance(settings, dict) else range(len(settings))
    for name in (name for name in names if first in ("*", name)):
        if not rest and isinstance(settings[name], str):
            settings[name] = change(settings[name])
        elif rest or isinstance(settings[name], list):
            change_texts(settings[name], rest or "*", change)


def add_settings(settings: Json, additions: Json) -> Json:
    """Return the settings with `additions` merged in. Lists are joined, so that the user's exclusions still hold."""
    merged = dict(settings)
    for key, value in additions.items():
        if isinstance(value, dict):
            merged[key] = add_settings(settings.get(key) or {}, value)
        elif isinstance(value, list):
            merged[key] = [*(settings.get(key) or []), *value]
        else:
            merged[key] = value
    return merged
