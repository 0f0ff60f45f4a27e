"""Looks up the settings of the project that a worker or a workspace belongs to.

They are read from the user's own repository, so that a worker cannot change the checks that its work must pass.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.config.keys import Project
from fleet.launch import checkouts
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.workers.core import Core


async def load_for_landing(core: Core, worker: Worker, env: Mapping[str, str]) -> ProjectSettings:
    """Return the settings of a worker's project, and refuse while the config or the project's file has a mistake."""
    config = core.config_cache.config
    with reading_settings():
        if fault := core.config_cache.fault:  # The last config that could be read may lack a check.
            raise fault
    launch = worker.launch

    @reading_settings()
    def read() -> ProjectSettings:
        folder = checkouts.in_source(Path(launch.cwd), core.paths)
        branch = launch.checkout.target if launch.checkout else None
        return ProjectSettings(folder, config, core.paths.config, user_home(env), branch=branch)

    return await asyncio.to_thread(read)


async def for_new_workspace(core: Core, folder: Path, env: Mapping[str, str], *, branch: str | None) -> Project:
    """Return the settings for a new workspace of a folder of the user's, whose work is meant for this branch."""
    config = core.config_cache.config

    @reading_settings()
    def read() -> Project:
        return ProjectSettings(folder, config, core.paths.config, user_home(env), branch=branch).merged()

    return await asyncio.to_thread(read)


async def for_upkeep(core: Core, workspace: Workspace, env: Mapping[str, str]) -> tuple[Project, list[str]]:
    """Return the settings with which a workspace is made again or deleted, and a warning if its file is broken."""
    config = core.config_cache.config

    def read() -> tuple[Project, list[str]]:
        folder = Path(workspace.checkout.source, workspace.subfolder)
        settings = ProjectSettings(
            folder, config, core.paths.config, user_home(env), branch=workspace.checkout.target, needs_file=False
        )
        error = settings.file_error
        warnings = [f"the project's own copy and teardown were passed over: {error.message}"] if error else []
        return settings.merged(), warnings

    return await asyncio.to_thread(read)
