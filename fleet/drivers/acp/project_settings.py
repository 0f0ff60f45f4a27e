"""Adds to an ACP worker's settings the project's hooks and deny rules that a private workspace lacks."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet.drivers import uncommitted_files
from fleet.drivers.acp.options import SettingsFile
from fleet.drivers.acp.settings_keys import add_settings, change_texts, nested, value_at
from fleet.drivers.hook_commands import carry_command
from fleet.drivers.settings_versions import SettingsVersions
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json


def add_project_settings(
    setup: WorkerSetup, keys: SettingsFile, settings: Json, project: SettingsVersions, *, origin: Path
) -> Json:
    """Return the worker's settings with the project's settings merged in.

    If the workspace lacks the project's settings file, all of the file is merged. Otherwise only its hooks and rules
    are.
    """
    workers = project.workers or {}
    wanted = copy.deepcopy(project.preferred)
    rewritten = _carry_commands(setup, keys, wanted, origin)
    # Only the user's version may name files to copy, since a worker could name any ignored file.
    if project.users is not None:
        _carry_paths(setup, keys, wanted)
    if keys.disabled_commands:
        failing = [hook for hook in _hooks_in(workers) if hook["command"] in rewritten]
        settings = _disable_hooks(keys.disabled_commands, settings, wanted, failing)

    if project.workers is None:
        if keys.servers:
            wanted.pop(keys.servers.key, None)
        settings = add_settings(settings, wanted)
    else:
        for key in (*keys.guards, *keys.guard_paths):
            if added := _not_in(value_at(wanted, key), value_at(workers, key)):
                settings = add_settings(settings, nested(key, added))
    for key in keys.allow_lists:
        allowed = value_at(wanted, key)
        if allowed is not None and value_at(workers, key) is None:  # Joining such lists would allow more.
            settings = add_settings(add_settings(settings, nested(key, None)), nested(key, allowed))
        elif allowed is not None and allowed != value_at(workers, key):
            setup.lose_guard(f"{key} in {setup.project.for_user(origin)}", "commit your change to that file")
    return settings


def _carry_commands(setup: WorkerSetup, keys: SettingsFile, wanted: Json, origin: Path) -> set[str]:
    """Rewrite the project's hook commands to run in the workspace. Return the original text of each changed command."""
    variables = dict.fromkeys(keys.project_variables, str(setup.workspace))
    rewritten = set()

    def carry(command: str) -> str:
        carried = carry_command(setup, command, origin=origin, of_repository=True, variables=variables)
        if carried != command:
            rewritten.add(command)
        return carried

    for key in keys.commands:
        change_texts(wanted, key, carry)
    return rewritten


def _carry_paths(setup: WorkerSetup, keys: SettingsFile, wanted: Json) -> None:
    """Change the paths of rule files in the project's settings to paths that the worker can read.

    Any other path in those settings is recorded, so that the spawn suggests `--read` if the sandbox hides it.
    """

    def locate(written: str) -> str:
        path = setup.path(written, setup.project.for_user(setup.workspace))
        found = uncommitted_files.locate(setup, path, str(path))
        is_right_as_written = found == setup.path(written, setup.workspace) and not written.startswith("~")
        return written if is_right_as_written else str(found)

    def note(written: str) -> str:
        setup.expect_shown(setup.path(written, setup.project.for_user(setup.workspace)))
        return written

    for key in keys.guard_paths:
        change_texts(wanted, key, locate)
    for key in (*keys.paths, *keys.folders):
        change_texts(wanted, key, note)


def _disable_hooks(key: str, settings: Json, wanted: Json, failing: list[Json]) -> Json:
    """Return the settings with the `failing` hooks added to the agent's list of disabled hooks, under `key`.

    The workspace lacks those hooks' scripts, so each of them would refuse every tool call.
    """
    disabled = [hook.get("name") or hook["command"] for hook in failing]
    off_already = [*(value_at(settings, key) or []), *(value_at(wanted, key) or [])]
    for hook in _hooks_in(wanted):
        if hook.get("name") in disabled and hook["name"] not in off_already:
            del hook["name"]  # Otherwise the rewritten hook would be turned off too.
    return add_settings(settings, nested(key, disabled)) if disabled else settings


def _hooks_in(value: Any) -> Iterator[Json]:
    """Yield each object that has a `command`, at any depth."""
    if isinstance(value, dict) and isinstance(value.get("command"), str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _hooks_in(each)


def _not_in(value: Any, other: Any) -> Any:
    """Return the items of the list `value` that the list `other` lacks. Two maps of lists are compared key by key."""
    if isinstance(value, dict):
        rest = {key: _not_in(each, (other or {}).get(key)) for key, each in value.items()}
        return {key: each for key, each in rest.items() if each}
    return [item for item in value if item not in (other or [])] if isinstance(value, list) else None
