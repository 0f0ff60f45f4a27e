"""Reads a project's settings file from a commit, where the user's checkout lacks it or is on another branch."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.paths import read_small_file
from fleet.sandbox.git import Repository

_SECONDS = 10
_PLAIN_FILE_MODES = ("100644", "100755")


def is_on_branch(repository: Repository, branch: str) -> bool:
    """Say whether a checkout has this branch checked out, without running git."""
    return read_small_file(_git_folder(repository) / "HEAD").strip() == f"ref: refs/heads/{branch}"


def may_lack_files(repository: Repository) -> bool:
    """Say whether a repository is sparse or bare, so that a file of its last commit need not be on disk."""
    folder = _git_folder(repository)
    is_bare = re.search(r"^\s*bare\s*=\s*true", read_small_file(folder / "config"), re.MULTILINE)
    return bool(is_bare) or os.path.exists(folder / "info/sparse-checkout")


def read_file(root: Path, revision: str, names: Sequence[str], *, home: Path, limit: int) -> tuple[str, bytes] | None:
    """Return the name and the content of the first of these files that a revision has, or None if it has none."""
    listing = _git(root, home, "ls-tree", "-zl", "--full-tree", revision, "--", *names)
    if not listing:
        return None
    description, _, name = listing.decode().split("\0")[0].partition("\t")
    mode, _, blob, size = description.split()
    content = None
    if mode in _PLAIN_FILE_MODES and size.isdigit() and int(size) <= limit:
        content = _git(root, home, "cat-file", "blob", blob)
    if content is None:
        problem = f"cannot read {name} of {revision} in {root}: it is a link, is too large, or has not been fetched"
        hint = "check out that branch, in a sparse checkout with `git sparse-checkout add .agent-fleet`"
        raise FleetError(ErrorCode.CONFIG, problem, hint)
    return name, content


def _git_folder(repository: Repository) -> Path:
    """Return the folder that has a checkout's own HEAD."""
    marker = repository.root / ".git"
    if not os.path.isfile(marker):
        return repository.common
    return repository.root / read_small_file(marker).removeprefix("gitdir:").strip()


def _git(root: Path, home: Path, *words: str) -> bytes | None:
    """Return the output of a command that only reads objects, or None if it fails."""
    # A worker may have written the repository's config. Only a fetch could make it run a program, so none is allowed.
    env = {"HOME": str(home), "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    command = [shutil.which("git") or "git", "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout
