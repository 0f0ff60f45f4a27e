"""Finds a worker's harness again when it is no longer where it was at the spawn, as after an upgrade of Node.js."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.accepted_work import Postponed
from fleet.background import in_reserved_thread
from fleet.credentials import environment
from fleet.errors import FleetError
from fleet.launch.caller_setup import find_program
from fleet.model.launch import Launch
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.settings.cache import SettingsSource


async def locate(worker: Worker, paths: FleetPaths, config_cache: SettingsSource) -> str | None:
    """Return the program to start: the recorded one or, failing that, one on the worker's or a recent caller's PATH."""
    launch = worker.launch
    if launch.is_utility or (os.path.isfile(launch.command) and os.access(launch.command, os.X_OK)):
        return launch.command
    try:
        env = environment.saved_environment(paths, worker.spawn_id)
    except (OSError, ValueError):
        return launch.command  # The start reports that this file is missing or damaged.
    try:
        command = config_cache.settings_for(env, needs_roles=False).profile(launch.profile).command
    except (FleetError, Postponed):
        command = Path(launch.command).name
    search_paths = [env.get("PATH", os.defpath), *config_cache.search_paths]
    return await in_reserved_thread(_search, command, search_paths, env=env, writable=_writable_folders(launch, paths))


async def add_to_path(worker: Worker, paths: FleetPaths, program: str) -> None:
    """Put the program's folder on the worker's PATH, ahead of the old one. Its interpreter is usually beside it."""
    env = environment.saved_environment(paths, worker.spawn_id)
    folders = env.get("PATH", os.defpath).split(":")
    resolved = [os.path.realpath(folder) for folder in folders]
    old_folder = os.path.dirname(worker.launch.command)
    new_folder = os.path.dirname(program)
    if new_folder in resolved:
        return
    position = resolved.index(old_folder) if old_folder in resolved else len(folders)
    folders.insert(position, new_folder)
    granted = environment.saved_environment(paths, worker.spawn_id, "granted")
    async with environment.draft_environment(paths, {**env, "PATH": ":".join(folders)}, granted) as draft:
        if not environment.is_revoked(paths, worker.spawn_id):  # Saving it again would undo a stop.
            environment.save_environment(paths, worker.spawn_id, draft)


def _writable_folders(launch: Launch, paths: FleetPaths) -> list[str]:
    return [launch.cwd, launch.repository.removesuffix("/.git"), *launch.grants.write, str(paths.state)]


def _search(command: str, search_paths: Sequence[str], *, env: Mapping[str, str], writable: list[str]) -> str | None:
    """Look for a program, but not in the folders where the worker could have put one of that name."""

    def is_safe(folder: str) -> bool:
        return not any(map(Path(os.path.realpath(folder)).is_relative_to, writable))

    safe_folders = filter(is_safe, ":".join(search_paths).split(":"))
    return find_program(command, {**env, "PATH": ":".join(safe_folders)})
