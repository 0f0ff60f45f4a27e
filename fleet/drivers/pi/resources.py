"""Gives a Pi worker the extensions, packages, skills and prompts that the user's and the project's settings name."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

from fleet.config.syntax import merge, parse_json
from fleet.drivers import editable_settings, uncommitted_files
from fleet.drivers.guard_needs import carry_script_needs
from fleet.drivers.hook_commands import carry_command, warn_if_names_checkout
from fleet.drivers.settings_versions import read_versions
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

KINDS = ("extensions", "packages", "prompts", "skills", "themes")
DEFAULT_TOOLS = ("read", "bash", "edit", "write")
# These kinds of resource hold code, which may refuse a tool call.
_CODE_KINDS = ("extensions", "packages")
_INSTALLED_PREFIXES = ("npm:", "git:", "https://", "http://", "ssh://")
# These settings are not taken from a project: Pi ignores them there, or they would move the worker's session.
_NOT_FROM_PROJECT = ("defaultProjectTrust", "httpProxy", "selfUpdateCommand", "sessionDir", "cacheWarming")
_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")


def carry_users_resources(setup: WorkerSetup, settings: Json) -> None:
    """Let the worker read the extensions, packages, skills and prompts in the user's Pi settings and folders.

    The paths in `settings` are made absolute.
    """
    for folder in (setup.path(written, setup.home) for written in setup.role.pi_extra_config_dirs):
        kinds = [kind for kind in KINDS if (folder / kind).is_dir()]
        if not kinds:
            setup.warnings.append(f"the role's pi_extra_config_dirs names {folder}, which has none of Pi's resources")
        for kind in kinds:
            settings[kind] = [*settings.get(kind, []), str(folder / kind)]
    origin = setup.source / "settings.json"
    with editable_settings.paths_named_by(setup, origin):
        for kind in settings.keys() & KINDS:
            settings[kind] = [_carry_users_entry(setup, entry) for entry in settings[kind]]
        if shell := settings.get("shellPath"):
            setup.show_program(setup.path(shell, setup.source))
    if prefix := settings.get("shellCommandPrefix"):
        is_editable = setup.is_editable(origin)
        settings["shellCommandPrefix"] = carry_command(setup, prefix, origin=origin, of_repository=is_editable)
    setup.share("*.md", "*.MD", "agents", "bin", "extensions/*", "git", "npm", "prompts", "skills/*", "themes")
    for path in setup.source.glob("extensions/*"):
        if not path.name.startswith("agent-fleet"):
            _show_code(setup, path)
    setup.show_in_home(".agents/skills", ".agents/skills/*")


def carry_project_resources(setup: WorkerSetup, settings: Json) -> set[str]:
    """Add to `settings` the project's Pi resources and settings that only the user's checkout has.

    Return the default tools that the user has turned off.
    """
    folder = setup.workspace / ".pi"
    project = read_versions(setup, folder / "settings.json", parse_json)
    tools = _enabled_tools(set(DEFAULT_TOOLS), settings)
    tools = _enabled_tools(tools, project.preferred)

    if project.users is not None and project.workers is None:
        skipped = (*KINDS, *_NOT_FROM_PROJECT)
        merge(settings, {key: value for key, value in project.users.items() if key not in skipped})
    workers, users = project.workers or {}, project.users or {}
    if prefix := users.get("shellCommandPrefix") or workers.get("shellCommandPrefix"):
        carried = carry_command(setup, prefix, origin=folder / "settings.json", of_repository=True)
        if project.workers is None:
            settings["shellCommandPrefix"] = carried
        elif carried != workers.get("shellCommandPrefix"):
            setup.lose_guard("the project's shellCommandPrefix", "commit .pi/settings.json and the script that it runs")
    for kind in KINDS:
        in_folder = [f"{kind}/{path.name}" for path in setup.project.for_user(folder).glob(f"{kind}/[!.]*")]
        read_by_pi = [*workers.get(kind, []), *(name for name in in_folder if os.path.lexists(folder / name))]
        for entry in (*workers.get(kind, []), *users.get(kind, []), *in_folder):
            if setup.project.is_private and entry not in (*users.get(kind, []), *in_folder):
                continue  # A worker may have added this entry, so it must not cause an ignored file to be copied.
            carried_entry = _carry_project_entry(setup, kind, entry, is_read_by_pi=entry in read_by_pi)
            if carried_entry and carried_entry not in settings.setdefault(kind, []):
                settings[kind].append(carried_entry)
    for path in uncommitted_files.missing_paths(setup, ".agents/skills/*"):
        settings.setdefault("skills", []).append(str(uncommitted_files.locate(setup, path)))
    _report_other_missing_files(setup, folder)
    return set(DEFAULT_TOOLS) - tools


def _carry_users_entry(setup: WorkerSetup, entry: str | Json) -> str | Json:
    if isinstance(entry, dict):
        return {**entry, "source": _carry_users_entry(setup, entry["source"])}
    if package := re.match(r"npm:((?:@[\w.-]+/)?\w[\w.-]*)", entry):
        return _find_package(setup, entry, package[1])
    sign = entry[:1] if entry[:1] in "!+-" else ""
    path = setup.path(entry.removeprefix(sign), setup.source)
    if not os.path.exists(path):
        return entry
    if sign in ("", "+"):
        _show_code(setup, path, origin=_editable_settings(setup))
    # Pi matches an exclusion against the link's name in the worker's own folder, so that path stays relative.
    is_exclusion_in_folder = sign in ("!", "-") and path.is_relative_to(setup.source)
    return f"{sign}{path.relative_to(setup.source) if is_exclusion_in_folder else path.resolve()}"


def _find_package(setup: WorkerSetup, entry: str, name: str) -> str:
    """Return the settings entry that loads one of the user's npm packages in a worker, where Pi installs nothing."""
    if os.path.isdir(setup.source / "npm/node_modules" / name):
        origin = _editable_settings(setup)
        carry_script_needs(setup, setup.source / "npm/node_modules" / name, f"the package {entry}", origin=origin)
        return entry
    # Older releases of Pi installed packages globally, beside Pi itself.
    roots = (folder for folder in setup.command.resolve().parents if folder.name == "node_modules")
    if installed := next((root / name for root in roots if os.path.isdir(root / name)), None):
        setup.show(installed)
        carry_script_needs(setup, installed, f"the package {entry}", origin=_editable_settings(setup))
        return str(installed)
    setup.lose_guard(f"the package {entry}", f"it is not in {setup.source / 'npm'}; run `pi install {entry}`")
    return entry


def _editable_settings(setup: WorkerSetup) -> Path | None:
    """Return the user's settings file if a worker may have written it."""
    file = setup.source / "settings.json"
    return file if editable_settings.is_restricted(setup, file) else None


def _show_code(setup: WorkerSetup, path: Path, *, origin: Path | None = None) -> None:
    """Show an extension, or a folder of extensions, with the files and variables that each one needs.

    `origin` is the settings file that names the path, if a worker can edit that file.
    """
    setup.show(path)
    for file in (path, *path.glob("*.[jt]s")):
        if file.suffix in (".js", ".mjs", ".ts"):
            setup.show_program(file)
            warn_if_names_checkout(setup, file, f"the extension {file}")
        if file.is_dir() or (file.suffix in (".js", ".mjs", ".ts") and (file == path or file.stem != "index")):
            carry_script_needs(setup, file, f"the extension {file}", origin=origin)
    setup.expect_shown(path, f"{path} cannot load")


def _carry_project_entry(setup: WorkerSetup, kind: str, entry: str | Json, *, is_read_by_pi: bool) -> str | Json | None:
    """Return the entry that the worker's settings need to load a project's resource, or None if they need none."""
    if isinstance(entry, dict):
        source = _carry_project_entry(setup, kind, entry["source"], is_read_by_pi=is_read_by_pi)
        return {**entry, "source": source} if source else None
    folder = setup.workspace / ".pi"
    if entry.startswith(_INSTALLED_PREFIXES):
        installed = "npm" if entry.startswith("npm:") else "git"
        if uncommitted_files.missing_in(setup, folder, installed):
            fix = f"add .pi/{installed} to the project's `copy`"
            setup.lose_guard(f"the package {entry}", f"it is installed only in your checkout; {fix}")
        elif not is_read_by_pi:
            setup.lose_guard(f"the package {entry}", "commit .pi/settings.json, or add it to the project's `copy`")
        return None
    if entry.startswith(("!", "-", "builtin:", "+builtin:")) or glob.has_magic(entry):
        return None if is_read_by_pi else entry
    written = entry.removeprefix("+")
    as_pi_reads_it = setup.path(written, folder)
    path = setup.path(written, setup.project.for_user(folder))
    found = uncommitted_files.locate(setup, path, f"the extension {path}" if kind in _CODE_KINDS else "")
    if not is_read_by_pi and kind == "extensions" and path.suffix not in ("", ".js", ".ts"):
        return None  # This is an extension's data, which has now been copied beside it.
    return None if is_read_by_pi and found == as_pi_reads_it else str(found)


def instruction_files(setup: WorkerSetup) -> list[Path]:
    """Return the files to append to Pi's system prompt: APPEND_SYSTEM.md, and any AGENTS.md that the clone lacks."""
    # Pi ignores APPEND_SYSTEM.md once it is given any other text to append, so the file must be passed explicitly.
    in_project = setup.workspace / ".pi/APPEND_SYSTEM.md"
    if os.path.exists(in_project) or os.path.exists(setup.project.for_user(in_project)):
        files = [uncommitted_files.locate(setup, in_project)]
    else:
        files = [path.resolve() for path in setup.source.glob("APPEND_SYSTEM.md") if path.is_file()]
    for folder in setup.project.folders_down_to(setup.workspace):
        users_folder = setup.project.for_user(folder)
        # Pi reads only the first of these files that a folder has.
        name = next((name for name in _CONTEXT_FILES if os.path.exists(users_folder / name)), _CONTEXT_FILES[0])
        absent = uncommitted_files.missing_in(setup, folder, name)
        files += [uncommitted_files.locate(setup, path) for path in absent]
    return files


def _report_other_missing_files(setup: WorkerSetup, folder: Path) -> None:
    """Record, for the spawn's warning, the files in `.pi` that a private workspace lacks and gets no copy of."""
    handled = (*KINDS, "APPEND_SYSTEM.md", "git", "mcp.json", "npm", "sessions", "settings.json")
    others = uncommitted_files.missing_in(setup, folder, "[!.]*")
    uncommitted_files.leave_behind(setup, (path for path in others if path.name not in handled))


def _enabled_tools(inherited: set[str], settings: Json) -> set[str]:
    """Return the tools that are enabled after one settings file's `defaultTools` is applied to `inherited`.

    Plain names replace the selection, `+NAME` adds a tool, and `-NAME` removes a tool.
    """
    entries = settings.get("defaultTools")
    if entries is None:
        return inherited
    plain = {entry for entry in entries if not entry.startswith(("+", "-"))}
    tools = plain if plain or not entries else set(inherited)
    added = {entry[1:] for entry in entries if entry.startswith("+")}
    return (tools | added) - {entry[1:] for entry in entries if entry.startswith("-")}
