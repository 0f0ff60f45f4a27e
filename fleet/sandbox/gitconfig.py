"""Copies those of the user's global git settings that decide what a commit holds. The rest may have credentials."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Launch
from fleet.paths import expand, read_small_file, user_home
from fleet.sandbox.git import Repository
from fleet.sandbox.profiles import PermissionProfile

_WANTED = r"^(user\.(name|email)|core\.(autocrlf|eol|excludesfile|attributesfile)|filter\..+\.(clean|smudge|process))$"
_LISTS = {"ignore": "core.excludesfile", "attributes": "core.attributesfile"}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class GitSetup(NamedTuple):
    """Holds what a sandbox needs for git to behave as it does for the user."""

    # The text of each file, by its path in the worker's home.
    files: dict[str, str]
    env: dict[str, str]
    # The user's paths that the sandbox must show read-only.
    shown: list[Path]


def for_sandbox(
    launch: Launch, profile: PermissionProfile, repository: Repository | None, *, path: str, env: Mapping[str, str]
) -> GitSetup:
    """Return git's set-up for one run. `repository` is the user's own, if the worker works in it."""
    commits_in_place = repository is not None and launch.checkout is None and profile.git == "full"
    files = files_for_home(repository.root, path, env) if repository and commits_in_place else {}
    return GitSetup(files, env={}, shown=[])


def files_for_home(root: Path, path: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return git's config, ignore and attributes files for a worker, by their paths in its home."""
    settings = _global_settings(root, path, env)
    files = {name: read_list(name, settings.pop(key, None), env) for name, key in _LISTS.items()}
    cleaners = [key for key, value in settings.items() if value and key.endswith((".clean", ".process"))]
    for group in (key.rpartition(".")[0] for key in cleaners):
        # Git would pass over one whose program the sandbox hides. One that is required must work both ways.
        settings |= {f"{group}.required": "true", f"{group}.smudge": settings.get(f"{group}.smudge") or "cat"}
    files["config"] = "".join(_setting(key, value) for key, value in settings.items())
    return {f".config/git/{name}": text for name, text in files.items()}


def read_list(name: str, configured: str | None, env: Mapping[str, str]) -> str:
    """Read the user's global `ignore` or `attributes` file, from where git would read it."""
    usual = f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/git/{name}"
    return read_small_file(expand([configured or usual], user_home(env))[0])


def _global_settings(root: Path, path: str, env: Mapping[str, str]) -> dict[str, str]:
    """Ask git for the wanted global settings.

    This runs in the repository, so that `includeIf` applies. `git config` runs nothing that a config names.
    """
    if (git := shutil.which("git", path=path)) is None:
        return {}
    command = [git, "config", "-z", "--show-scope", "--get-regexp", _WANTED]
    try:
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, errors="replace", timeout=10)
    except subprocess.TimeoutExpired:
        raise FleetError(ErrorCode.GIT, f"git config hangs in {root}", "look at what its config includes") from None
    if done.returncode not in (0, 1):  # 1 is for no match.
        raise FleetError(
            ErrorCode.GIT, f"git config failed in {root}: {done.stderr.strip()}", "fix what git reports, and try again"
        )
    fields = done.stdout.split("\0")
    found = (each.partition("\n") for scope, each in zip(fields[::2], fields[1::2], strict=False) if scope == "global")
    return {key: value if has_value else "true" for key, has_value, value in found}


def _setting(key: str, value: str) -> str:
    """Format one setting as a section of a git config file."""
    group, _, name = key.rpartition(".")
    section, _, part = group.partition(".")
    heading = f'{section} "{part.translate(_ESCAPES)}"' if part else section
    return f'[{heading}]\n\t{name} = "{value.translate(_ESCAPES)}"\n'
