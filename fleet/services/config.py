"""Shows, checks and changes the user's settings. It runs in the caller's process, and needs no daemon."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fleet.config import file as config_file
from fleet.config import suggestions
from fleet.config.keys import WITHOUT_EFFECT, Config
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch.checkouts import in_source
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.results.config import (
    ConfigChangeResult,
    ConfigResult,
    ConfigValidationResult,
    ConfigValueResult,
    SettingView,
)
from fleet.sandbox import gaps
from fleet.services.local_context import LocalContext
from fleet.settings.harnesses import harness_files
from fleet.settings.load import Settings, from_document, load
from fleet.wire import Json

# A value under one of these keys may be a secret. Agents can list the settings, but only people have `config get`.
_SECRET_KEYS = {"env", "environment", "headers", "inlineRoles", "shellRc"}
_PROJECT_KEYS = "read|write|env|allowHosts|sockets|mcp|shellRc|trusted|worktree|copy|setup|teardown|integration"


def show(context: LocalContext) -> ConfigResult:
    """List each effective setting with its source, and hide the values that may be secrets."""
    settings = load(context.paths.config, context.env)
    path = str(settings.file.path)
    in_file = {key.lower() for key, _ in _leaves(settings.given)}
    listed = [
        SettingView(
            key=key,
            value="(hidden)" if _SECRET_KEYS.intersection(_split_key(key)) else value,
            source=path if key.lower() in in_file else "default",
            in_effect=_has_effect(key),
        )
        for key, value in _leaves(_effective(settings))
    ]
    return ConfigResult(path=path, settings=listed, warnings=_warnings(settings))


def get(context: LocalContext, key: str) -> ConfigValueResult:
    """Return the effective value of a dotted key."""
    value: Any = _effective(load(context.paths.config, context.env))
    parts = _split_key(key)
    for depth, part in enumerate(parts, start=1):
        section = value if isinstance(value, dict) else {}
        if part not in section:
            error = unknown("key", part, section, "see `agent_fleet config`")
            error.hint = suggestions.for_unknown_key(Config, parts[:depth]) or error.hint
            raise error
        value = section[part]
    return ConfigValueResult(key=key, value=value)


def set_value(context: LocalContext, key: str, text: str) -> ConfigChangeResult:
    """Set a dotted key to a value that is written in YAML."""
    try:
        value = config_file.parse_yaml(text)
    except ValueError as error:
        hint = "the value is read as YAML; to give plain text, quote it twice, as in \"'a: b: c'\""
        raise FleetError(ErrorCode.USAGE, f"cannot read that value: {error}", hint) from error
    # For every other key, a null means the same as leaving the key out.
    if value is None and (key, text) != ("hibernateAfterMinutes", "null"):
        hint = f"to go back to the default: agent_fleet config unset {key}"
        raise FleetError(ErrorCode.USAGE, "the value is empty", hint)

    def change(document: Json) -> None:
        *parents, last = _split_key(key)
        if parents == ["projects"] and not isinstance(value, dict) and "." in os.path.basename(last):
            # Only a map can be a whole project, so the end of this path was meant as one of the project's keys.
            path, _, last = last.rpartition(".")
            parents.append(path)
        section = document
        for part in parents:
            if section.get(part) is None:
                section[part] = {}
            section = section[part]
            if not isinstance(section, dict):
                problem = f"cannot set {key}: {part} has no keys of its own"
                raise FleetError(ErrorCode.CONFIG, problem, f"set {part} to its whole new value instead")
        section[last] = value

    return edit(context, change)


def unset(context: LocalContext, key: str) -> ConfigChangeResult:
    """Remove a dotted key from the config file. The key need not be set there, but it must exist."""

    def change(document: Json) -> None:
        *parents, last = _split_key(key)
        section: Any = document
        for part in parents:
            section = section.get(part) if isinstance(section, dict) else None
        if isinstance(section, dict) and last in section:
            del section[last]
        else:
            get(context, key)  # This refuses a misspelt key.

    return edit(context, change)


def validate(context: LocalContext) -> ConfigValidationResult:
    """Check the config, the harness and permission files, and the project's file. Raise the first error found."""
    settings = load(context.paths.config, context.env)
    for name in harness_files(settings.folder):
        settings.harness(name)
    warnings = _warnings(settings)
    for name in settings.permission_names:
        profile = settings.permission(name)
        warnings += gaps.in_profile(profile, profile.network, user_home(context.env))
    if context.cwd:
        folder = in_source(Path(context.cwd), context.paths)
        warnings += ProjectSettings(folder, settings.config, context.paths.config, user_home(context.env)).warnings()
    return ConfigValidationResult(path=str(settings.file.path), valid=True, warnings=warnings)


def edit(context: LocalContext, change: Callable[[Json], None]) -> ConfigChangeResult:
    """Let `change` alter the config's document, and save the document if it is still valid.

    A config that was borrowed from another program is imported into our own file.
    """
    folder = context.paths.config
    with _locked(folder):
        source = config_file.find(folder, context.env)
        document = config_file.read(source.path)
        warnings: list[str] = []
        if source.borrowed:
            document, warnings = config_file.check(document, source)
            warnings.append(f"imported {source.path}, which is no longer read")
        change(document)
        own_file = config_file.own_file(folder)
        settings = from_document(folder, config_file.ConfigFile(own_file), document)
        settings = dataclasses.replace(settings, home=user_home(context.env))
        warnings += config_file.write(own_file, document)
        return ConfigChangeResult(path=str(own_file), warnings=[*warnings, *_warnings(settings)])


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the config's folder, so that of two simultaneous changes neither is lost."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _split_key(key: str) -> list[str]:
    """Split a dotted key into its parts. A project's path or a priced model's name is one part, even with dots."""
    if of_price := re.fullmatch(r"(prices)\.(.+?)(?:\.(input|output|cacheRead|cacheWrite))?", key):
        return [part for part in of_price.groups() if part]
    of_project = re.fullmatch(rf"(projects)\.(~?/.*?)(?:\.({_PROJECT_KEYS})(?:(?<=integration)\.(\w+))?)?", key)
    if of_project:
        return [part for part in of_project.groups() if part]
    return key.split(".")


def _effective(settings: Settings) -> Json:
    return settings.config.model_dump(by_alias=True, warnings=False)


def _leaves(section: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting that is neither a section nor null."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _has_effect(key: str) -> bool:
    return not any(f"{key}.".startswith(f"{each}.") for each in WITHOUT_EFFECT)


def _warnings(settings: Settings) -> list[str]:
    """Return the warnings from reading the config, and one that names the keys which have no effect."""
    without_effect = [key for key, _ in _leaves(settings.given) if not _has_effect(key)]
    for name, given in settings.config.profiles.items():
        # A launch profile drops the arguments that were meant for an adapter.
        if settings.profiles[name].args[: len(given.args)] != given.args:
            without_effect.append(f"profiles.{name}.args")
    warnings = list(settings.warnings)
    if without_effect:
        warnings.append(f"these settings have no effect: {', '.join(without_effect)}")
    return warnings
