"""Telling which private workspace a folder lies in. Its facts are in a file beside it, which no worker can reach."""

from __future__ import annotations

import contextlib
from pathlib import Path

from fleet.model.launch import Checkout
from fleet.paths import FleetPaths
from fleet.sandbox.git import find_repository


def facts_file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "checkout.json"


def read(paths: FleetPaths, workspace_id: str) -> Checkout | None:
    with contextlib.suppress(OSError, ValueError):
        return Checkout.model_validate_json(facts_file(paths, workspace_id).read_bytes())
    return None


def checkout_at(folder: Path, paths: FleetPaths) -> Checkout | None:
    checkout = (
        read(paths, folder.relative_to(paths.workspaces).parts[0]) if paths.workspaces in folder.parents else None
    )
    return checkout if checkout and folder.is_relative_to(checkout.root) else None


def in_source(folder: Path, paths: FleetPaths) -> Path:
    """The user's own folder that this one is a copy of, or else itself. Roles and settings come from there."""
    checkout = checkout_at(folder, paths)
    return checkout.source / folder.relative_to(checkout.root) if checkout else folder


def repository_of(folder: Path, home: Path, paths: FleetPaths) -> str:
    if checkout := checkout_at(folder, paths):
        return checkout.repository
    repository = find_repository(folder, home)
    return str(repository.common if repository else folder)
