"""Finds the entries under the config's `projects` that apply to a folder."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys
from fleet.paths import expand
from fleet.sandbox.git import find_repository


class ProjectEntry(NamedTuple):
    """Holds one entry under `projects`, with its key as it was written and the folder that the key names."""

    key: str
    folder: Path
    given: keys.Project


def entries_for(workspace: Path, projects: Mapping[str, keys.Project], home: Path) -> list[ProjectEntry]:
    """Return the config's `projects` entries that apply to a workspace, from the outermost to the innermost.

    An entry also applies in its folder's subfolders, and in its repository's linked worktrees.
    """
    if not projects:
        return []
    repository = find_repository(workspace, home)
    places = [workspace, *([repository.common] if repository else [])]
    found = [ProjectEntry(key, expand([key], home)[0].resolve(), given) for key, given in projects.items()]
    applying = [each for each in found if any(place.is_relative_to(each.folder) for place in places)]
    return sorted(applying, key=lambda each: each.folder)
