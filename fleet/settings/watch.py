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
# An empty or missing file counts after this long, or after `SAVE_SECONDS` if a new request is waiting.
GONE_SECONDS = 60
_FOLDERS = {"harnesses": "*.y*ml", "permissions": "*.y*ml", "pipelines": "*.y*ml", "profiles": "**/*.*"}
_SUFFIXES = (".yaml", ".yml", ".json", ".md", ".toml")


class Shrunk(NamedTuple):
    """Describes a settings file that has been cut short, emptied or deleted, perhaps because it is being saved."""

    path: Path
    is_gone: bool
    # When the file changed, on the monotonic clock.
    since: float

    @property
    def description(self) -> str:
        """Say what has happened to the file, for a message."""
        state = "is empty or missing" if self.is_gone else "has lost its end"
        return f"{self.path} {state}, as while it is being saved"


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
    """Return whether a settings file defines a role or a pipeline. Workers that are running do not need those."""
    return any(path.is_relative_to(config_folder / name) for name in ("profiles", "pipelines"))


class ConfigWatch:
    """Remembers what each settings file held, and which of them have shrunk since."""

    def __init__(self, contents: dict[Path, bytes]) -> None:
        # What each file last held, leaving out the changes that do not count yet.
        self.contents = contents
        self.shrunk: dict[Path, Shrunk] = {}
        self._versions: dict[Path, object] = {}

    def scan(self, paths: Iterable[Path]) -> None:
        """Read those of these files that have changed since the last scan."""
        for path in paths:
            version = version_of(path)
            if path not in self._versions or self._versions[path] != version:
                self._versions[path] = version
                # Whoever uses a file that cannot be read gets that error.
                with contextlib.suppress(OSError):
                    self._note(path, path.read_bytes() if os.path.isfile(path) else b"")

    def settle(self, gone_seconds: float) -> list[Shrunk]:
        """Accept the files that have stayed shrunk for long enough as really changed, and return them."""
        now = time.monotonic()
        settled = [
            file
            for file in self.shrunk.values()
            if now - file.since >= (gone_seconds if file.is_gone else SAVE_SECONDS)
        ]
        for each in settled:
            self.forget(each.path)
        self.scan(each.path for each in settled)
        return settled

    def forget(self, path: Path) -> None:
        """Drop all that is known of a file, so that its next content counts at once."""
        for known in (self.contents, self.shrunk, self._versions):
            known.pop(path, None)

    def _note(self, path: Path, content: bytes) -> None:
        """Accept a file's new content, unless the file has shrunk."""
        before = self.contents.get(path, b"")
        is_gone = not content.strip()
        is_cut_short = before.startswith(content) and bool(before[len(content) :].strip())
        if before.strip() and (is_gone or is_cut_short):
            self.shrunk[path] = Shrunk(path, is_gone, time.monotonic() - _seconds_since_change(path))
        else:
            self.shrunk.pop(path, None)
            self.contents[path] = content


def _seconds_since_change(path: Path) -> float:
    """Return how long ago a file changed. For a missing file, the nearest folder above it gives a lower bound."""
    for each in (path, *path.parents):
        with contextlib.suppress(OSError):
            return max(0, time.time() - os.stat(each).st_ctime)
    return 0
