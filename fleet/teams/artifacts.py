"""Stores the files, links and notes that a repository's workers share, and holds the limits on them."""

from __future__ import annotations

import hashlib
import re
import time
from typing import Literal

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.team import Artifact
from fleet.store.database import Store
from fleet.wire import MAX_FILE_BYTES

ArtifactKind = Literal["file", "link", "scratch"]

_MOST_BYTES = {"file": MAX_FILE_BYTES, "link": 8 * 2**10, "scratch": 256 * 2**10}
_NOUNS = {"file": "a file", "link": "a URL", "scratch": "a note"}
_REPOSITORY_BYTES = 2**29
_REPOSITORY_COUNT = 10_000
_NAME_CHARS = 200
_MOST_TAGS = 20
_TAG_CHARS = 50
_URL = re.compile(r"[A-Za-z][\w+.-]*://\S+")


class ArtifactStore:
    """Finds, checks and saves artifacts. The calling service checks the caller's authority."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._table = store.artifacts

    def newest_first(self, repository: str, kind: ArtifactKind, *, include_deleted: bool = False) -> list[Artifact]:
        """Return a repository's artifacts of one kind."""
        artifacts = self._table.of(repository, only_open=not include_deleted)
        return [artifact for artifact in reversed(artifacts) if artifact.kind == kind]

    def find(self, repository: str, kind: ArtifactKind, id_or_name: str) -> Artifact:
        """Return an artifact or its tombstone. Of several with one name, the newest that still exists is chosen."""
        found = self._table.get(id_or_name)
        if found and (found.kind, found.repository) == (kind, repository):
            return found
        known = self.newest_first(repository, kind, include_deleted=True)
        named = [artifact for artifact in known if artifact.name == id_or_name]
        if not named:
            names = {artifact.name for artifact in known if artifact.is_open}
            raise unknown(kind, id_or_name, names, f"see `agent_fleet {kind} list`")
        return next((artifact for artifact in named if artifact.is_open), named[0])

    def content(self, artifact: Artifact) -> bytes:
        """Return an artifact's content, which is empty for a tombstone."""
        return self._table.content(artifact.id)

    def check_content(self, artifact: Artifact, content: bytes) -> None:
        """Refuse content that is too large for the artifact or its repository, and a link that is no URL."""
        if len(content) > _MOST_BYTES[artifact.kind]:
            problem = f"{_NOUNS[artifact.kind]} has at most {_MOST_BYTES[artifact.kind]:,} bytes"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "share a part of it")
        count, size = self._table.totals(artifact.repository)
        stored = self._table.get(artifact.id)
        if stored:
            size -= stored.size
        else:
            count += 1
        if size + len(content) > _REPOSITORY_BYTES or count > _REPOSITORY_COUNT:
            problem = f"a repository shares at most {_REPOSITORY_COUNT:,} items, of {_REPOSITORY_BYTES:,} bytes in all"
            raise FleetError(ErrorCode.TOO_LARGE, problem, f"delete some with `agent_fleet {artifact.kind} delete ID`")
        if artifact.kind == "link" and not _URL.fullmatch(as_text(content) or ""):
            raise FleetError(ErrorCode.USAGE, "that is not a URL", "write it whole, such as https://example.com/page")

    def save(self, artifact: Artifact, *, name: str | None, tags: list[str] | None, content: bytes | None) -> Artifact:
        """Store an artifact with a new name, new tags or new content. Whatever is not given stays as it is."""
        changed = artifact.model_copy()
        changed.name = name or artifact.name
        changed.tags = tags or artifact.tags
        changed.updated_at = time.time()
        with self._store.transaction():
            if content is not None:
                changed.size = len(content)
                changed.sha256 = hashlib.sha256(content).hexdigest()
                self._table.set_content(artifact.id, content)
            return self._table.save(changed)

    def delete(self, artifact: Artifact, deleted_by: str) -> Artifact:
        """Delete an artifact's content, and return its tombstone, which names whoever deleted it first."""
        with self._store.transaction():
            self._table.set_content(artifact.id, b"")
            return self._table.update(artifact.id, deleted_by=artifact.deleted_by or deleted_by)


def check_labels(name: str | None, tags: list[str] | None) -> None:
    """Refuse a name or a tag that is too long, and too many tags."""
    tags = tags or []
    if len(name or "") > _NAME_CHARS or len(tags) > _MOST_TAGS or any(len(tag) > _TAG_CHARS for tag in tags):
        hint = f"a name has at most {_NAME_CHARS} characters, and there are at most {_MOST_TAGS} tags of {_TAG_CHARS}"
        raise FleetError(ErrorCode.TOO_LARGE, "the name or the tags are too long", hint)


def as_text(content: bytes) -> str | None:
    """Return content as text, or None if it is binary."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def has_words(artifact: Artifact, content: bytes, words: set[str]) -> bool:
    """Return whether each of these case-folded words is in an artifact's name, tags or text."""
    text = " ".join([artifact.name, *artifact.tags, as_text(content) or ""]).casefold()
    return all(word in text for word in words)
