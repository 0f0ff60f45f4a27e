"""Tells through inotify whether anything in a folder has changed, at a cost that does not grow with its files.

Every doubt counts as a change: a folder that cannot be watched, a lost event, or a new daemon.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

# These constants are from inotify(7).
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
_CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x100, 0x200, 0x400, 0x800
_QUEUE_OVERFLOW, _WATCH_REMOVED = 0x4000, 0x8000
_ONLY_FOLDER, _DONT_FOLLOW, _ONE_SHOT = 0x1000000, 0x2000000, 0x80000000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
_EVENT = struct.Struct("iIII")
_MOST_WATCHES = 50_000

Value = TypeVar("Value")


@dataclass
class _Tree(Generic[Value]):
    """Holds the watches on one folder and its subfolders, and the value that is valid while nothing there changes."""

    watches: set[int] = field(default_factory=set)
    has_changed: bool = False
    value: Value | None = None


class ChangeDetector(Generic[Value]):
    """Caches one value for each watched folder, until anything in that folder changes. Any thread may call it.

    Call `watch`, then work the value out from the folder's files, and then call `remember`.
    """

    def __init__(self, most_watches: int | None = None) -> None:
        self._most_watches = most_watches
        self._lock = threading.Lock()
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        # The folder that was used longest ago comes first.
        self._trees: dict[str, _Tree[Value]] = {}
        self._root_by_watch: dict[int, str] = {}
        self._git_folder_watches: set[int] = set()
        self._too_large: set[str] = set()

    def watch(self, root: str) -> None:
        """Forget a folder's value, and notice every change in the folder from now on. This lists each subfolder."""
        if root in self._too_large:
            return
        with self._lock:
            if self._descriptor < 0:
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            self._read_events()
            earlier = self._trees.pop(root, _Tree())
            tree = self._trees[root] = _Tree()
        try:
            for folder in _folders(root):
                with self._lock:
                    self._add_watch(root, tree, folder)
        except OSError:
            with self._lock:
                self._drop(root)
        with self._lock:
            self._remove_watches(earlier.watches - tree.watches)

    def remember(self, root: str, value: Value) -> None:
        """Store a value that was worked out from a folder's files after the last call of `watch`."""
        with self._lock:
            if tree := self._trees.get(root):
                tree.value = value

    def recall(self, root: str) -> Value | None:
        """Return a folder's value, or None if anything in the folder may have changed since `watch` was called."""
        with self._lock:
            self._read_events()
            tree = self._trees.get(root)
            if tree is None or tree.has_changed:
                return None
            self._trees[root] = self._trees.pop(root)
            return tree.value

    def _add_watch(self, root: str, tree: _Tree[Value], folder: str) -> None:
        """Watch one subfolder, or raise an OSError. Other trees are dropped, oldest first, if room is needed."""
        if self._most_watches is None:
            self._most_watches = _share_of_watches()
        if len(tree.watches) >= self._most_watches:
            self._too_large.add(root)
        if root in self._too_large or self._trees.get(root) is not tree:
            raise OSError("there is no room for its watches")
        is_git_folder = folder.endswith("/.git")
        # One event from a folder is enough, and more would let a busy build fill the queue that all trees share.
        flags = _CHANGES | _ONLY_FOLDER | _DONT_FOLLOW | (0 if is_git_folder else _ONE_SHOT)
        watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), ctypes.c_uint32(flags))
        if watch < 0:
            raise OSError(f"cannot watch {folder}")
        if self._root_by_watch.setdefault(watch, root) != root:
            # A link has replaced a folder during the walk, and has led into another tree.
            self._drop(self._root_by_watch[watch])
            raise OSError(f"{folder} belongs to another tree")
        tree.watches.add(watch)
        if is_git_folder:
            self._git_folder_watches.add(watch)
        else:
            self._git_folder_watches.discard(watch)
        while len(self._root_by_watch) > self._most_watches and len(self._trees) > 1:
            self._drop(next(other for other in self._trees if other != root))

    def _drop(self, root: str) -> None:
        if tree := self._trees.pop(root, None):
            self._remove_watches(tree.watches)

    def _remove_watches(self, watches: set[int]) -> None:
        for watch in watches:
            self._libc.inotify_rm_watch(self._descriptor, watch)
            self._root_by_watch.pop(watch, None)
        self._git_folder_watches -= watches

    def _read_events(self) -> None:
        """Mark each tree that the queued events name as changed."""
        for watch, kind, name in _queued_events(self._descriptor):
            if kind & _QUEUE_OVERFLOW:
                for each in self._trees.values():
                    each.has_changed = True
            root = self._root_by_watch.get(watch, "")
            tree = self._trees.get(root)
            # Even `git status` takes a lock. If git does write the file, renaming the lock to it is another event.
            is_lock = watch in self._git_folder_watches and name == b"index.lock"
            if tree is None or is_lock:
                continue
            tree.has_changed = True
            if kind & _WATCH_REMOVED:
                del self._root_by_watch[watch]
                self._git_folder_watches.discard(watch)
                tree.watches.discard(watch)
                if not tree.watches:
                    del self._trees[root]


def _folders(root: str) -> Iterator[str]:
    """Yield a folder and all of its subfolders. Each is listed after it was yielded, so a new one is not missed."""
    pending = [root]
    while pending:
        folder = pending.pop()
        yield folder
        with os.scandir(folder) as entries:
            pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]


def _queued_events(descriptor: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield the watch, the kind and the file name of each event that is waiting."""
    while descriptor >= 0:
        try:
            data = os.read(descriptor, 2**16)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch, kind, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            yield watch, kind, data[offset - length : offset].rstrip(b"\0")


def _share_of_watches() -> int:
    """Return how many folders may be watched in all. The user's editors and build tools share the kernel's limit."""
    return min(_MOST_WATCHES, int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4)
