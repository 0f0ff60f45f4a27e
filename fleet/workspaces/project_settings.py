"""Looks up the settings of the project that a worker or a workspace belongs to.

They are read from the user's own checkout, so that a worker cannot change the checks that its work must pass.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.config.file import FILE_NAMES
from fleet.config.keys import Project
from fleet.launch import checkouts
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.projects.file import FOLDER
from fleet.workers.core import Core
from fleet.workspaces.git import Git

_FILES = [f"{FOLDER}/{name}" for name in FILE_NAMES]


def for_landing(core: Core, worker: Worker, env: Mapping[str, str]) -> ProjectSettings:
    """Return the settings of a worker's project, and refuse while the config or the project's file has a mistake."""
    config = core.config_cache.config
    with reading_settings():
        if fault := core.config_cache.fault:  # The last config that could be read may lack a check.
            raise fault
        folder = checkouts.in_source(Path(worker.launch.cwd), core.paths)
        return ProjectSettings(folder, config, core.paths.config, user_home(env))


def for_new_workspace(core: Core, folder: Path, env: Mapping[str, str]) -> Project:
    """Return the settings that apply in a folder of the user's. This blocks, so the daemon calls it in a thread."""
    with reading_settings():
        return ProjectSettings(folder, core.config_cache.config, core.paths.config, user_home(env)).merged()


async def for_upkeep(core: Core, workspace: Workspace, env: Mapping[str, str]) -> tuple[Project, list[str]]:
    """Return the settings with which a workspace is made again or deleted, and a warning if its file is broken."""
    config = core.config_cache.config

    def read() -> tuple[Project, list[str]]:
        folder = Path(workspace.checkout.source, workspace.subfolder)
        settings = ProjectSettings(folder, config, core.paths.config, user_home(env), needs_file=False)
        error = settings.file_error
        warnings = [f"the project's own copy and teardown were passed over: {error.message}"] if error else []
        return settings.merged(), warnings

    return await asyncio.to_thread(read)


def is_in_commit(source: Git, commit: str) -> bool:
    """Say whether a commit has the project's settings file."""
    return bool(source("ls-tree", "--full-tree", commit, "--", *_FILES))


def warn_of_missing_file(workspace: Workspace) -> list[str]:
    """Return a warning if the project commits a settings file, but the checkout that it is read from has none."""
    source = workspace.checkout.source
    if not workspace.commits_settings or any(os.path.lexists(f"{source}/{file}") for file in _FILES):
        return []
    fix = f"run `git sparse-checkout add {FOLDER}`" if workspace.sparse else "check out a branch that has it"
    return [
        f"the project's committed settings, with their setup and checks, do not apply: they are read from {source}, "
        f"which has no {_FILES[0]}; {fix}"
    ]
