"""Recognizes role keys that no dialect has, but that are plainly meant as restrictions, such as `readonly: true`.

Any other unknown key only causes a warning. Ignoring one of these keys would give a worker the rights that the role's
author meant to withhold, so the key is applied or the role is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from fleet.roles.keys import misspelt, normal

# A role can enforce `read-only` by itself. The other two intents need a permission profile.
Intent = Literal["read-only", "closed network", "hidden paths"]

_ON = ("true", "yes", "on", "1")
_OFF = ("false", "no", "off", "0", "none", "never", "deny", "denied", "disabled", "blocked")
_READ_ONLY = ("readonly", "read", "ro", "plan", "reviewreadonly", "reviewoffline")
_SANDBOX_KEYS = ("sandbox", "workspace", "filesystem", "access", "mode", "profile", "security", "restrictions")
_NETWORK_KEYS = ("network", "networkaccess", "networkmode", "allownetwork", "internet", "internetaccess")
# Each row has an intent, and the keys and values that show it.
_SIGNS: tuple[tuple[Intent, tuple[str, ...], tuple[str, ...]], ...] = (
    ("read-only", ("readonly", "isreadonly"), _ON),
    ("read-only", ("write", "writable", "canwrite", "allowwrite", "writeaccess"), _OFF),
    ("read-only", _SANDBOX_KEYS, _READ_ONLY),
    ("closed network", _NETWORK_KEYS, (*_OFF, "allowlist", "closed", "offline", "restricted")),
    ("closed network", ("offline", "nonetwork"), _ON),
    ("closed network", _SANDBOX_KEYS, ("offline", "reviewoffline", "buildersealed")),
)
# These keys of a permission profile restrict whatever their value is.
_PROFILE_KEYS: dict[str, Intent] = {"allowhosts": "closed network", "inaccessiblepaths": "hidden paths"}
_PARENT_KEYS = ("extends", "inherits", "inheritsfrom", "base", "basedon", "parent", "include", "includes")
_KEYS = {*(key for _, names, _ in _SIGNS for key in names), *_PROFILE_KEYS, *_PARENT_KEYS}


def intents(key: str, value: Any) -> Iterator[Intent]:
    """Yield each restriction that a key and its value ask for, also in a map such as `sandbox: {network: none}`."""
    name = _spelling(key)
    if name in _PROFILE_KEYS and value:
        yield _PROFILE_KEYS[name]
    elif isinstance(value, dict) and name in (*_SANDBOX_KEYS, "sandboxworkspacewrite"):
        for inner_key, inner_value in value.items():
            yield from intents(inner_key, inner_value)
    else:
        word = normal(str(value).partition("#")[0].strip(" \t\"'")).replace(" ", "")
        yield from (intent for intent, names, values in _SIGNS if name in names and word in values)


def names_a_parent(key: str) -> bool:
    """Say whether a key, such as `extends`, is meant to do what `composes` does."""
    return _spelling(key) in _PARENT_KEYS


def is_lookalike(key: str) -> bool:
    """Say whether a key may be meant as a restriction, depending on its value."""
    return _spelling(key) in _KEYS


def _spelling(key: str) -> str:
    """Return a key in its normal spelling, with a typing mistake corrected."""
    return misspelt(key, frozenset(_KEYS)) or normal(key)
