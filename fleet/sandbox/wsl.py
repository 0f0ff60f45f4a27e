"""Finds the folders that the Windows Subsystem for Linux adds to a distribution, so that a sandbox can hide them.

The socket that starts Windows programs is in /run/WSL, and all of /run is hidden anyway.
"""

from __future__ import annotations

import configparser
import os
import re
import string
from pathlib import Path
from typing import NamedTuple

from fleet.mountinfo import Mount, MountTable
from fleet.paths import read_small_file

_DEFAULT_ROOT = Path("/mnt")
# The first is shared by all distributions. The second has the desktop's sockets, and the whole system again.
_SHARED_FOLDERS = ("wsl", "wslg")


class WslFolders(NamedTuple):
    """Describes the folders through which WSL shows Windows and the other distributions."""

    shared: list[Path]
    drives: list[Path]
    # Each drive's `Users` folder, and the homes in it.
    windows_homes: list[Path]


def find_folders(table: MountTable) -> WslFolders:
    """Return WSL's folders on this host. On any other host, each list is empty."""
    roots = dict.fromkeys([_DEFAULT_ROOT, _automount_root()])
    shared = [root / name for root in roots for name in _SHARED_FOLDERS if os.path.isdir(root / name)]
    is_wsl = bool(shared) or os.path.isdir("/run/WSL") or "microsoft" in os.uname().release.lower()
    points = [mount.point for mount in table.mounts if _is_drive(mount, is_wsl=is_wsl)]
    if is_wsl:
        points += [str(root / letter) for root in roots for letter in string.ascii_lowercase]
    drives = [Path(point).resolve() for point in dict.fromkeys(points) if os.path.isdir(point)]
    homes = [home for drive in drives for home in _homes_on(drive)]
    return WslFolders([folder.resolve() for folder in shared], drives, homes)


def _is_drive(mount: Mount, *, is_wsl: bool) -> bool:
    if mount.kind == "drvfs" or "aname=drvfs" in mount.options:
        return True
    return is_wsl and (mount.kind == "virtiofs" or re.match(r"[A-Za-z]:(\\|$)|drvfs", mount.source) is not None)


def _homes_on(drive: Path) -> list[Path]:
    users = drive / "Users"
    try:
        with os.scandir(users) as entries:
            return [users, *(Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False))]
    except OSError:
        return []  # Most drives have no such folder.


def _automount_root() -> Path:
    """Return the folder in which WSL mounts the drives."""
    settings = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=["#"])
    try:
        settings.read_string(read_small_file(Path("/etc/wsl.conf")))
    except configparser.Error:
        return _DEFAULT_ROOT  # The drives are still found by their mounts, and so is a second mount of the system.
    return Path("/", settings.get("automount", "root", fallback=str(_DEFAULT_ROOT)).strip("\"'"))
