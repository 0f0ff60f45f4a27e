"""Plans and makes the changes of `setup`. Every file is read before any is written."""

from __future__ import annotations

import contextlib
import importlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from fleet.config.syntax import shipped
from fleet.drivers.endpoints import known_providers, variables_of
from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.entry_points import OUR_COMMAND
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch.caller_setup import harness_folder, matches
from fleet.paths import PACKAGE, decode_file, expand, read_small_file, user_home, write_atomically
from fleet.runner.local.packages import variable_names
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.load import Settings, load

_OUR_VARIABLES = ("AGENT_FLEET_HOME", "AGENT_FLEET_MANAGER", "AGENT_FLEET_START_TIMEOUT", "XDG_RUNTIME_DIR")
_XDG_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# This matches the ways in which a harness's settings refer to an environment variable.
_VARIABLE_REFERENCE = re.compile(r"""(?:env_key *= *["']|\$\{?|\{env:)([A-Z][A-Z0-9_]+)""")


class FileChange(NamedTuple):
    """Describes a change to one file."""

    path: Path
    action: str
    # This shows only our own part, since the rest of the file may hold keys.
    summary: str
    # The file's new text, or None to delete the file.
    text: str | None


def plan(harness_name: str, config: Path, env: Mapping[str, str], *, remove: bool) -> list[FileChange]:
    """Return the changes that make a harness a manager, or with `remove` undo that. Nothing is written."""
    settings = load(config, env)
    supported = {
        name: harness
        for name, harness in settings.harnesses.items()
        if (PACKAGE / "drivers" / harness.driver / "manager_setup.py").exists()
    }
    harness = supported.get(harness_name.lower())
    if harness is None:
        raise unknown("harness", harness_name, supported)
    script = Path(sys.executable).with_name("agent_fleet")
    setup = ManagerSetup(
        folder=harness_folder(harness, env),
        home=user_home(env),
        env=env,
        command=[str(script)] if script.exists() else list(OUR_COMMAND),
        variables=_variables_to_forward(settings, env),
    )
    driver = importlib.import_module(f"fleet.drivers.{harness.driver}.manager_setup")
    changes = [
        _plan_own_file(edit, remove=remove) if isinstance(edit, OwnFile) else _plan_setting(edit, remove=remove)
        for edit in driver.edits(setup)
    ]
    return [change for change in changes if change]


def apply(changes: list[FileChange]) -> None:
    """Write or delete each file. A file keeps its mode, and a link to it stays a link."""
    for change in changes:
        path = change.path.resolve()
        if change.text is None:
            path.unlink()
            if path.parent.name == "agent-fleet":
                with contextlib.suppress(OSError):  # The folder may still hold other files.
                    path.parent.rmdir()
        else:
            mode = path.stat().st_mode if path.exists() else 0o600
            write_atomically(path, change.text)
            path.chmod(mode)


def _plan_own_file(file: OwnFile, *, remove: bool) -> FileChange | None:
    """Return the change that writes or deletes a file that is wholly ours, or None if none is needed."""
    if remove:
        return FileChange(path=file.path, action="delete", summary="", text=None) if file.path.exists() else None
    if read_small_file(file.path) == file.text:
        return None
    summary = f"{len(file.text.splitlines())} lines that agent-fleet manages"
    return FileChange(path=file.path, action="write", summary=summary, text=file.text)


def _plan_setting(setting: Setting, *, remove: bool) -> FileChange | None:
    """Return the change that adds or removes our setting in a file of the user's, or None if none is needed."""
    is_toml = setting.path.suffix == ".toml"
    section_name, name = setting.keys
    try:
        old_text = decode_file(setting.path.read_bytes()) if setting.path.exists() else ""
        document: Any = tomlkit.parse(old_text) if is_toml else json.loads(old_text.strip() or "{}")
        section = document.get(section_name, {})
        current = section.get(name)
        wanted = _wanted_value(setting, current, remove=remove)
    except (ValueError, AttributeError, TypeError, tomlkit.exceptions.TOMLKitError) as error:
        hint = "nothing was changed. Correct that file, or take out its comments, and try again"
        raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot change {setting.path}: {error}", hint) from error
    if wanted == current:
        return None
    if wanted is None:
        del section[name]
        if not section:
            del document[section_name]
    else:
        document.setdefault(section_name, tomlkit.table(is_super_table=True) if is_toml else {})
        document[section_name][name] = wanted
    new_text = tomlkit.dumps(document) if is_toml else _json_indented_like(old_text, document)
    is_empty = not new_text.strip("{}\n ")
    key = f"{section_name}.{name}"
    return FileChange(
        path=setting.path,
        action="remove from" if remove else "add to",
        summary=key if remove else f"{key}: {json.dumps(setting.value)}",
        text=None if is_empty else new_text,
    )


def _wanted_value(setting: Setting, current: Any, *, remove: bool) -> Any:
    """Return the value that a setting should have, or None if it should go. Other programs' values are kept."""
    if setting.marked_by:
        items = [item for item in current or [] if setting.marked_by not in json.dumps(item)]
        if not remove:
            items.append(setting.value)
        return items or None
    if current is not None and not re.search(r"agent.fleet|'fleet'", str(current)):
        raise ValueError(f"{'.'.join(setting.keys)} is already another program's")
    return None if remove else setting.value


def _json_indented_like(old_text: str, document: Any) -> str:
    first_indent = re.search(r"(?m)^[ \t]+(?=\S)", old_text)
    return json.dumps(document, indent=first_indent[0] if first_indent else 2, ensure_ascii=False) + "\n"


def _variables_to_forward(settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that a manager must pass on to us, because workers may need them.

    A harness can forward only exact names, so a pattern stands for the matching variables that are set now.
    """
    patterns = [*_OUR_VARIABLES, *_XDG_VARIABLES, *variable_names()]
    patterns += shipped("harnesses", "shared/forwarded")["variables"]
    patterns += settings.permission(DEFAULT_PERMISSION_PROFILE).pass_env
    for project in settings.config.projects.values():
        patterns += [name for name in project.env if "=" not in name]
    for harness in settings.harnesses.values():
        patterns += harness.passed_variables
        if harness.state_variable:
            patterns.append(harness.state_variable)
        # A harness's settings may take a key from a variable of any name.
        for path in expand(harness.settings_files, user_home(env)):
            patterns += _VARIABLE_REFERENCE.findall(read_small_file(harness_folder(harness, env) / path))
    exact_names = {name for name in patterns if "*" not in name}
    # There are hundreds of these, so only those that are set are forwarded.
    patterns += [name for provider in known_providers() for name in variables_of(provider, env, "variablesInUse")]
    set_now = {name for name in env if matches(name, patterns)}
    return sorted(exact_names | set_now)
