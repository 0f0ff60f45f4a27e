"""Works out the PATH of a sandboxed worker from its caller's."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fleet.paths import expand
from fleet.sandbox.links import LinkFollower


def search_path(path: str, workspace: Path, home: Path, writable: Iterable[Path] = ()) -> str:
    """Return the caller's PATH with each folder resolved, since the sandbox may hide a link on the way to it.

    A link that leads out of the workspace or a `writable` folder is not followed, because a worker may have made it.
    Relative entries start from the workspace, and go last.
    """
    follower = LinkFollower([workspace, *writable])
    entries = expand(filter(None, path.split(":")), home)
    absolute = [str(entry) for entry in entries if entry.is_absolute()]
    folders = [entry if follower.is_writable(entry) else (follower.names(entry) or [entry])[-1] for entry in absolute]
    relative = [str(workspace / entry) for entry in entries if not entry.is_absolute() and ".." not in entry.parts]
    return ":".join(dict.fromkeys([*folders, *(entry for entry in relative if ":" not in entry)]))
