"""Finds the second mounts of hidden paths. Hiding ~/.ssh is no use if the disk is mounted again somewhere else."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fleet.mountinfo import Location, MountTable, is_system_path, lies_in


def locate(
    table: MountTable, paths: Iterable[Path], *, as_submounts: bool = False, is_secret: bool = False
) -> list[Location]:
    """Return the locations of these hidden paths, and of the file systems that are mounted inside them."""
    names = list(dict.fromkeys(map(str, paths)))
    inside = dict.fromkeys(mount.point for mount in table.mounts if lies_in(mount.point, names))
    found = [table.locate(name, is_submount=as_submounts, is_secret=is_secret) for name in names]
    submounts = (table.locate(point, is_submount=True) for point in inside if point not in names)
    # Containers mount and unmount many file systems under /run. Only one that is mounted twice has an identity here.
    found += [location for location in submounts if location and location.identity]
    return [location for location in found if location and not _is_borrowed_from_the_system(table, location)]


def paths_to_hide(table: MountTable, locations: Iterable[Location], shown: Iterable[Path]) -> list[Path]:
    """Return the other mount points of these hidden locations, except the parts that a worker is meant to see."""
    shown_folders = list(map(str, shown))
    found = (each for location in locations for each in table.second_paths(location))
    unintended = (each.path for each in found if not each.is_intended(shown_folders))
    return list(map(Path, dict.fromkeys(unintended)))


def other_names(table: MountTable, paths: Iterable[Path], *, with_parts: bool = False) -> list[Path]:
    """Return the other paths at which these files or folders are mounted.

    With `with_parts`, also return the paths at which something inside them is mounted.
    """
    locations = filter(None, (table.locate(str(path)) for path in paths))
    found = (each for location in locations for each in table.second_paths(location))
    return [Path(each.path) for each in found if with_parts or each.is_whole]


def _is_borrowed_from_the_system(table: MountTable, location: Location) -> bool:
    """Say whether this is a system folder that is mounted again inside a hidden one, as /usr is in a chroot."""
    same = (each.path for each in table.second_paths(location) if each.original == location.path)
    return location.is_submount and any(map(is_system_path, same))
