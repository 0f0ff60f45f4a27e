"""config, and its family. None of them needs a daemon, or starts one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

from fleet.commands.registry import Arg, LocalContext, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.settings.load import Settings

Key = Annotated[str, Arg("A key, with dots between its parts: routing.preference.")]


@command("config", where="here", gives="path settings warnings", reads=True)
def show(place: LocalContext) -> Json:
    """Show the effective settings, and where each came from."""
    known = _load(place)
    given = {key.lower() for key, _ in _leaves(known.given)}
    rows = [
        {
            "key": key,
            # Agents read this too, and a variable may hold a secret. `config get` shows it.
            "value": "(hidden)"
            if {"env", "environment", "headers", "inlineRoles", "shellRc"} & set(_parts(key))
            else value,
            "source": str(known.file.path) if key.lower() in given else "default",
            "inEffect": _has_effect(key),
        }
        for key, value in _leaves(_effective(known))
    ]
    return {"path": str(known.file.path), "settings": rows, "warnings": _warnings(known)}


@command("config get", where="here", gives="key value", served="people", reads=True)
def get(place: LocalContext, key: Key) -> Json:
    """Print one effective setting."""
    value: Any = _effective(_load(place))
    for part in _parts(key):
        if not isinstance(value, dict) or part not in value:
            raise unknown("key", part, value if isinstance(value, dict) else [], "see `agent_fleet config`")
        value = value[part]
    return {"key": key, "value": value}


@command("config set", where="here", gives="path warnings", served="people")
def set_key(
    place: LocalContext, key: Key, value: Annotated[str, Arg("Read as YAML: 5, true, opus, [codex, claude].")]
) -> Json:
    """Change one setting. The file is rewritten only if the result is valid."""
    from fleet.config.file import parse_yaml

    try:
        parsed = parse_yaml(value)
    except ValueError as error:
        raise FleetError(
            ErrorCode.USAGE, f"cannot read that value: {error}", "put a text in a second pair of quotes"
        ) from error

    def change(document: Json) -> None:
        *parents, last = _parts(key)
        for part in parents:
            if document.get(part) is None:
                document[part] = {}
            if not isinstance(document := document[part], dict):
                raise FleetError(
                    ErrorCode.CONFIG, f"cannot set {key}: {part} has no keys of its own", f"set {part} whole"
                )
        document[last] = parsed

    if parsed is None and (key, value) != ("hibernateAfterMinutes", "null"):
        raise FleetError(
            ErrorCode.USAGE, "the value is empty", f"to go back to the default: agent_fleet config unset {key}"
        )
    return edit(place, change)


@command("config unset", where="here", gives="path warnings", served="people")
def unset(place: LocalContext, key: Key) -> Json:
    """Take one setting out of the file, so that its default holds."""

    def change(document: Any) -> None:
        *parents, last = _parts(key)
        for part in parents:
            document = document.get(part) if isinstance(document, dict) else None
        if isinstance(document, dict) and last in document:
            del document[last]
        else:
            get(place, key)  # Not set is fine. Not a key is a slip.

    return edit(place, change)


@command("config path", where="here", gives="path exists", reads=True)
def path(place: LocalContext) -> Json:
    """Print the path of the config file in use, which need not exist."""
    from fleet.config.file import find

    file = find(place.paths.config, place.env)
    return {"path": str(file.path), "exists": file.path.exists()}


@command("config validate", where="here", gives="path valid warnings", reads=True)
def validate(place: LocalContext) -> Json:
    """Check the config file and your harness and permission files."""
    from fleet.settings import harnesses as harness_catalog

    known = _load(place)
    for name in harness_catalog.harness_files(known.folder):
        known.harness(name)
    for name in known.permission_names:
        known.permission(name)
    return {"path": str(known.file.path), "valid": True, "warnings": _warnings(known)}


@command("config schema", where="here", served="people", reads=True)
def schema(place: LocalContext) -> Json:
    """Print the config's JSON Schema."""
    from fleet.config.keys import Config

    return Config.model_json_schema()


def _parts(key: str) -> list[str]:
    """A project's path may have dots of its own."""
    own = "read|write|env|allowHosts|shellRc|trusted|worktree|copy|setup|teardown|integration"
    if found := re.fullmatch(rf"(projects)\.(~?/.*?)(?:\.({own})(?:(?<=integration)\.(\w+))?)?", key):
        return list(filter(None, found.groups()))
    return key.split(".")


def _load(place: LocalContext) -> Settings:
    from fleet.settings import load as settings

    return settings.load(place.paths.config, place.env)


def edit(place: LocalContext, change: Callable[[Json], None]) -> Json:
    import fcntl

    from fleet.config import file as config_file
    from fleet.settings import load as settings

    folder = place.paths.config
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Or of two changes at once, one would be lost.
        source, own = config_file.find(folder, place.env), config_file.own_file(folder)
        document, warnings = config_file.read(source.path), list[str]()
        if source.borrowed:
            document, warnings = config_file.check(document, source)
            warnings.append(f"imported {source.path}, which is no longer read")
        change(document)
        known = settings.from_document(folder, config_file.ConfigFile(own), document)
        return {"path": str(own), "warnings": [*warnings, *config_file.write(own, document), *_warnings(known)]}
    finally:
        os.close(lock)


def _effective(known: Settings) -> Json:
    return known.config.model_dump(by_alias=True, warnings=False)


def _leaves(section: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _has_effect(key: str) -> bool:
    from fleet.config.keys import WITHOUT_EFFECT

    return not any(f"{key}.".startswith(f"{each}.") for each in WITHOUT_EFFECT)


def _warnings(known: Settings) -> list[str]:
    idle = [key for key, _ in _leaves(known.given) if not _has_effect(key)]
    for name, given in known.config.profiles.items():
        if known.profiles[name].args[: len(given.args)] != given.args:  # They were meant for an adapter.
            idle.append(f"profiles.{name}.args")
    return [*known.warnings, *([f"these have no effect: {', '.join(idle)}"] if idle else [])]
