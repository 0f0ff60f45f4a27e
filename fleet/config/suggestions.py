"""Suggests the key that a user meant, when a key in a settings file is misspelt or is in the wrong section."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from fleet.errors import near_matches

# In the path of a key, these stand for a part that the user chooses.
_NAME, _PATH, _INDEX = "NAME", "PATH", "INDEX"
_PLACEHOLDERS = (_NAME, _PATH, _INDEX)
_MOST_SUGGESTED = 3
# The search needs a limit, because a stage of a pipeline may contain stages.
_LEVELS_BELOW = 4
# A key of another section is suggested only if its spelling is at least this close.
_SIMILARITY = 0.8

KeyPath = tuple[str, ...]


def for_unknown_key(form: type[BaseModel], written: Sequence[str]) -> str:
    """Return a hint that names the keys which may be meant, or "" if there is none.

    A key of the same section is named by itself. A key of another section is named in full.
    """
    *section, name = written
    known = list(key_paths(form, len(written) + _LEVELS_BELOW))
    siblings = [path[-1] for path in known if _is_in(path, section) and path[-1] not in _PLACEHOLDERS]
    misspelt = near_matches(name, siblings)
    if misspelt and misspelt[0].lower() == name.lower():
        return _question(misspelt[:1])
    elsewhere = [path for path in known if not _is_in(path, section) and path[-1] not in _PLACEHOLDERS]
    names = [name.lower()]
    if not misspelt:
        names = difflib.get_close_matches(name.lower(), {path[-1].lower() for path in elsewhere}, 1, _SIMILARITY)
    misplaced = _nearest([path for path in elsewhere if path[-1].lower() in names], section)
    # A key that belongs to an unrelated section is a less likely slip than a misspelling is.
    is_related = bool(section) and any(key.startswith(f"{section[0]}.") for key in misplaced)
    return _question([*misplaced, *misspelt] if is_related else [*misspelt, *misplaced])


def for_missing_name(form: type[BaseModel], written: Sequence[str]) -> str:
    """Return a hint for a key that stands where a name belongs, as in `roles.model`, or "" for any other key."""
    *section, name = written
    one_deeper = (path for path in key_paths(form, len(written) + 1) if _is_in(path[:-1], section))
    meant = [path for path in one_deeper if path[-1] == name and path[-2] in _PLACEHOLDERS]
    return _question(_nearest(meant, section))


def for_error(form: type[BaseModel], error: ValidationError) -> str:
    """Return the hint for the first unknown key that a validation found, or "". A list's items are counted from 1."""
    for problem in error.errors():
        if problem["type"] == "extra_forbidden":
            return for_unknown_key(form, [str(part + 1) if isinstance(part, int) else part for part in problem["loc"]])
    return ""


def first_problem(error: ValidationError) -> str:
    """Return what is wrong with the first value that a validation refused, in words for the file's author."""
    first = error.errors()[0]
    if first["type"] == "string_pattern_mismatch" and first.get("ctx", {}).get("pattern", "").startswith("^~?/"):
        return "expected the path of a folder or a file, which starts with / or ~/"
    return "there is no such key" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")


def key_paths(annotation: Any, max_depth: int, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of each key that a value of this type may have, down to `max_depth` parts."""
    if len(path) >= max_depth:
        return
    children: dict[str, Any] = {}
    if get_origin(annotation) is dict:
        children = {_PATH if path == ("projects",) else _NAME: get_args(annotation)[1]}
    elif get_origin(annotation) is list:
        children = {_INDEX: get_args(annotation)[0]}
    elif get_origin(annotation):  # This is a union, or a type with annotations.
        for member in get_args(annotation):
            yield from key_paths(member, max_depth, path)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        children = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    for key, child in children.items():
        yield (*path, key)
        yield from key_paths(child, max_depth, (*path, key))


def _shared_depth(path: KeyPath, section: Sequence[str]) -> int:
    """Count the sections, from the top, that a key's path has in common with the section that the user wrote."""
    depth = 0
    for part, written in zip(path[:-1], section, strict=False):
        if part != written and part not in _PLACEHOLDERS:
            break
        depth += 1
    return depth


def _is_in(path: KeyPath, section: Sequence[str]) -> bool:
    """Say whether a key belongs directly in this section."""
    return len(path) - 1 == len(section) == _shared_depth(path, section)


def _nearest(paths: list[KeyPath], section: Sequence[str]) -> list[str]:
    """Return the keys that are closest to this section, as dotted keys that have the user's own names in them."""
    depth = max((_shared_depth(path, section) for path in paths), default=0)
    closest = [path for path in paths if _shared_depth(path, section) == depth]
    return [".".join([*section[:depth], *path[depth:]]) for path in sorted(closest, key=len)]


def _question(keys: list[str]) -> str:
    return f"did you mean {' or '.join(keys[:_MOST_SUGGESTED])}?" if keys else ""
