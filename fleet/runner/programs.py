"""Finds a worker's harness again when it is no longer where it was at the spawn, as after an upgrade of Node.js."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.accepted_work import Postponed
from fleet.credentials import environment
from fleet.errors import FleetError
from fleet.launch.resolve import find_program
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.settings.cache import ConfigCache


def locate(worker: Worker, paths: FleetPaths, config_cache: ConfigCache) -> str | None:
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
    folders = ":".join([env.get("PATH", os.defpath), *config_cache.search_paths]).split(":")
    # A worker may have put a program of that name into a folder that it can write.
    writable = [launch.cwd, launch.repository.removesuffix("/.git"), *launch.grants.write, str(paths.state)]
    safe = [each for each in folders if not any(Path(os.path.realpath(each)).is_relative_to(w) for w in writable)]
    return find_program(command, {**env, "PATH": ":".join(safe)})


def why_missing(worker: Worker) -> str:
    launch = worker.launch
    return (
        f"{launch.title} is no longer at {launch.command}, nor on your PATH. "
        f"Install it ({launch.install}), and run `agent_fleet list` in a shell that finds it"
    )


def add_to_path(worker: Worker, paths: FleetPaths, program: str) -> None:
    """Put the program's folder on the worker's PATH, ahead of the old one. Its interpreter is usually beside it."""
    env = environment.saved_environment(paths, worker.spawn_id)
    folders = env.get("PATH", os.defpath).split(":")
    resolved = [os.path.realpath(each) for each in folders]
    old, new = os.path.dirname(worker.launch.command), os.path.dirname(program)
    if new not in resolved:
        folders.insert(resolved.index(old) if old in resolved else len(folders), new)
        granted = environment.saved_environment(paths, worker.spawn_id, "granted")
        environment.save_environment(paths, worker.spawn_id, {**env, "PATH": ":".join(folders)}, granted)
