"""Tells the files that the project's `setup` wrote from those that a worker wrote.

Each run of `setup` leaves a folder in `.git` with two git indexes, of the files before it and after it.
"""

from __future__ import annotations

import glob
import os
from typing import NamedTuple

from fleet.shim.snapshot.repository import Version, WorkspaceRepository


class Change(NamedTuple):
    """Holds a file's versions before and after `setup`. None means that the file did not exist."""

    before: Version | None
    after: Version | None


class SetupOutput:
    """Knows what `setup` changed in a workspace. It is empty for a submodule, and for a project without `setup`."""

    def __init__(self, git: WorkspaceRepository) -> None:
        self.changes: dict[str, Change] = {}
        self._periods: list[tuple[int, int]] = []
        for after in sorted(glob.glob(f"{glob.escape(git.metadata)}/agent-fleet-setup-*/after"), key=_modified_ns):
            before = f"{os.path.dirname(after)}/before"
            if os.path.exists(before):
                self._periods.append((_modified_ns(before), _modified_ns(after)))
                self._add_run(git.versions_in_index(before), git.versions_in_index(after))

    @property
    def has_run(self) -> bool:
        """Say whether any run of `setup` was recorded."""
        return bool(self._periods)

    def wrote_version(self, path: str, version: Version | None) -> bool:
        """Say whether `setup` gave a file this content, or with None, deleted it."""
        return path in self.changes and self.changes[path].after == version

    def wrote_last(self, path: str) -> bool:
        """Say whether a file was last touched while `setup` ran. This also covers the files that git ignores."""
        try:
            changed_ns = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        return any(start <= changed_ns <= end for start, end in self._periods)

    def _add_run(self, before: dict[str, Version], after: dict[str, Version]) -> None:
        for path in before.keys() | after.keys():
            old, new = before.get(path), after.get(path)
            if old != new:
                # A second attempt at `setup` may change the output of a failed attempt again.
                original = self.changes[path].before if self.wrote_version(path, old) else old
                self.changes[path] = Change(original, new)


def _modified_ns(path: str) -> int:
    return os.stat(path).st_mtime_ns
