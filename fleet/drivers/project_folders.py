"""Translates paths between a worker's workspace and the user's checkout, and reads files in both safely.

Workers can write in both folders, so nothing that is found there may widen a sandbox.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.drivers.linked_paths import is_within
from fleet.drivers.private_names import looks_secret
from fleet.paths import decode_file

_MAX_FILE_BYTES = 2**22


class ProjectFolders(NamedTuple):
    """Holds the root folders of the worker's checkout and the user's. They differ only for a private workspace."""

    root: Path
    users_root: Path

    @property
    def is_private(self) -> bool:
        """Return whether the worker has a clone of its own, which lacks the user's ignored and uncommitted files."""
        return self.root != self.users_root

    def for_user(self, path: Path) -> Path:
        """Translate a path in the worker's checkout to the user's checkout. Any other path is returned unchanged."""
        return self.users_root / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def for_worker(self, path: Path) -> Path:
        """Translate a path in the user's checkout to the worker's checkout. Any other path is returned unchanged."""
        is_users = path.is_relative_to(self.users_root) and not path.is_relative_to(self.root)
        return self.root / path.relative_to(self.users_root) if is_users else path

    def text_for_worker(self, text: str, home: Path) -> str:
        """Return a rule or a command with each spelling of the user's checkout replaced by the worker's."""
        if not self.is_private:
            return text
        spellings = [str(self.users_root)]
        if home in self.users_root.parents:
            spellings += [f"{start}/{self.users_root.relative_to(home)}" for start in ("~", "$HOME", "${HOME}")]
        pattern = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, spellings))})(?![\w.-])"
        return re.sub(pattern, lambda _: str(self.root), text)

    def folders_down_to(self, folder: Path) -> list[Path]:
        """Return each folder from the root of the worker's checkout down to `folder`, including both."""
        return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(self.root)]


def read_regular_file(
    path: Path, *, within: list[Path], never: Sequence[Path] = (), allows_secrets: bool = True
) -> str | None:
    """Return a regular file's text, or None if its real path is outside all of `within` or inside any of `never`."""
    try:
        # Opening a FIFO would hang.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            opened = Path(os.readlink(f"/proc/self/fd/{file.fileno()}"))
            if not os.path.isfile(file.fileno()) or not is_within(opened, within) or is_within(opened, never):
                return None
            if not allows_secrets and looks_secret(opened):
                return None
            raw = file.read(_MAX_FILE_BYTES)
    except OSError:
        return None
    try:
        return decode_file(raw)
    except UnicodeDecodeError:
        return raw.decode(errors="replace")
