"""Saves a spawn's environment, which holds secrets and so stays out of the database, until the spawn ends."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from fleet.credentials.drafts import Draft, synced_draft
from fleet.paths import FleetPaths


def draft_environment(
    paths: FleetPaths, env: Mapping[str, str], granted: Mapping[str, str]
) -> AbstractAsyncContextManager[Draft]:
    """Return a draft of the caller's variables for a spawn, and of those that the caller granted with `--env`."""
    return synced_draft(paths, json.dumps({"caller": dict(env), "granted": granted}))


def save_environment(paths: FleetPaths, spawn_id: str, draft: Draft) -> None:
    """Make a draft the saved environment of a spawn."""
    draft.move_to(_environment_file(paths, spawn_id))


def saved_environment(
    paths: FleetPaths, spawn_id: str, part: Literal["caller", "granted"] = "caller"
) -> dict[str, str]:
    """Return one part of a spawn's saved environment. Raise `FileNotFoundError` if the spawn has ended."""
    return dict(json.loads(_environment_file(paths, spawn_id).read_text())[part])


def revoke(paths: FleetPaths, spawn_id: str) -> None:
    """Delete a spawn's environment and secrets.

    This also records that its worker must stay stopped, in a way that needs neither the database nor disk space.
    """
    _environment_file(paths, spawn_id).unlink(missing_ok=True)
    secrets_file(paths, spawn_id).unlink(missing_ok=True)


def is_revoked(paths: FleetPaths, spawn_id: str) -> bool:
    """Return whether a spawn's environment has been deleted, so that it cannot start another run."""
    return not _environment_file(paths, spawn_id).exists()


def secrets_file(paths: FleetPaths, spawn_id: str) -> Path:
    """Return the file that lists the secrets which a spawn was given apart from its saved environment."""
    return paths.spawn_folder(spawn_id) / "secrets.json"


def _environment_file(paths: FleetPaths, spawn_id: str) -> Path:
    return paths.spawn_folder(spawn_id) / "environment.json"
