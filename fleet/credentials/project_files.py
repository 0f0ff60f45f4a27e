"""Finds the files of a project in which package managers keep credentials."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from fleet.credentials.detection import without_credentials
from fleet.paths import read_small_file

_PROJECT_SETTINGS_FILES = {".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmrc", ".netrc", ".pypirc"}
# These bound the time that a spawn spends looking for those files.
_MAX_DEPTH = 3
_MAX_FOLDERS = 1000


def cleaned_in_workspace(workspace: Path, repository: Path) -> dict[Path, str]:
    """Return each of the project's settings files that holds a credential, with its text without that."""
    above = [
        folder / name
        for folder in workspace.parents
        if folder.is_relative_to(repository)
        for name in _PROJECT_SETTINGS_FILES
    ]
    cleaned = {}
    for path in (Path(os.path.realpath(path)) for path in (*above, *_settings_files(workspace))):
        if path.is_relative_to(repository) and (text := read_small_file(path)) != without_credentials(text):
            cleaned[path] = "" if path.name == ".netrc" else without_credentials(text)
    return cleaned


def _settings_files(workspace: Path) -> Iterator[Path]:
    folders = [(str(workspace), 0)]
    for folder, depth in folders:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            is_source = not entry.name.startswith(".") and entry.name != "node_modules"
            if entry.name in _PROJECT_SETTINGS_FILES:
                yield Path(entry.path)
            elif (
                is_source and depth < _MAX_DEPTH and len(folders) < _MAX_FOLDERS and entry.is_dir(follow_symlinks=False)
            ):
                folders.append((entry.path, depth + 1))
