"""What a spawn keeps outside the database until it ends: its secrets, and a copy of its record."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from fleet.paths import FleetPaths, write_atomically
from fleet.sandbox import secrets


def save_environment(paths: FleetPaths, spawn_id: str, env: Mapping[str, str], granted: Mapping[str, str]) -> None:
    write_atomically(_environment(paths, spawn_id), json.dumps({"caller": dict(env), "granted": granted}))


def saved_environment(
    paths: FleetPaths, spawn_id: str, part: Literal["caller", "granted"] = "caller"
) -> dict[str, str]:
    return dict(json.loads(_environment(paths, spawn_id).read_text())[part])


def known_secrets(paths: FleetPaths, spawn_id: str) -> set[str]:
    """Return the secrets in a spawn's variables, and all that its runs were given. An ended spawn has none."""
    try:
        caller, granted = saved_environment(paths, spawn_id), saved_environment(paths, spawn_id, "granted")
    except (OSError, ValueError):
        return set()  # The file is deleted when the spawn ends.
    in_variables = secrets.in_variables(caller) | secrets.in_variables(granted, of_any_name=granted)
    return in_variables | _remembered_secrets(paths, spawn_id)


def remember_secrets(paths: FleetPaths, spawn_id: str, found: Iterable[str]) -> None:
    """Add to a spawn's known secrets. They are kept in a file, so that the next daemon redacts them too."""
    remembered = _remembered_secrets(paths, spawn_id)
    if (new := set(found) - remembered) and not is_revoked(paths, spawn_id):
        write_atomically(_secrets_file(paths, spawn_id), json.dumps(sorted(remembered | new)))


def _remembered_secrets(paths: FleetPaths, spawn_id: str) -> set[str]:
    try:
        return set(json.loads(_secrets_file(paths, spawn_id).read_bytes()))
    except FileNotFoundError:
        return set()


def revoke(paths: FleetPaths, spawn_id: str) -> None:
    """Say that a worker is to stay stopped, in a way that needs neither the database nor room on the disk."""
    _environment(paths, spawn_id).unlink(missing_ok=True)
    _secrets_file(paths, spawn_id).unlink(missing_ok=True)


def is_revoked(paths: FleetPaths, spawn_id: str) -> bool:
    return not _environment(paths, spawn_id).exists()


def _environment(paths: FleetPaths, spawn_id: str) -> Path:
    return paths.spawn_folder(spawn_id) / "environment.json"


def _secrets_file(paths: FleetPaths, spawn_id: str) -> Path:
    return paths.spawn_folder(spawn_id) / "secrets.json"
