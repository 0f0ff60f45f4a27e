"""Keeps the secrets of the web server: API tokens, one-time login links, and the sessions of browsers.

Each secret has a file that is named after its hash, so the secret itself is never stored. The files are in the state
folder, which no sandbox shows.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.model.principal import TokenAccess
from fleet.paths import FleetPaths, write_atomically

Kind = Literal["token", "link", "session"]
# A link for the installed server has this as its listener, since only systemd and the server have that socket.
UNIT_LISTENER = "unit"


class SecretRecord(NamedTuple):
    """Says what the holder of a secret may do, and until when."""

    access: TokenAccess
    created_at: float
    # Only an API token has a name.
    name: str = ""
    expires_at: float | None = None
    # A link or a session is valid only on the listening socket that it was made for.
    listener: str | None = None


class WebSecrets:
    """Creates, looks up and deletes the secrets of one kind."""

    def __init__(self, paths: FleetPaths, kind: Kind) -> None:
        self._folder = paths.state / "web" / f"{kind}s"
        self._kind = kind

    def create(self, record: SecretRecord) -> str:
        """Store a record under a new secret, and return that secret. Expired secrets are deleted meanwhile."""
        for file in self._folder.glob("*.json"):
            if _read(file) is None:
                file.unlink(missing_ok=True)
        secret = f"fleet_{self._kind}_{secrets.token_urlsafe(32)}"
        for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._file(secret), json.dumps(record._asdict()))
        return secret

    def find(self, secret: str) -> SecretRecord | None:
        """Return the record of a secret, or None if the secret is unknown, revoked or expired."""
        return _read(self._file(secret))

    def take(self, secret: str) -> SecretRecord | None:
        """Delete a secret, and return its record. Of two callers at once, only one gets the record."""
        record = self.find(secret)
        try:
            self._file(secret).unlink()
        except FileNotFoundError:
            return None
        return record

    def all(self) -> list[SecretRecord]:
        """Return the record of every valid secret, the oldest first."""
        return sorted(filter(None, map(_read, self._folder.glob("*.json"))), key=lambda record: record.created_at)

    def delete_if(self, is_unwanted: Callable[[SecretRecord], bool]) -> None:
        """Delete the secrets whose records meet a condition."""
        for file in self._folder.glob("*.json"):
            if (record := _read(file)) and is_unwanted(record):
                file.unlink(missing_ok=True)

    def _file(self, secret: str) -> Path:
        return self._folder / f"{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}.json"


def listener_identity(listener: socket.socket) -> str:
    """Return a value that is the same for as long as this socket stays open, even if another process takes it over."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot_id}-{os.fstat(listener.fileno()).st_ino}"


def _read(file: Path) -> SecretRecord | None:
    """Return the record in a file, or None if the file is missing or damaged, or the record has expired."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        record = SecretRecord(**json.loads(file.read_bytes()))
        if record.expires_at is None or time.time() < record.expires_at:
            return record
    return None
