"""Finds and reads `.agent-fleet/config.yaml`. Anyone who can change the repository may have written that file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from fleet.config import file as config_file
from fleet.config import keys
from fleet.errors import ErrorCode, FleetError
from fleet.projects import in_git
from fleet.sandbox.git import find_repository
from fleet.wire import Json

FOLDER = ".agent-fleet"
_MAX_BYTES = 64 * 1024
# If one of these keys is left empty it looks as if it applied, but does nothing, so the user gets a warning.
_KEYS_THAT_NEED_A_VALUE = ("worktree", "integration.checks", "integration.defaultIntent")


class Location(NamedTuple):
    """Says where a project keeps its settings."""

    # The top of the checkout or, outside a repository, the folder itself.
    root: Path
    # This path identifies the project. It is the same for all the worktrees of one repository.
    identity: Path

    @classmethod
    def of(cls, folder: Path, home: Path) -> Location:
        """Return where the project that contains this folder keeps its settings."""
        repository = find_repository(folder, home)
        return cls(repository.root, repository.common) if repository else cls(folder, folder)


class CommittedSettings(NamedTuple):
    """Holds a project's file, after its keys and values have been checked."""

    path: Path
    location: Location
    # Only the keys that the file sets, under their names in the file, with each value in its standard form.
    given: Json
    warnings: list[str]


def find(folder: Path, home: Path) -> Path | None:
    """Return the settings file of the project that a folder is in. In a sparse checkout, it may not be on disk."""
    location = Location.of(folder, home)
    if path := _file_in(location.root):
        return path
    in_commit = _from_commit(folder, home, branch=None, is_on_disk=False)
    return location.root / in_commit[0] if in_commit else None


def read(folder: Path, home: Path, *, branch: str | None = None) -> CommittedSettings | None:
    """Read and check the settings file of the project that a folder is in. Return None if there is no such file.

    `branch` is where the work will land. If that branch is not checked out and has a settings file, its file is used.
    """
    location = Location.of(folder, home)
    path = _file_in(location.root)
    if in_commit := _from_commit(folder, home, branch=branch, is_on_disk=path is not None):
        path = location.root / in_commit[0]
        document = config_file.parse(path, in_commit[1])
    elif path:
        _check_is_readable(path)
        document = config_file.read(path)
    else:
        return None
    _check_no_personal_keys(document, path)
    plain, warnings = config_file.check(document, config_file.ConfigFile(path), keys.ProjectFile)
    for key in config_file.keys_without_value(document, _KEYS_THAT_NEED_A_VALUE):
        warnings.append(f"{path}: {key} has no value, so it has no effect; give it one, or delete the line")
    given = keys.ProjectFile.model_validate(plain).model_dump(by_alias=True, exclude_unset=True)
    return CommittedSettings(path, location, given, warnings)


def unread_files(folder: Path, home: Path) -> list[str]:
    """Warn of each file that looks like the project's settings, but has a name or a place that is never read."""
    root = Location.of(folder, home).root
    expected = root / FOLDER / config_file.FILE_NAMES[0]
    below_root = [each for each in (folder, *folder.parents) if root in each.parents]
    candidates = [
        *(each / FOLDER / name for each in below_root for name in config_file.FILE_NAMES),
        *(root / FOLDER / name for name in ("config", "config.toml", "settings.yaml")),
        *(root / name for name in (".agent-fleet.yaml", ".agent-fleet.yml", ".agent_fleet/config.yaml")),
    ]
    return [f"{path} is not read: the settings must be in {expected}" for path in candidates if os.path.isfile(path)]


def _file_in(root: Path) -> Path | None:
    found = [root / FOLDER / name for name in config_file.FILE_NAMES if os.path.lexists(root / FOLDER / name)]
    if len(found) > 1:
        raise FleetError(ErrorCode.CONFIG, f"there are two config files: {found[0]} and {found[1]}", "keep one of them")
    return found[0] if found else None


def _from_commit(folder: Path, home: Path, *, branch: str | None, is_on_disk: bool) -> tuple[str, bytes] | None:
    """Return the name and content of the settings file in a commit, or None if the file on disk applies.

    A commit is used when `branch` is not checked out, or when a sparse or bare repository has no file on disk.
    """
    repository = find_repository(folder, home)
    if repository is None:
        return None
    if branch and not in_git.is_on_branch(repository, branch):
        revision = f"refs/heads/{branch}"
    elif not is_on_disk and in_git.may_lack_files(repository):
        revision = "HEAD"
    else:
        return None
    names = [f"{FOLDER}/{name}" for name in config_file.FILE_NAMES]
    return in_git.read_file(repository.root, revision, names, home=home, limit=_MAX_BYTES)


def _check_is_readable(path: Path) -> None:
    """Refuse a settings file that is too large, is not a regular file, or is a link to where workers can write."""
    if not Path(os.path.realpath(path)).is_relative_to(path.parent):
        problem = f"a link leads out of {FOLDER}/, which is the only folder that workers cannot change"
    elif not os.path.isfile(path):
        problem = "it is not a plain file"
    elif path.stat().st_size > _MAX_BYTES:
        problem = f"it is larger than {_MAX_BYTES // 1024} KiB"
    else:
        return
    raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: {problem}", "put a plain file there, or delete it")


def _check_no_personal_keys(document: Json, path: Path) -> None:
    """Refuse a key that exists, but that only the user's own config may set."""
    allowed = {field.alias for field in keys.ProjectFile.model_fields.values()}
    personal = {field.alias for form in (keys.Config, keys.Project) for field in form.model_fields.values()} - allowed
    for key in document:
        if key in personal:
            hint = f"move it to your own config; this file takes only {', '.join(sorted(map(str, allowed)))}"
            raise config_file.mistake(path, key, "a project's file cannot set this", hint)
