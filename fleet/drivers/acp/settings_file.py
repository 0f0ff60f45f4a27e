"""Adapts an ACP agent's settings file for a worker, from a description of the file's keys in the launch profile."""

from __future__ import annotations

import copy
import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from fleet.config.syntax import parse_json, with_each_text
from fleet.drivers import editable_settings, uncommitted_files
from fleet.drivers.acp import settings_servers
from fleet.drivers.acp.options import SettingsFile
from fleet.drivers.acp.project_settings import add_project_settings
from fleet.drivers.acp.settings_keys import add_settings, change_texts, nested, value_at
from fleet.drivers.hook_commands import carry_command, warn_if_names_checkout
from fleet.drivers.settings_files import read_json, read_settings
from fleet.drivers.settings_versions import SettingsVersions, read_versions
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json


def carry_settings(setup: WorkerSetup, keys: SettingsFile) -> Json:
    """Write the worker's settings file, and show the files that it names. Return the user's own settings, unchanged."""
    parse = _parser(keys.file)
    origin = setup.source / keys.file
    users = read_settings(origin, parse)
    settings = copy.deepcopy(users)
    _carry_users_commands(setup, keys, settings, origin)
    with editable_settings.paths_named_by(setup, origin):
        for key in (*keys.paths, *keys.guard_paths):
            change_texts(settings, key, functools.partial(_show_path, setup, is_guard=key in keys.guard_paths))
        for key in keys.folders:
            change_texts(settings, key, functools.partial(_show_folder, setup))
    for key in keys.with_variables:
        names = (name for name in _variables_in(value_at(users, key)) if name not in setup.granted_env)
        editable_settings.pass_variables(setup, names, origin)
    _report_ignored(setup, keys, users, origin)
    for file in sorted(setup.source.glob(keys.extension_hooks)) if keys.extension_hooks else []:
        _report_ignored(setup, keys, read_json(file), file)

    project = SettingsVersions()
    if keys.project_file:
        path = setup.workspace / keys.project_file
        project = read_versions(setup, path, parse)
        _report_ignored(setup, keys, project.preferred, setup.project.for_user(path))
        settings = add_project_settings(setup, keys, settings, project, origin=path)
    for key in keys.rules:
        settings = _with_moved_rules(setup, settings, key)
    if keys.servers:
        settings = settings_servers.choose_servers(setup, keys.servers, settings, project, origin)
    if settings != users:
        setup.write(keys.file, json.dumps(settings) if parse is parse_json else yaml.safe_dump(settings))
    return users


def _with_moved_rules(setup: WorkerSetup, settings: Json, key: str) -> Json:
    """Return the settings with each rule that names the user's checkout repeated for the private workspace."""
    rules = value_at(settings, key)
    if not isinstance(rules, list):
        return settings
    moved = (setup.project.text_for_worker(rule, setup.home) for rule in rules if isinstance(rule, str))
    added = [rule for rule in moved if rule not in rules]
    return add_settings(settings, nested(key, added)) if added else settings


def _parser(name: str) -> Callable[[str], object]:
    return _parse_yaml if name.endswith((".yaml", ".yml")) else parse_json


def _parse_yaml(text: str) -> object:
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error


def _report_ignored(setup: WorkerSetup, keys: SettingsFile, settings: Json, origin: Path) -> None:
    """Warn of each setting that the agent obeys in a terminal, but ignores over ACP."""
    for key in (key for key in keys.ignored_guards if value_at(settings, key)):
        why = "the agent ignores that setting when it is driven over ACP; write the rule as one of its deny rules"
        setup.lose_guard(f"{key} in {origin}", why)
    for key in (key for key in keys.ignored if value_at(settings, key)):
        setup.leave_behind(f"{key} in {origin}")


def _carry_users_commands(setup: WorkerSetup, keys: SettingsFile, settings: Json, origin: Path) -> None:
    """Show the scripts that the user's hooks run. A command that must be rewritten keeps the user's approval."""
    variables = dict.fromkeys(keys.project_variables, str(setup.workspace))
    is_editable = setup.is_editable(origin)
    carried: dict[str, str] = {}

    def carry(command: str) -> str:
        carried[command] = carry_command(setup, command, origin=origin, of_repository=is_editable, variables=variables)
        return carried[command]

    for key in keys.commands:
        change_texts(settings, key, carry)
    if keys.approvals_file and (approvals := read_json(setup.source / keys.approvals_file)):
        setup.write(keys.approvals_file, json.dumps(with_each_text(approvals, lambda text: carried.get(text, text))))


def _show_path(setup: WorkerSetup, written: str, *, is_guard: bool) -> str:
    """Show a path that the user's settings name, and return the path to write in the worker's settings.

    A `~` is expanded, since the agent may take it for the worker's own home.
    """
    variables = {**setup.caller_env, "HOME": str(setup.home)}
    expanded = re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], found[0]), written)
    path = setup.path(expanded, setup.source)
    if not written or not os.path.exists(path):
        return written
    is_absolute = expanded.startswith(("/", "~/"))
    if not is_absolute and setup.source not in path.parents:
        return written  # It is probably relative to the working folder.
    if setup.project.for_worker(path) != path:
        return str(uncommitted_files.locate(setup, path, str(path) if is_guard else ""))
    setup.show(path)
    setup.show_program(path)
    for file in (path, *sorted(path.glob("*"))) if is_guard else []:
        warn_if_names_checkout(setup, file, str(file))
    setup.expect_shown(path, f"the rules in {path} do not hold" if is_guard else "")
    return str(path) if is_absolute else written


def _show_folder(setup: WorkerSetup, written: str) -> str:
    setup.carry_folder(written, of_repository=False)
    return str(setup.path(written, setup.home)) if written.startswith("~/") else written


def _variables_in(value: Any) -> Iterator[str]:
    """Yield the variables that a setting names, as `${NAME}`, by `envKey`, or by a key that ends in `_env`."""
    for found in re.finditer(r'\$\{(\w+)\}|(?:_env|"envKey)": "(\w+)"', json.dumps(value, default=str)):
        yield found[1] or found[2]
