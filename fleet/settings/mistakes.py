"""Warns of settings that are valid, but that probably do not do what the user meant.

Most of these would leave a worker with the default rights, which may be wider than the intended ones.
"""

from __future__ import annotations

import difflib
import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from fleet.config import values
from fleet.config.file import FILE_NAMES
from fleet.config.keys import Config
from fleet.paths import expand
from fleet.roles.library import Library

# How alike two names must be for one to count as a misspelling of the other.
_SIMILARITY = 0.8
_NOT_SETTINGS = ("*~", "#*", "*.bak", "*.orig", "*.old", "*.example", "*.md", "*.schema.json")


def unread_files(folder: Path) -> Iterator[str]:
    """Warn of each file that looks like the config or a permission profile, but has a name that is never read."""
    for path in _visible_files(folder):
        if path.name.lower().startswith("config.") and path.name not in FILE_NAMES:
            yield f"{path} is not read: the config must be named config.yaml or config.json"
        elif path.stem.lower() == "permissions":
            yield f"{path} is not read: a permission profile must be named permissions/NAME.yaml"
    for path in _visible_files(folder / "permissions"):
        if not fnmatch.fnmatchcase(path.name, "*.y*ml"):
            yield f"{path} is not read: a permission profile must be named NAME.yaml"


def misspelt_roles(config: Config, config_path: Path, library: Library) -> Iterator[str]:
    """Warn of each entry in `roles` that defines a new role whose name is nearly that of an existing one."""
    undescribed = [name for name, role in config.roles.items() if not role.description]
    existing = library.file_names() if undescribed else set()
    for name in undescribed:
        near = [] if name in existing else difflib.get_close_matches(name, existing, 1, _SIMILARITY)
        if near and library.find(name) is None:
            yield (
                f"{config_path}: roles.{name} does not change the role {near[0]}; "
                "correct the name or, if you mean another role, give it a description"
            )


def unmatched_projects(config: Config, config_path: Path, home: Path | None) -> Iterator[str]:
    """Warn of each entry in `projects` whose key is not a folder, so that it applies to no worker."""
    for key in config.projects:
        if (home or not key.startswith("~")) and not os.path.isdir(expand([key], home or Path("/"))[0]):
            is_pattern = any(character in key for character in "*?[")
            reason = "a pattern is not expanded, so name a folder" if is_pattern else "there is no such folder"
            yield f"{config_path}: projects.{key} applies to nothing: {reason}"


def short_max_runtime(config: Config, config_path: Path) -> Iterator[str]:
    """Warn of a `maxRuntime` for which routing refuses every launch profile that keeps its worker running."""
    idle_minutes = config.idle_timeout_minutes + config.cleanup_grace_minutes
    if config.max_runtime and values.seconds(config.max_runtime) <= 60 * idle_minutes:
        yield (
            f"{config_path}: maxRuntime is {config.max_runtime}, so most workers cannot start; raise it above "
            f"{idle_minutes:g} minutes, or lower idleTimeoutMinutes and cleanupGraceMinutes"
        )


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, apart from hidden ones, backups and notes."""
    for path in sorted(folder.glob("[!.]*")):
        if os.path.isfile(path) and not any(fnmatch.fnmatchcase(path.name.lower(), each) for each in _NOT_SETTINGS):
            yield path
