"""Notices settings files that an editor is in the middle of saving.

A file that is missing, empty or cut off at the end of a line is still valid, but lacks settings that the user meant to
keep, such as hidden paths and a project's checks. Such a change therefore counts only after it has lasted a while.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# How long a file must stay shortened before that counts. A new request waits no longer than this.
SAVE_SECONDS = 5
# The same for a file that is empty or missing, unless a new request shows sooner that the user means it.
GONE_SECONDS = 60
_FOLDERS = {"harnesses": "*.y*ml", "permissions": "*.y*ml", "pipelines": "*.y*ml", "profiles": "**/*.*"}
_SUFFIXES = (".yaml", ".yml", ".json", ".md", ".toml")


class Shrunk(NamedTuple):
    """A file that has lost its end, or all that it held."""

    path: Path
    is_gone: bool
    # On the monotonic clock.
    since: float

    @property
    def description(self) -> str:
        return (
            f"{self.path} {'is empty or missing' if self.is_gone else 'has lost its end'}, as while it is being saved"
        )


def version_of(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes with the file's content and permissions, or None if there is no such file."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def files_beside_config(folder: Path) -> list[Path]:
    """Return the user's harness files, permission profiles, pipelines and roles."""
    found = (path for name, pattern in _FOLDERS.items() for path in (folder / name).glob(pattern))
    return [path for path in found if path.suffix in _SUFFIXES and not path.name.startswith(".")]


def is_role_or_pipeline(path: Path, config_folder: Path) -> bool:
    return any(path.is_relative_to(config_folder / name) for name in ("profiles", "pipelines"))


class ConfigWatch:
    def __init__(self, contents: dict[Path, bytes]) -> None:
        # What each file last held, leaving out the changes that do not count yet.
        self.contents = contents
        self.shrunk: dict[Path, Shrunk] = {}
        self._versions: dict[Path, object] = {}

    def look(self, paths: Iterable[Path]) -> None:
        """Read those of these files that have changed since the last look."""
        for path in paths:
            version = version_of(path)
            if path not in self._versions or self._versions[path] != version:
                self._versions[path] = version
                # Whoever uses a file that cannot be read gets that error.
                with contextlib.suppress(OSError):
                    self._note(path, path.read_bytes() if os.path.isfile(path) else b"")

    def settle(self, gone_seconds: float) -> list[Shrunk]:
        """Let the changes count that have lasted long enough, and return them."""
        now = time.monotonic()
        settled = [s for s in self.shrunk.values() if now - s.since >= (gone_seconds if s.is_gone else SAVE_SECONDS)]
        for each in settled:
            self.forget(each.path)
        self.look(each.path for each in settled)
        return settled

    def forget(self, path: Path) -> None:
        for known in (self.contents, self.shrunk, self._versions):
            known.pop(path, None)

    def _note(self, path: Path, content: bytes) -> None:
        before, is_gone = self.contents.get(path, b""), not content.strip()
        if before.strip() and (is_gone or (before.startswith(content) and before[len(content) :].strip())):
            self.shrunk[path] = Shrunk(path, is_gone, time.monotonic() - _seconds_since_change(path))
        else:
            self.shrunk.pop(path, None)
            self.contents[path] = content


def _seconds_since_change(path: Path) -> float:
    """Of a missing file, the nearest folder above it tells when it went, at the latest."""
    for each in (path, *path.parents):
        with contextlib.suppress(OSError):
            return max(0, time.time() - os.stat(each).st_ctime)
    return 0
