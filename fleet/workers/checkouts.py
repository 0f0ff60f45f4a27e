"""Telling which private workspace a folder lies in. Its facts are in a file beside it, which no worker can reach."""

from __future__ import annotations

import contextlib
from pathlib import Path

from fleet.paths import Home
from fleet.sandbox.git import find_repository
from fleet.store.records import Checkout


def facts_file(fleet: Home, workspace_id: str) -> Path:
    return fleet.workspaces / workspace_id / "checkout.json"


def read(fleet: Home, workspace_id: str) -> Checkout | None:
    with contextlib.suppress(OSError, ValueError):
        return Checkout.model_validate_json(facts_file(fleet, workspace_id).read_bytes())
    return None


def checkout_at(folder: Path, fleet: Home) -> Checkout | None:
    checkout = (
        read(fleet, folder.relative_to(fleet.workspaces).parts[0]) if fleet.workspaces in folder.parents else None
    )
    return checkout if checkout and folder.is_relative_to(checkout.root) else None


def in_source(folder: Path, fleet: Home) -> Path:
    """The user's own folder that this one is a copy of, or else itself. Roles and settings come from there."""
    checkout = checkout_at(folder, fleet)
    return checkout.source / folder.relative_to(checkout.root) if checkout else folder


def repository_of(folder: Path, home: Path, fleet: Home) -> str:
    if checkout := checkout_at(folder, fleet):
        return checkout.repository
    repository = find_repository(folder, home)
    return str(repository.common if repository else folder)
