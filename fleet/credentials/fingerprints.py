"""Recognises a workspace's secrets in its files after its workers have ended, when the secrets themselves are gone."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from fleet.credentials.detection import MIN_SECRET_LENGTH
from fleet.paths import FleetPaths, write_atomically

# This is enough to find the few places in a file that are worth hashing.
_PREFIX_BYTES = 3
# These bound the work that another host's fingerprints can cause at home.
_MOST_FROM_A_HOST = 2000
_Prefix = Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * _PREFIX_BYTES}}}$")]
_Length = Annotated[int, Field(ge=_PREFIX_BYTES)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

_update_lock = threading.Lock()


class Fingerprints(BaseModel):
    """Holds what identifies each secret without revealing it: its first bytes, its length and a salted hash."""

    salt: str = Field(default_factory=lambda: os.urandom(16).hex())
    secrets: set[tuple[_Prefix, _Length, _Digest]] = set()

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
    """Store fingerprints of a run's secrets with those of the workspace that the run works in."""
    with _update_lock:
        known = of_workspace(paths, workspace_id)
        count = len(known.secrets)
        known.add(secrets)
        if len(known.secrets) > count:
            write_atomically(_fingerprints_file(paths, workspace_id), known.model_dump_json())


def lasting_salt(paths: FleetPaths, workspace_id: str) -> str:
    """Return the salt of a workspace's fingerprints, which each host must use too, and store it if it is new."""
    with _update_lock:
        known = of_workspace(paths, workspace_id)
        if not _fingerprints_file(paths, workspace_id).exists():
            write_atomically(_fingerprints_file(paths, workspace_id), known.model_dump_json())
    return known.salt


def adopt(paths: FleetPaths, workspace_id: str, found: Fingerprints) -> None:
    """Add another machine's fingerprints to those of a workspace. Raise a ValueError if they cannot be combined."""
    file = _fingerprints_file(paths, workspace_id)
    with _update_lock:
        known = of_workspace(paths, workspace_id) if file.exists() else Fingerprints(salt=found.salt)
        if file.exists() and found.secrets <= known.secrets:
            return
        known.secrets |= found.secrets
        if known.salt != found.salt or len(known.secrets) > _MOST_FROM_A_HOST:
            raise ValueError("its host's list of the secrets that must not land is damaged or too long")
        write_atomically(file, known.model_dump_json())


def of_workspace(paths: FleetPaths, workspace_id: str) -> Fingerprints:
    """Return the fingerprints of all the secrets that a workspace's workers have held."""
    file = _fingerprints_file(paths, workspace_id)
    return Fingerprints.model_validate_json(file.read_bytes()) if file.exists() else Fingerprints()


def _fingerprints_file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "fingerprints.json"
