"""Copies a harness's session files, or the files attached to messages, from one worker's folder to its fork's.

The first worker can write to its folder, also during the copy. Each name is therefore opened relative to its parent,
no link is followed, and only plain files are read.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet.paths import delete_tree

_MOST_BYTES = 512 * 2**20
_MOST_ENTRIES = 5000
_MOST_DEPTH = 12
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC


def copy_sessions(source: Path, target: Path, folders: Sequence[str]) -> bool:
    """Copy a harness's session folders into a new state folder, and return whether a session was copied."""
    return _copy_folders(source, target, folders) > 0


def copy_attachments(source: Path, target: Path) -> list[str]:
    """Copy the attachments in one artifact folder into a new artifact folder, and return the paths of the copies."""
    _copy_folders(source, target, ["attachments"])
    return sorted(str(path) for path in target.glob("attachments/*/*") if path.is_file())


def _copy_folders(source: Path, target: Path, folders: Sequence[str]) -> int:
    """Replace `target` with copies of the named folders of `source`. Return the bytes copied, or 0 after a failure."""
    delete_tree(target)
    target.mkdir(mode=0o700, parents=True)
    copier = _Copier()
    try:
        with _opened(str(source), None) as top:
            for name in set(folders) & set(os.listdir(top)):
                copier.copy(top, name, target, depth=0)
    except OSError:
        delete_tree(target)
        return 0
    return copier.bytes


class _Copier:
    """Copies files and folders, up to a limit on their number and their total size."""

    def __init__(self) -> None:
        self.bytes = 0
        self._entries = 0

    def copy(self, parent: int, name: str, into: Path, *, depth: int) -> None:
        """Copy one entry of an open folder. Anything but a plain file or a folder is left out."""
        self._entries += 1
        if self._entries > _MOST_ENTRIES or depth > _MOST_DEPTH:
            raise OSError(errno.EFBIG, "there are too many files")
        mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            return
        with _opened(name, parent) as opened:
            status = os.fstat(opened)
            if stat.S_ISDIR(status.st_mode):
                (into / name).mkdir(mode=0o700)
                for inner in os.listdir(opened):
                    self.copy(opened, inner, into / name, depth=depth + 1)
            elif stat.S_ISREG(status.st_mode):
                self._copy_file(opened, status.st_size, into / name)

    def _copy_file(self, opened: int, size: int, target: Path) -> None:
        self.bytes += size
        if self.bytes > _MOST_BYTES:
            raise OSError(errno.EFBIG, "the files are too large")
        with target.open("xb") as file:
            while size > 0 and (block := os.read(opened, min(size, 2**20))):
                size -= file.write(block)


@contextlib.contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, _NO_LINK, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
