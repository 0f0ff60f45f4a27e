"""Recognises a workspace's secrets in its files after its workers have ended, when the secrets themselves are gone."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from fleet.credentials.detection import MIN_SECRET_LENGTH
from fleet.paths import FleetPaths, write_atomically

# This is enough to find the few places in a file that are worth hashing.
_PREFIX_BYTES = 3

_update_lock = threading.Lock()


class Fingerprints(BaseModel):
    """Holds what identifies each secret without revealing it: its first bytes, its length and a salted hash."""

    salt: str = Field(default_factory=lambda: os.urandom(16).hex())
    secrets: set[tuple[str, int, str]] = set()

    def add(self, secrets: Iterable[str]) -> None:
        """Add a fingerprint for each secret that is long enough to be told from ordinary text."""
        for secret in map(os.fsencode, secrets):
            if len(secret) >= MIN_SECRET_LENGTH:
                self.secrets.add((secret[:_PREFIX_BYTES].hex(), len(secret), self._hash(secret)))

    def find(self, content: bytes) -> Iterator[str]:
        """Yield each of the secrets that the content holds."""
        for prefix, length, digest in self.secrets:
            start = -1
            while (start := content.find(bytes.fromhex(prefix), start + 1)) >= 0:
                if self._hash(content[start : start + length]) == digest:
                    yield os.fsdecode(content[start : start + length])
                    break

    def _hash(self, secret: bytes) -> str:
        return hashlib.sha256(self.salt.encode() + secret).hexdigest()


def remember(paths: FleetPaths, workspace_id: str, secrets: Iterable[str]) -> None:
    """Add the secrets of a run to those of the workspace that it works in."""
    with _update_lock:
        known = of_workspace(paths, workspace_id)
        count = len(known.secrets)
        known.add(secrets)
        if len(known.secrets) > count:
            write_atomically(_fingerprints_file(paths, workspace_id), known.model_dump_json())


def of_workspace(paths: FleetPaths, workspace_id: str) -> Fingerprints:
    """Return the fingerprints of all the secrets that a workspace's workers have held."""
    file = _fingerprints_file(paths, workspace_id)
    return Fingerprints.model_validate_json(file.read_bytes()) if file.exists() else Fingerprints()


def _fingerprints_file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "fingerprints.json"
