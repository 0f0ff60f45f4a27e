"""What a spawn keeps outside the database until it ends: its secrets, and a copy of its record."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from fleet.paths import Home, delete_tree, write_atomically
from fleet.sandbox import secrets
from fleet.store.records import Worker


def save_environment(home: Home, spawn_id: str, env: Mapping[str, str], granted: Mapping[str, str]) -> None:
    write_atomically(_environment(home, spawn_id), json.dumps({"caller": dict(env), "granted": granted}))


def saved_environment(home: Home, spawn_id: str, part: Literal["caller", "granted"] = "caller") -> dict[str, str]:
    return dict(json.loads(_environment(home, spawn_id).read_text())[part])


def known_secrets(home: Home, spawn_id: str) -> set[str]:
    """Those in a spawn's variables. There are none once it has ended."""
    try:
        caller, granted = saved_environment(home, spawn_id), saved_environment(home, spawn_id, "granted")
    except (OSError, ValueError):
        return set()
    return secrets.in_variables(caller) | secrets.in_variables(granted, of_any_name=granted)


def revoke(home: Home, spawn_id: str) -> None:
    """Say that a worker is to stay stopped, in a way that needs neither the database nor room on the disk."""
    _environment(home, spawn_id).unlink(missing_ok=True)


def is_revoked(home: Home, spawn_id: str) -> bool:
    return not _environment(home, spawn_id).exists()


def save_record(home: Home, worker: Worker) -> None:
    with contextlib.suppress(OSError):  # It is only a spare.
        write_atomically(home.spawn_folder(worker.spawn_id) / "record.json", worker.model_dump_json())


def saved_record(folder: Path) -> Worker | None:
    with contextlib.suppress(OSError, ValueError):
        return Worker.model_validate_json((folder / "record.json").read_bytes())
    return None


def saved_records(home: Home) -> Iterator[Worker]:
    return filter(None, map(saved_record, home.spawn_folder("").glob("*")))


def delete_run_folder(folder: Path) -> None:
    if (login := folder / "login").is_symlink():
        delete_tree(login.readlink())
    delete_tree(folder)


def _environment(home: Home, spawn_id: str) -> Path:
    return home.spawn_folder(spawn_id) / "environment.json"
