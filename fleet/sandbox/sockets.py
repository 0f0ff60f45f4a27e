"""Checks whether a worker may be granted a Unix socket, and explains what the worker could do with it."""

from __future__ import annotations

import fnmatch
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.config.syntax import shipped
from fleet.errors import ErrorCode, FleetError
from fleet.sandbox.links import refuse_link_out_of_project
from fleet.sandbox.survey import Bounds
from fleet.wire import Json

_MOST_ENTRIES = 1000
_MOST_NAMED = 5


def grantable(path: Path, workspace: Path, bounds: Bounds) -> Path:
    """Resolve a socket's path, or raise an error if it is not a socket that a worker may be given."""
    target = path.resolve()
    action = f"let a worker connect to {path}"
    refuse_link_out_of_project(path, target, workspace=workspace, home=bounds.home, action=action)
    hidden = [each.resolve() for each in (*bounds.credentials, bounds.paths.state, bounds.paths.config)]
    without_sandbox = "a worker with that socket would have no sandbox, so say so: --permission-profile trusted"
    if not target.is_socket():
        objection = "it is not a socket"
        inside = shown_by(target)
        hint = f"name one socket, such as {inside[0]}" if inside else "to show a file or a folder, use --read"
    elif _matches(target, _catalog()["refused"]):
        objection = "whoever can use it can start programs outside the sandbox"
        hint = without_sandbox
    elif any(map(target.is_relative_to, hidden)):
        objection = "the permission profile hides it"
        hint = "use a server that runs without root, and keeps its socket elsewhere; or --permission-profile trusted"
    else:
        return target
    raise FleetError(ErrorCode.BAD_PATH, f"cannot {action}: {objection}", hint)


def shown_by(path: Path) -> list[Path]:
    """Return the sockets that granting a path would expose: the path itself, or the first few directly inside it."""
    if path.is_socket():
        return [path]
    try:
        with os.scandir(path) as entries:
            first = itertools.islice(entries, _MOST_ENTRIES)
            special = [Path(each) for each in first if not (each.is_file() or each.is_dir() or each.is_symlink())]
    except OSError:
        return []
    return sorted(each for each in special if each.is_socket())[:_MOST_NAMED]


def what_it_opens(socket: Path) -> str:
    """Return a warning that says what a worker can do once it is granted this socket."""
    effect = next(kind["opens"] for kind in _catalog()["kinds"] if _matches(socket, kind["paths"]))
    return f"the worker can connect to {socket}: {effect}"


def variables_that_name(socket: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the caller's variables that tell clients where this socket is, with links in their values resolved."""
    found = {}
    for name in _catalog()["variables"]:
        scheme = "unix://" if env.get(name, "").startswith("unix://") else ""
        written = env.get(name, "").removeprefix(scheme)
        if written.startswith("/") and Path(written).resolve() in (socket, socket.parent):
            found[name] = f"{scheme}{Path(written).resolve()}"
    return found


def existing_sockets(granted: Iterable[str]) -> list[Path]:
    """Return the granted sockets that still exist.

    Raise an error if a path has become a link, or another kind of file, since the spawn checked it.
    """
    paths = [path for path in map(Path, granted) if os.path.exists(path)]
    for path in paths:
        if path.resolve() != path or not path.is_socket():
            message = f"{path} is no longer the socket that was granted"
            raise FleetError(ErrorCode.BAD_PATH, message, "spawn the worker again")
    return paths


def _catalog() -> Json:
    catalog: Json = shipped("permissions", "shared/sockets")
    return catalog


def _matches(socket: Path, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(str(socket), pattern) for pattern in patterns)
