"""Recognises a workspace's secrets in its files after its workers have ended, when the secrets themselves are gone."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from fleet.paths import FleetPaths, write_atomically
from fleet.sandbox.secrets import SHORTEST

# Enough to find the few places in a file that are worth hashing.
_PREFIX_BYTES = 3

_updating = threading.Lock()


class Fingerprints(BaseModel):
    """For each secret, its first bytes in hexadecimal, its length and its salted hash."""

    salt: str = Field(default_factory=lambda: os.urandom(16).hex())
    secrets: set[tuple[str, int, str]] = set()

    def add(self, secrets: Iterable[str]) -> None:
        for secret in map(os.fsencode, secrets):
            if len(secret) >= SHORTEST:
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
    with _updating:
        known = of_workspace(paths, workspace_id)
        count = len(known.secrets)
        known.add(secrets)
        if len(known.secrets) > count:
            write_atomically(_file(paths, workspace_id), known.model_dump_json())


def of_workspace(paths: FleetPaths, workspace_id: str) -> Fingerprints:
    file = _file(paths, workspace_id)
    return Fingerprints.model_validate_json(file.read_bytes()) if file.exists() else Fingerprints()


def _file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "fingerprints.json"
