"""Caches what each harness last said about its models and its login, until its program or its settings change."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.paths import FleetPaths, write_atomically

# A provider's list of models can change without any file of the user's changing.
_MAX_AGE_SECONDS = 24 * 3600


class Inventory(BaseModel):
    """Holds a harness's own account of its models and its login."""

    # The efforts that each model takes.
    models: dict[str, list[str]]
    # This is None if the harness cannot say.
    has_login: bool | None
    # The `cache_key` under which it was saved.
    key: str = ""


def cache_key(files: Iterable[Path], env: Mapping[str, str]) -> str:
    """Return a hash that changes with a harness's files or variables. It does not reveal the keys in `env`."""
    facts: list[object] = [sorted(env.items())]
    for path in files:
        version = None
        if os.path.exists(path):
            stat = path.stat()
            version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        facts.append((os.path.realpath(path), version))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def cached(paths: FleetPaths, harness: str, key: str) -> Inventory | None:
    """Return a harness's saved inventory, or None if it is missing, too old, or was saved under another key."""
    file = _cache_file(paths, harness)
    try:
        is_fresh = time.time() - file.stat().st_mtime < _MAX_AGE_SECONDS
        inventory = Inventory.model_validate_json(file.read_bytes())
    except (OSError, ValueError):
        return None
    return inventory if is_fresh and inventory.key == key else None


def remember(paths: FleetPaths, harness: str, key: str, inventory: Inventory) -> None:
    """Save a harness's inventory under a key from `cache_key`."""
    paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(_cache_file(paths, harness), inventory.model_copy(update={"key": key}).model_dump_json())


def _cache_file(paths: FleetPaths, harness: str) -> Path:
    return paths.state / "cache" / f"{harness}.json"
