"""Planning and making the changes of `setup`. Every file is read before any is written."""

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

from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch.caller_setup import harness_folder, matches
from fleet.paths import PACKAGE, decode_file, expand, read_small_file, user_home, write_atomically
from fleet.runner.packages import variable_names
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings import load as settings
from fleet.settings.load import Settings

_OURS = ("AGENT_FLEET_HOME", "AGENT_FLEET_MANAGER", "AGENT_FLEET_START_TIMEOUT", "XDG_RUNTIME_DIR")
_XDG = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


class Change(NamedTuple):
    path: Path
    action: str
    # Only what is ours, since the rest of the file may hold keys.
    summary: str
    # None deletes the file.
    text: str | None


def plan(harness_name: str, config: Path, env: Mapping[str, str], *, remove: bool) -> list[Change]:
    known = settings.load(config, env)
    seated = {
        n: each
        for n, each in known.harnesses.items()
        if (PACKAGE / "drivers" / each.driver / "manager_setup.py").exists()
    }
    if (harness := seated.get(harness_name.lower())) is None:
        raise unknown("harness", harness_name, seated)
    script = Path(sys.executable).with_name("agent_fleet")
    command = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "fleet"]
    setup = ManagerSetup(harness_folder(harness, env), user_home(env), env, command, _variables(known, env))
    edits = importlib.import_module(f"fleet.drivers.{harness.driver}.manager_setup").edits(setup)
    changes = (_file(edit, remove) if isinstance(edit, OwnFile) else _setting(edit, remove) for edit in edits)
    return [change for change in changes if change]


def apply(changes: list[Change]) -> None:
    for change in changes:
        path = change.path.resolve()  # Through a link, as dotfiles often are.
        if change.text is None:
            path.unlink()
            with contextlib.suppress(OSError):
                if path.parent.name == "agent-fleet":
                    path.parent.rmdir()
        else:
            mode = path.stat().st_mode if path.exists() else 0o600
            write_atomically(path, change.text)
            path.chmod(mode)


def _file(edit: OwnFile, remove: bool) -> Change | None:
    if remove:
        return Change(edit.path, "delete", "", None) if edit.path.exists() else None
    summary = f"{len(edit.text.splitlines())} lines of ours"
    return None if read_small_file(edit.path) == edit.text else Change(edit.path, "write", summary, edit.text)


def _setting(edit: Setting, remove: bool) -> Change | None:
    is_toml, (section_name, name) = edit.path.suffix == ".toml", edit.keys
    try:
        before = decode_file(edit.path.read_bytes()) if edit.path.exists() else ""
        document: Any = tomlkit.parse(before) if is_toml else json.loads(before.strip() or "{}")
        section = document.get(section_name, {})
        current = section.get(name)
        wanted = None if remove else edit.value
        if edit.marked_by:
            others = [item for item in current or [] if edit.marked_by not in json.dumps(item)]
            wanted = [*others, *([] if remove else [edit.value])] or None
        elif current is not None and not re.search(r"agent.fleet|'fleet'", str(current)):
            raise ValueError(f"{section_name}.{name} is already another program's")
    except (ValueError, AttributeError, TypeError, tomlkit.exceptions.TOMLKitError) as error:
        hint = "nothing was changed. Mend that file, or take out its comments, and try again"
        raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot change {edit.path}: {error}", hint) from error
    if wanted == current:
        return None
    if wanted is None:
        del section[name]
        if not section:
            del document[section_name]
    else:
        document.setdefault(section_name, tomlkit.table(is_super_table=True) if is_toml else {})
        document[section_name][name] = wanted
    indent = found[0] if (found := re.search(r"(?m)^[ \t]+(?=\S)", before)) else 2
    text = tomlkit.dumps(document) if is_toml else json.dumps(document, indent=indent, ensure_ascii=False) + "\n"
    summary = f"{section_name}.{name}" + ("" if remove else f": {json.dumps(edit.value)}")
    return Change(edit.path, "remove from" if remove else "add to", summary, text if text.strip("{}\n ") else None)


def _variables(known: Settings, env: Mapping[str, str]) -> list[str]:
    """A pattern can't be forwarded, so it stands for the variables that are set now."""
    patterns = [*_OURS, *_XDG, *known.permission(DEFAULT_PERMISSION_PROFILE).pass_env, *variable_names()]
    patterns += [name for project in known.config.projects.values() for name in project.env if "=" not in name]
    for harness in known.harnesses.values():
        patterns += [*harness.passed_variables, *filter(None, [harness.state_variable])]
        # Its settings may name a key of any name.
        for path in expand(harness.settings_files, user_home(env)):
            text = read_small_file(harness_folder(harness, env) / path)
            patterns += re.findall(r"""(?:env_key *= *["']|\$\{?|\{env:)([A-Z][A-Z0-9_]+)""", text)
    usual = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "CODEX_API_KEY"]
    return sorted({*usual, *(name for name in patterns if "*" not in name), *(n for n in env if matches(n, patterns))})
