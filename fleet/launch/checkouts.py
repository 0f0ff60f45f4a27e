"""Finds the private workspace that a folder lies in, from a file beside the workspace that no worker can reach."""

from __future__ import annotations

import contextlib
from pathlib import Path

from fleet.model.launch import Checkout
from fleet.paths import FleetPaths, read_small_file, write_atomically
from fleet.sandbox.git import find_repository


def checkout_file(paths: FleetPaths, workspace_id: str) -> Path:
    """Return the file that describes a workspace. It exists only once the workspace is complete."""
    return paths.workspaces / workspace_id / "checkout.json"


def read(paths: FleetPaths, workspace_id: str) -> Checkout | None:
    """Return the description of a workspace, or None if its file is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        return Checkout.model_validate_json(checkout_file(paths, workspace_id).read_bytes())
    return None


def save_host(paths: FleetPaths, workspace_id: str, host: str | None) -> None:
    """Write down which host has a remote workspace's files, so that they survive the loss of the database."""
    if checkout_file(paths, workspace_id).exists():
        write_atomically(_host_file(paths, workspace_id), host or "", sync=False)


def saved_host(paths: FleetPaths, workspace_id: str) -> str | None:
    """Return the host that `save_host` has last written down for a workspace, if any."""
    return read_small_file(_host_file(paths, workspace_id)) or None


def checkout_at(folder: Path, paths: FleetPaths) -> Checkout | None:
    """Return the private workspace that a folder lies in, or None if it lies in none."""
    if paths.workspaces not in folder.parents:
        return None
    checkout = read(paths, folder.relative_to(paths.workspaces).parts[0])
    return checkout if checkout and folder.is_relative_to(checkout.root) else None


def in_source(folder: Path, paths: FleetPaths) -> Path:
    """Translate a folder in a private workspace to the user's checkout. Any other folder is returned unchanged."""
    checkout = checkout_at(folder, paths)
    return checkout.source / folder.relative_to(checkout.root) if checkout else folder


def repository_of(folder: Path, home: Path, paths: FleetPaths) -> str:
    """Return the git folder of the user's repository for a folder. Outside a repository, return the folder itself."""
    if checkout := checkout_at(folder, paths):
        return checkout.repository
    repository = find_repository(folder, home)
    return str(repository.common if repository else folder)


def _host_file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "host"
