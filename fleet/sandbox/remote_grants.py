"""Checks the grants of a worker that runs on another host, whose granted paths are paths on that host.

The home cannot see those paths, so it checks only their form. The host checks the paths themselves before each run.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.config.keys import Project
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Launch
from fleet.sandbox.grants import Granted, GrantRequest, full_path, grant
from fleet.sandbox.survey import Bounds

_PATH_KINDS = ("read", "write", "sockets")
# A path that starts with one of these means the same from any folder. The host fills in the first part.
_ROOTS = ("/", "~/", "$XDG_RUNTIME_DIR/", "${XDG_RUNTIME_DIR}/")


def plan_at_home(asked: Iterable[GrantRequest], caller_env: Mapping[str, str], *, is_sandboxed: bool) -> Granted:
    """Combine the requested grants into one set, with each path as it was written. This reads no file."""
    requests = list(asked)
    granted = grant(requests, Path("/"), None, caller_env)
    required = set()
    for request in requests if is_sandboxed else []:
        for kind in _PATH_KINDS:
            for written in getattr(request.given, kind):
                if path := normalized(written):
                    getattr(granted.grants, kind).append(path)
                    required |= set() if request.prefix else {path}
                elif request.prefix:
                    problem = f"{written!r} is left out, because a relative path means nothing on another host"
                    granted.warnings.append(f"{request.prefix}{kind}: {problem}")
                else:
                    problem = f"--{kind.removesuffix('s')}: {written!r} is not a full path on the worker's host"
                    raise FleetError(ErrorCode.USAGE, problem, "start it with /, or with a quoted '~/'")
    every_path = (path for kind in _PATH_KINDS for path in getattr(granted.grants, kind))
    return granted._replace(optional_paths=tuple(path for path in every_path if path not in required))


def normalized(written: str) -> str | None:
    """Return a path on another host without `.` and `..` in it, or None if it is not a full path."""
    written = written.removeprefix("unix://")
    root = next((each for each in _ROOTS if f"{written}/".startswith(each)), None)
    if root is None or not written or "\0" in written:
        return None
    rest = os.path.normpath(written[len(root) :].lstrip("/") or ".")
    if ".." in rest.split("/"):
        return None
    return (root.rstrip("/") or "/") if rest == "." else root + rest


def check_on_host(launch: Launch, bounds: Bounds, host_env: Mapping[str, str], *, required: Iterable[str]) -> Granted:
    """Resolve a launch's granted paths on this host, and refuse any that the host's sandbox must hide.

    A missing path is an error if it is one of `required`, and otherwise is left out with a warning.
    """
    flagged, workspace = set(required), Path(launch.cwd)

    def request_for(*, is_required: bool) -> GrantRequest:
        paths = {
            kind: [path for path in getattr(launch.grants, kind) if (path in flagged) == is_required]
            for kind in _PATH_KINDS
        }
        return GrantRequest(Project().model_copy(update=paths), Path("/"), None if is_required else "granted ")

    requests = [request_for(is_required=False), request_for(is_required=True)]
    for written in (*launch.grants.read, *launch.grants.write, *launch.grants.sockets):
        _refuse_own_links(full_path(written, requests[0], bounds))
    try:
        return grant(requests, workspace, bounds, host_env)
    except FleetError as error:
        if any(path.startswith("/") and path in error.message and not os.path.lexists(path) for path in flagged):
            error.add_hint("for a path in the host's home folder, quote the tilde, as in '~/data'")
        raise


def _refuse_own_links(path: Path) -> None:
    """Refuse a path that leads through a link which a worker may have made. The system's own links are followed.

    At home a grant is resolved once, at the spawn. Here it is resolved at each run, and after the home has compared it
    with a controller's rights, so a new link could otherwise lead the grant anywhere.
    """
    for step in (path, *path.parents):
        if step.is_symlink() and os.getuid() in (step.lstat().st_uid, step.parent.stat().st_uid):
            problem = f"cannot give a worker {path}: {step} is a link"
            raise FleetError(ErrorCode.BAD_PATH, problem, f"if it may have {path.resolve()}, grant that path instead")
