"""Reads one of a project's settings files in the worker's checkout and in the user's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json


class SettingsVersions(NamedTuple):
    """Holds two versions of a project's settings file: the worker's checkout has one, and the user's the other."""

    # The harness reads this version by itself. It is None if the worker's checkout lacks the file.
    workers: Json | None = None
    # This is None if the user's checkout lacks the file. Only this version may name files to be copied from there.
    users: Json | None = None

    @property
    def preferred(self) -> Json:
        """Return the user's version, or else the worker's."""
        return (self.workers or {}) if self.users is None else self.users


def read_versions(setup: WorkerSetup, path: Path, parse: Callable[[str], object]) -> SettingsVersions:
    """Read a settings file in the worker's checkout, and the same file in the user's."""
    users_path = setup.project.for_user(path)
    guard = f"what is set in {users_path}"

    def read(file: Path) -> Json | None:
        text = setup.read_project_file(file)
        if text is None:
            return None
        settings = parse(text) if text.strip() else {}
        if settings is None or isinstance(settings, dict):
            return settings
        raise ValueError("expected an object at the top")

    setup.expect_shown(path, f"{guard} does not hold")
    try:
        workers = read(path)
    except ValueError:
        workers = {}  # The harness reports that itself.
    if not setup.project.is_private:
        return SettingsVersions(workers, workers)
    try:
        users = read(users_path)
    except ValueError as error:
        setup.lose_guard(guard, f"the file cannot be read ({error}); correct it")
        return SettingsVersions(workers)
    if users is None and os.path.exists(users_path) and not os.path.exists(path):
        setup.lose_guard(guard, f"it is a link out of the project; add --read {shlex.quote(str(users_path.resolve()))}")
    return SettingsVersions(workers, users)
