"""What each harness last said of its models and its login. It stands while the program and its settings do."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.paths import FleetPaths, write_atomically

# A provider's list can change without any file of the user's changing.
_MAX_AGE_SECONDS = 24 * 3600


class Inventory(BaseModel):
    # Each model's efforts.
    models: dict[str, list[str]]
    # None where the harness can't say.
    has_login: bool | None
    key: str = ""


def cache_key(files: Iterable[Path], env: Mapping[str, str]) -> str:
    """`files` are the program and its settings. `env` is hashed, since it holds keys."""
    facts: list[object] = [sorted(env.items())]
    for path in files:
        found = path.stat() if os.path.exists(path) else None
        facts.append((os.path.realpath(path), found and (found.st_ino, found.st_mtime_ns, found.st_size)))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def cached(paths: FleetPaths, harness: str, key: str) -> Inventory | None:
    try:
        is_fresh = time.time() - _file(paths, harness).stat().st_mtime < _MAX_AGE_SECONDS
        inventory = Inventory.model_validate_json(_file(paths, harness).read_bytes())
    except (OSError, ValueError):
        return None
    return inventory if is_fresh and inventory.key == key else None


def remember(paths: FleetPaths, harness: str, key: str, inventory: Inventory) -> None:
    paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(_file(paths, harness), inventory.model_copy(update={"key": key}).model_dump_json())


def _file(paths: FleetPaths, harness: str) -> Path:
    return paths.state / "cache" / f"{harness}.json"
