"""What a spawn keeps outside the database until it ends: its secrets, and a copy of its record."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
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
    """Return the secrets in a spawn's variables, and all that its runs were given. An ended spawn has none."""
    try:
        caller, granted = saved_environment(home, spawn_id), saved_environment(home, spawn_id, "granted")
    except (OSError, ValueError):
        return set()  # The file is deleted when the spawn ends.
    in_variables = secrets.in_variables(caller) | secrets.in_variables(granted, of_any_name=granted)
    return in_variables | _remembered_secrets(home, spawn_id)


def remember_secrets(home: Home, spawn_id: str, found: Iterable[str]) -> None:
    """Add to a spawn's known secrets. They are kept in a file, so that the next daemon redacts them too."""
    remembered = _remembered_secrets(home, spawn_id)
    if (new := set(found) - remembered) and not is_revoked(home, spawn_id):
        write_atomically(_secrets_file(home, spawn_id), json.dumps(sorted(remembered | new)))


def _remembered_secrets(home: Home, spawn_id: str) -> set[str]:
    try:
        return set(json.loads(_secrets_file(home, spawn_id).read_bytes()))
    except FileNotFoundError:
        return set()


def revoke(home: Home, spawn_id: str) -> None:
    """Say that a worker is to stay stopped, in a way that needs neither the database nor room on the disk."""
    _environment(home, spawn_id).unlink(missing_ok=True)
    _secrets_file(home, spawn_id).unlink(missing_ok=True)


def is_revoked(home: Home, spawn_id: str) -> bool:
    return not _environment(home, spawn_id).exists()


def save_record(home: Home, worker: Worker) -> None:
    with contextlib.suppress(OSError):  # It is only a spare.
        write_atomically(home.spawn_folder(worker.spawn_id) / "record.json", worker.model_dump_json(), sync=False)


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


def _secrets_file(home: Home, spawn_id: str) -> Path:
    return home.spawn_folder(spawn_id) / "secrets.json"
