"""Reads the kernel's mount table, and finds the other paths that lead to the same files.

The daemon uses it to plan a sandbox, and the shim to prove one, so it imports only the standard library.
The table's format is in proc_pid_mountinfo(5).
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# These trees hold no files of the user's, and a sandbox has its own /dev.
KERNEL_TREES = ("/dev", "/proc", "/sys")
# Container runtimes mount these files from their own private folders.
_HOST_NAME_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
# Some systems keep their programs on the home partition, and mount them at one of these places.
_SYSTEM_TREES = ("/bin", "/etc", "/gnu", "/lib", "/lib64", "/nix", "/sbin", "/snap", "/usr")
_SYSTEM_FOLDERS = ("/", "/opt", "/var", "/var/lib")


class Mount(NamedTuple):
    """Holds one line of /proc/self/mountinfo."""

    id: str
    parent_id: str
    # The same for all mounts of one file system. Unlike st_dev, it is also the same for all btrfs subvolumes.
    device: str
    # The folder of that file system which is mounted.
    root: str
    point: str
    is_writable: bool
    kind: str
    source: str
    options: str


class Location(NamedTuple):
    """Says where a hidden path lies in its file system. This is the same in every mount namespace."""

    path: str
    device: str
    path_on_device: str
    # The path's st_dev and st_ino, if they were read.
    identity: list[int] | None
    # True for a file system that is merely mounted somewhere inside a hidden folder.
    is_submount: bool
    # True if no part of this location may be shown, wherever that part is mounted.
    is_secret: bool = False


class SecondPath(NamedTuple):
    """Describes a path that leads to a hidden location, or to something inside it."""

    path: str
    # This is the usual path of the same file or folder.
    original: str
    location: Location

    @property
    def is_whole(self) -> bool:
        """Return whether this path leads to the whole of a hidden path, and not only to something inside it."""
        return self.original == self.location.path and not self.location.is_submount

    def is_intended(self, shown_folders: Iterable[str]) -> bool:
        """Return whether this path is a deliberate mount of part of a hidden folder, which the worker should see.

        An example is a data folder of the home that is mounted in the workspace. No part of a secret qualifies.
        """
        if lies_in(self.path, KERNEL_TREES):
            return True
        if self.is_whole:
            return False
        if self.path in _HOST_NAME_FILES:
            return True
        if self.location.is_secret:
            return False
        return is_system_path(self.path) or lies_in(self.path, shown_folders)


class MountTable:
    """Describes the mounts of one namespace."""

    def __init__(self, text: bytes) -> None:
        self.mounts = [_parse(line) for line in text.split(b"\n") if line]
        ids = {mount.id for mount in self.mounts}
        # The parent of the topmost mount is not listed, and counts here as "".
        self._children: dict[tuple[str, str], Mount] = {}
        self._by_device: defaultdict[str, list[Mount]] = defaultdict(list)
        for mount in self.mounts:
            has_parent = mount.parent_id in ids and mount.parent_id != mount.id
            self._children[mount.parent_id if has_parent else "", mount.point] = mount
            self._by_device[mount.device].append(mount)

    @classmethod
    def read(cls) -> MountTable:
        """Return the mounts of this process's namespace."""
        with open("/proc/self/mountinfo", "rb") as table:
            return cls(table.read())

    def mount_of(self, path: str) -> Mount | None:
        """Return the mount that a path leads to. The table also lists mounts that later ones have covered."""
        current = self._children.get(("", "/"))
        prefix = ""
        for name in filter(None, path.split("/")):
            prefix += f"/{name}"
            while (above := self._children.get((current.id if current else "", prefix))) is not None:
                current = above
        return current

    def locate(self, path: str, *, is_submount: bool = False, is_secret: bool = False) -> Location | None:
        """Return the location of a path that has no link in it, or None if it is on no listed file system."""
        mount = self.mount_of(path)
        if mount is None or not mount.root.startswith("/"):
            return None
        # Reading the identity of a dead network mount would hang, so it is read only if there is another mount.
        is_mounted_again = len(self._by_device[mount.device]) > 1
        return Location(
            path=path,
            device=mount.device,
            path_on_device=_moved(path, mount.point, mount.root),
            identity=identity(path) if is_mounted_again else None,
            is_submount=is_submount,
            is_secret=is_secret,
        )

    def second_paths(self, location: Location) -> Iterator[SecondPath]:
        """Yield each other path by which this process can reach a location, or something inside it."""
        for mount in self._by_device.get(location.device, []):
            if lies_in(location.path_on_device, [mount.root]):
                path, original = _moved(location.path_on_device, mount.root, mount.point), location.path
            elif lies_in(mount.root, [location.path_on_device]):
                path, original = mount.point, _moved(mount.root, location.path_on_device, location.path)
            else:
                continue
            if path == original or self.mount_of(path) is not mount or (found := identity(path)) is None:
                continue
            # Some file systems report the same root for different folders, so the inodes must match too.
            if original != location.path or location.identity in (None, found):
                yield SecondPath(path, original, location)


def is_system_path(path: str) -> bool:
    """Return whether a path belongs to the system or the kernel, and not to a user."""
    return path in _SYSTEM_FOLDERS or lies_in(path, (*_SYSTEM_TREES, *KERNEL_TREES))


def lies_in(path: str, folders: Iterable[str]) -> bool:
    """Say whether a path is one of these folders, or is inside one."""
    inside = f"{path}/"
    for folder in folders:  # noqa: SIM110  # A shim makes thousands of these tests, and a loop is quicker than `any`.
        if inside.startswith(f"{folder.rstrip('/')}/"):
            return True
    return False


def identity(path: str) -> list[int] | None:
    """Return a path's device and inode, or None if this process cannot reach it."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return [found.st_dev, found.st_ino]


def _moved(path: str, old_folder: str, new_folder: str) -> str:
    rest = path[len(old_folder.rstrip("/")) :].rstrip("/")
    return f"{new_folder.rstrip('/')}{rest}" or "/"


def _parse(line: bytes) -> Mount:
    fields = list(map(_unescaped, line.split(b" "))) if b"\\" in line else os.fsdecode(line).split(" ")
    mount_id, parent_id, device, root, point, mount_options = fields[:6]
    kind, source, options = fields[fields.index("-", 6) + 1 :][:3]
    if kind in ("nfs", "nfs4") and ":/" in source:
        # NFS reports every root as "/", and names the folder in the source.
        root = os.path.normpath(source[source.index(":/") + 1 :])
    return Mount(mount_id, parent_id, device, root, point, mount_options.startswith("rw"), kind, source, options)


def _unescaped(field: bytes) -> str:
    """Decode a field, in which the kernel writes a space, tab, newline or backslash in octal."""
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
