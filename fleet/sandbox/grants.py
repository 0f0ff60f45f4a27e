"""Checks the paths, sockets, variables and hosts that a spawn's flags or its project's settings grant to a worker."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys
from fleet.config.values import host_and_port
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Grants
from fleet.paths import expand
from fleet.sandbox import sockets
from fleet.sandbox.git import find_repository, is_inside
from fleet.sandbox.links import link_error, refuse_link_out_of_project
from fleet.sandbox.survey import Bounds

# The sandbox sets these itself.
_RESERVED = re.compile(r"HOME|PWD|NOTIFY_SOCKET|AGENT_FLEET_\w+")


class Granted(NamedTuple):
    """Describes the grants that passed the checks, with a warning for each that was skipped."""

    grants: Grants
    # The values may be secret, so they stay out of the worker's record.
    variables: dict[str, str]
    warnings: list[str]
    # For a worker on another host: the paths that only a setting asks for, which that host may therefore lack.
    optional_paths: tuple[str, ...] = ()


class GrantRequest(NamedTuple):
    """Describes the grants that an entry in the config, a project's file, or a spawn's flags ask for."""

    given: keys.ProjectFile
    # The request's relative paths start from this folder.
    base: Path
    # Messages put this text before a key's name. It is None for flags, where a missing path is an error.
    prefix: str | None = None


def grant(
    asked: Iterable[GrantRequest],
    workspace: Path,
    bounds: Bounds | None,
    caller_env: Mapping[str, str],
    *,
    writable: Iterable[Path] = (),
) -> Granted:
    """Check the requested grants, and combine them into one set.

    `bounds` is None for a worker without a sandbox, which needs no path granted. `writable` holds the folders that a
    live worker can already write to, and so may have put links in.
    """
    granted = Granted(Grants(), variables={}, warnings=[])
    requests = list(asked)
    for request in requests:
        if bounds:
            _add_paths(granted, request, workspace, bounds)
            _add_sockets(granted, request, workspace, bounds)
        _add_variables(granted, request, caller_env)
        _add_hosts(granted, request)
        granted.grants.mcp += [name for name in dict.fromkeys(request.given.mcp) if name not in granted.grants.mcp]
    if bounds:
        folders = [*writable, *map(Path, granted.grants.write)]
        for request in requests:
            _refuse_links_that_workers_may_have_made(request, folders, bounds)
    for socket in map(Path, granted.grants.sockets):
        for name, value in sockets.variables_that_name(socket, caller_env).items():
            granted.variables.setdefault(name, value)
    granted.grants.variables = list(granted.variables)
    return granted


def _add_paths(granted: Granted, request: GrantRequest, workspace: Path, bounds: Bounds) -> None:
    given, grants = request.given, granted.grants
    for key, paths, kept in (("read", given.read, grants.read), ("write", given.write, grants.write)):
        for written in paths:
            path = full_path(written, request, bounds)
            if not written or not os.path.exists(path):
                problem = f"{written!r} does not exist"
                _report_missing(granted, request, key, problem=problem, hint="create it first, or check its spelling")
                continue
            target = grantable_target(path, workspace, bounds, writes=key == "write")
            kept.append(str(target))
            granted.warnings.extend(_hidden_link_warnings(path, target, workspace, bounds))
            # A socket that can be seen can be used.
            granted.warnings.extend(map(sockets.what_it_opens, sockets.shown_by(target)))


def _add_sockets(granted: Granted, request: GrantRequest, workspace: Path, bounds: Bounds) -> None:
    for written in request.given.sockets:
        path = full_path(written.removeprefix("unix://"), request, bounds)
        if not written or not os.path.exists(path):
            hint = "start its server, or check its spelling"
            _report_missing(granted, request, "sockets", problem=f"{written!r} does not exist", hint=hint)
            continue
        socket = sockets.grantable(path, workspace, bounds)
        if str(socket) not in granted.grants.sockets:
            granted.grants.sockets.append(str(socket))
            granted.warnings.extend(
                [sockets.what_it_opens(socket), *_hidden_link_warnings(path, socket, workspace, bounds)]
            )


def _hidden_link_warnings(path: Path, target: Path, workspace: Path, bounds: Bounds) -> list[str]:
    """Return a warning if a path was granted by way of a link that the sandbox hides."""
    if target == path or not path.is_relative_to(bounds.home) or path.is_relative_to(workspace):
        return []
    return [f"{path} leads through a link, so the worker finds it only as {target}"]


def _refuse_links_that_workers_may_have_made(request: GrantRequest, writable: list[Path], bounds: Bounds) -> None:
    """Raise an error if a requested path is a link out of a folder in which a worker may have made that link.

    Those are the `writable` folders, and the project whose settings make the request. Even a worker in a private
    workspace can put a link in the project, by way of a commit.
    """
    project = find_repository(request.base, bounds.home) if request.prefix else None
    given = request.given
    for written in (*given.read, *given.write, *(socket.removeprefix("unix://") for socket in given.sockets)):
        path = full_path(written, request, bounds)
        target = Path(os.path.realpath(path))
        for folder in (*writable, *([project.root] if project else [])):
            if os.path.exists(path) and not target.is_relative_to(folder) and is_inside(path, folder):
                raise link_error(f"give a worker {path}", leaves=str(folder), target=target)


def _add_variables(granted: Granted, request: GrantRequest, caller_env: Mapping[str, str]) -> None:
    for assignment in request.given.env:
        name, equals, value = assignment.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or _RESERVED.fullmatch(name) or "\0" in value:
            hint = "write NAME or NAME=VALUE; HOME, PWD and AGENT_FLEET_* are the sandbox's own"
            raise FleetError(ErrorCode.USAGE, f"cannot give a worker the variable {name[:40]!r}", hint)
        if equals or name in caller_env:
            granted.variables[name] = value if equals else caller_env[name]
        else:
            hint = f"export it, or write {name}=VALUE"
            _report_missing(granted, request, "env", problem=f"{name} is not set", hint=hint)


def _add_hosts(granted: Granted, request: GrantRequest) -> None:
    for host in request.given.allow_hosts:
        try:
            host_and_port(host)
        except ValueError as error:
            raise FleetError(ErrorCode.USAGE, f"cannot allow the host {host!r}", str(error)) from None
        granted.grants.hosts.append(host)


def full_path(written: str, request: GrantRequest, bounds: Bounds) -> Path:
    """Return the absolute path that a grant names, without following any link."""
    # A shared project file needs this variable, since the folder's path contains each user's own id.
    written = re.sub(r"^\$(XDG_RUNTIME_DIR|\{XDG_RUNTIME_DIR\})(?=/)", f"/run/user/{os.getuid()}", written)
    return Path(os.path.abspath(request.base / expand([written], bounds.home)[0]))


def _report_missing(granted: Granted, request: GrantRequest, key: str, *, problem: str, hint: str) -> None:
    """Report a requested path or variable that does not exist: as an error for a flag, or a warning for a setting."""
    if request.prefix is None:
        raise FleetError(ErrorCode.USAGE, f"--{key.removesuffix('s')}: {problem}", hint)
    granted.warnings.append(f"{request.prefix}{key}: {problem}")


def grantable_target(path: Path, workspace: Path, bounds: Bounds, *, writes: bool) -> Path:
    """Resolve a path that a worker is to get, or raise an error if granting it would undo the sandbox."""
    target = path.resolve()
    action = f"let a worker {'write' if writes else 'read'} {path}"
    refuse_link_out_of_project(path, target, workspace=workspace, home=bounds.home, action=action)
    objection = bounds.objection(target)
    hint = "name a narrower path, pass a value with --env, or go without a sandbox: --permission-profile trusted"
    if objection and not target.is_dir():
        hint = "grant a copy that lies elsewhere, or go without a sandbox: --permission-profile trusted"
    if writes and (".git" in target.parts or ".agent-fleet" in target.parts):
        objection = "it must stay read-only"
        hint = "for git metadata, use a permission profile with `git: full`"
    elif str(target) != str(target).encode(errors="replace").decode():
        objection = "its name is not UTF-8"
        hint = "rename it"
    if objection:
        raise FleetError(ErrorCode.BAD_PATH, f"cannot {action}: {objection}", hint)
    return target
