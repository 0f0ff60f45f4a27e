"""Warns of the parts of a permission profile that seem to restrict a worker, but do not."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from fleet.paths import expand
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import PermissionProfile

_PATTERN_SIGNS = "?[{$"
_GIT_SECONDS = 5


def in_profile(profile: PermissionProfile, network: str, home: Path) -> Iterator[str]:
    """Warn of the profile's settings that have no effect on a worker with this network."""
    if profile.allow_hosts and network == "open":
        yield (
            f"the allowHosts of the permission profile {profile.name} limit nothing, since the network is open; "
            "`network: allowlist` closes it"
        )
    for written, path in zip(profile.inaccessible_paths, expand(profile.inaccessible_paths, home), strict=True):
        is_inexact = written != written.strip() or any(sign in written for sign in (*_PATTERN_SIGNS, ","))
        if is_inexact and not os.path.lexists(path):
            yield (
                f"{written!r} in the inaccessiblePaths of {profile.name} hides nothing: "
                "each item must be one exact path, without patterns or variables"
            )


def in_repository(profile: PermissionProfile, folder: Path, home: Path, copied: list[str]) -> Iterator[str]:
    """Warn of each hidden path in the folder's repository whose content a worker can read anyway.

    `copied` has the globs for the files that are copied into the worker's private workspace, if it has one.
    """
    repository = find_repository(folder, home)
    if repository is None:
        return
    root = repository.root
    for path in expand(profile.inaccessible_paths, home):
        path = Path(os.path.realpath(path))
        if root not in path.parents:
            continue
        if _is_tracked(path, root):
            yield f"{path} is in inaccessiblePaths, but git tracks it, so the worker can read what is committed of it"
        elif any(_overlap(path, copy) for pattern in copied for copy in root.glob(pattern)):
            yield f"{path} is in inaccessiblePaths, but the project's `copy` puts it in the worker's workspace"


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _is_tracked(path: Path, root: Path) -> bool:
    """Say whether git's index has this file, or any file in this folder."""
    # A worker may have written the repository's config, so each way for that to start a program is turned off.
    safely = ["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "--literal-pathspecs"]
    env = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    command = [shutil.which("git") or "git", *safely, "ls-files", "--", str(path.relative_to(root))]
    try:
        return bool(subprocess.run(command, cwd=root, env=env, capture_output=True, timeout=_GIT_SECONDS).stdout)
    except (OSError, subprocess.TimeoutExpired):
        return False  # A worker's git would fail here too.
