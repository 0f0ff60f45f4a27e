"""Reads a project's `.codex` folders, and gives a worker the hooks, rules and instructions that its folder lacks."""

from __future__ import annotations

import os
import shlex
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

from fleet.config.syntax import parse_json
from fleet.drivers import editable_settings, uncommitted_files
from fleet.drivers.codex.hooks import HookSource
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json


def project_configs(setup: WorkerSetup) -> dict[Path, Json]:
    """Return each config.toml of the project, in the user's checkout and the worker's. Later ones take precedence."""
    own_folders = setup.project.folders_down_to(setup.workspace)
    folders = dict.fromkeys(each for folder in own_folders for each in (setup.project.for_user(folder), folder))
    files = (folder / ".codex/config.toml" for folder in folders)
    return {file: _read(setup, file, tomllib.loads) for file in files}


def project_hooks(setup: WorkerSetup) -> Iterator[HookSource]:
    """Yield the project's hooks as the user's checkout has them, since those are the ones that the user has trusted."""
    project = setup.project
    for own in project.folders_down_to(setup.workspace):
        # In a linked worktree, Codex takes the hooks of the main one.
        folder = (setup.main_checkout or project.users_root) / own.relative_to(project.root)
        for name, parse in (("hooks.json", parse_json), ("config.toml", tomllib.loads)):
            file = folder / ".codex" / name
            key_starts = [str(file), str(project.for_user(own) / ".codex" / name)]
            yield HookSource(file, _read(setup, file, parse).get("hooks", {}), key_starts, of_repository=True)


def carry_rules(setup: WorkerSetup) -> None:
    """Copy Codex's command rules from the user's settings and from the user's checkout to the worker.

    A rule that names a path is also given in a second form, with the path that the worker has for it.
    """
    project = setup.project
    folders = project.folders_down_to(setup.workspace)
    own_files = [file for folder in folders for file in sorted(folder.glob(".codex/rules/*.rules"))]
    of_user = [_read_users_rules(setup, file) for file in sorted(setup.source.glob("rules/*.rules"))]
    of_project = [*uncommitted_files.missing_texts(setup, ".codex/rules/*.rules", are_guards=True).values()]
    # The user may have added a rule since the last commit.
    of_project += [setup.read_project_file(project.for_user(file)) or "" for file in own_files]
    # Codex loads the workspace's files by itself, but only in a trusted project, so they never replace the user's.
    loaded = [setup.read_project_file(file) for file in own_files]
    moved = [project.text_for_worker(text, setup.home) for text in (*of_user, *of_project)]
    texts = [*of_user, *(text for text in (*of_project, *moved) if text not in loaded)]
    texts = list(filter(None, dict.fromkeys(texts)))
    for number, text in enumerate(texts):
        setup.files[f"rules/{number}.rules"] = text
    if texts:
        setup.links["rules"] = setup.files_folder / "rules"


def _read_users_rules(setup: WorkerSetup, file: Path) -> str:
    text = setup.read_own_file(f"rules/{file.name}") or setup.read_project_file(file)
    if text is None and editable_settings.is_restricted(setup, file):
        flag = f"--read {shlex.quote(str(file.resolve()))}"
        setup.lose_guard(str(file), f"it leads through a link that workers can change; add {flag}")
    return text or ""


def carry_instructions(setup: WorkerSetup) -> None:
    """Append the AGENTS.md files that a private workspace lacks to the worker's global instructions.

    Other Codex files that the workspace lacks are recorded for the spawn's warning.
    """
    uncommitted_files.leave_missing_behind(setup, ".codex/agents", ".codex/skills/*", ".agents/skills/*")
    for file in uncommitted_files.missing_paths(setup, ".codex/config.toml"):
        config = _read(setup, file, tomllib.loads)
        others = sorted(config.keys() - {"hooks", "mcp_servers"})
        if others:
            setup.leave_behind(f"{', '.join(others)} in {file}", "the project's `copy`")
    if missing := uncommitted_files.missing_texts(setup, "AGENTS.md", "AGENTS.override.md"):
        of_user = setup.read_own_file("AGENTS.override.md") or setup.read_own_file("AGENTS.md")
        setup.write("AGENTS.override.md", "\n\n".join([of_user, *missing.values()]))


def _read(setup: WorkerSetup, file: Path, parse: Callable[[str], object]) -> Json:
    """Parse one of a project's Codex files. Warn and return no settings if the file cannot be used.

    A link out of the project needs a grant, since a worker may have made it.
    """
    text = setup.read_project_file(file)
    # If the project is the home folder, its `.codex` is the user's own folder and not a project's.
    if not os.path.isfile(file) or file.parent.resolve() == setup.source.resolve():
        return {}
    problem = f"it is a link out of the project; add --read {shlex.quote(str(file.resolve()))}"
    if text is not None:
        try:
            settings = parse(text) if text.strip() else {}
        except ValueError:
            settings = None
        if isinstance(settings, dict):
            return settings
        problem = "that file has a syntax error"
    setup.lose_guard(f"any hook or limit in {file}", problem)
    return {}
