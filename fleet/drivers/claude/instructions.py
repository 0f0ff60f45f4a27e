"""Gives a Claude Code worker the project's instructions that its own folder lacks, or warns that it cannot."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from fleet.drivers import uncommitted_files
from fleet.drivers.instruction_imports import expect_imports, imports_in
from fleet.drivers.linked_paths import is_within
from fleet.drivers.project_folders import read_regular_file
from fleet.drivers.worker_setup import WorkerSetup

_FILE_NAMES = ("CLAUDE.md", "CLAUDE.local.md")
_MAX_IMPORTS = 100


def carry_project_instructions(setup: WorkerSetup) -> None:
    """Copy the instructions that only the user's checkout has into the worker's user-level `rules` folder."""
    project = setup.project
    own_files = [folder / name for folder in project.folders_down_to(setup.workspace) for name in _FILE_NAMES]
    for file in own_files:
        expect_imports(setup, file)
    if project.is_private:
        texts = _above_checkout(setup)
        texts |= uncommitted_files.missing_texts(setup, *_FILE_NAMES, ".claude/CLAUDE.md", ".claude/rules/**/*.md")
        committed = [project.for_user(file) for file in own_files if os.path.exists(file)]
        texts |= _imported(setup, texts, committed)
        for number, text in enumerate(texts.values()):
            setup.write(f"rules/agent-fleet-project-{number:03}.md", text)
    uncommitted_files.leave_missing_behind(setup, ".claude/agents/*", ".claude/commands/*", ".claude/skills/*")
    folder_name = re.sub(r"[^A-Za-z0-9]", "-", str(setup.main_checkout or project.users_root))
    if os.path.isfile(memory := setup.source / "projects" / folder_name / "memory/MEMORY.md"):
        setup.leave_behind(f"Claude Code's memory of this project, in {memory.parent}")


def _above_checkout(setup: WorkerSetup) -> dict[Path, str]:
    """Return the instructions in the folders above the user's checkout, which a private workspace is not below."""
    texts = {}
    files = (folder / name for folder in reversed(setup.project.users_root.parents) for name in _FILE_NAMES)
    for file in filter(os.path.isfile, files):
        if text := read_regular_file(file, within=[file]) or setup.read_project_file(file):
            texts[file] = text
        elif file.is_symlink():  # Another worker may have made it.
            setup.leave_behind(str(file), f"--read {shlex.quote(str(file.resolve()))}")
    return texts


def _imported(setup: WorkerSetup, copied: dict[Path, str], committed: list[Path]) -> dict[Path, str]:
    """Return the text of each file that these instructions import, and that Claude Code would not find by itself."""
    project = setup.project
    found: dict[Path, str] = {}
    pending = [*copied.items(), *((file, setup.read_project_file(file) or "") for file in committed)]
    for file, text in pending:
        for path in imports_in(setup, text, file.parent):
            is_lacking = is_within(path, project) and not os.path.lexists(project.for_worker(path))
            is_new = path not in found and path not in copied and path not in committed
            if not is_new or (file in committed and not is_lacking) or len(found) >= _MAX_IMPORTS:
                continue
            if (imported := setup.read_project_file(path)) is not None:
                found[path] = imported
                pending.append((path, imported))
            elif is_within(path.resolve(), project):
                uncommitted_files.leave_behind(setup, [path])
            else:
                setup.leave_behind(str(path), f"--read {shlex.quote(str(path.resolve()))}")
    return found
