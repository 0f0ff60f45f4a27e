"""Checks the paths, variables and hosts that a spawn's flags, or its project's entry, add to a permission profile."""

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
from fleet.sandbox.git import find_repository
from fleet.sandbox.survey import Bounds

# The sandbox sets these itself.
_RESERVED = re.compile(r"HOME|PWD|NOTIFY_SOCKET|AGENT_FLEET_\w+")


class Granted(NamedTuple):
    """Describes the grants that passed the checks, with a warning for each that was skipped."""

    grants: Grants
    # The values may be secret, so they stay out of the worker's record.
    variables: dict[str, str]
    warnings: list[str]


class GrantRequest(NamedTuple):
    """Describes the grants that one project's entry in the config, or one spawn's flags, ask for."""

    given: keys.Project
    # The folder that its relative paths start from.
    base: Path
    # Its key in the config, or None for flags. A missing path is a warning in the config, and an error in a flag.
    key: str | None = None


def projects_of(workspace: Path, projects: Mapping[str, keys.Project], home: Path) -> list[GrantRequest]:
    """Return the config's entries that apply to a workspace, from the outermost to the innermost.

    An entry holds in its folder's subfolders, and in its repository's linked worktrees.
    """
    repository = find_repository(workspace, home)
    places = [workspace, *([repository.common] if repository else [])]
    found = [
        GrantRequest(given, expand([key], home)[0].resolve(), f"projects.{key}") for key, given in projects.items()
    ]
    applying = [each for each in found if any(place.is_relative_to(each.base) for place in places)]
    return sorted(applying, key=lambda each: each.base)


def project_at(workspace: Path, projects: Mapping[str, keys.Project], home: Path) -> keys.Project:
    """Return a workspace's project settings, with each key from the innermost entry that sets it.

    Grants add up across the entries instead, so read those through `projects_of`.
    """
    entries = [each.given for each in projects_of(workspace, projects, home)] if projects else []
    innermost = {key: getattr(entry, key) for entry in entries for key in entry.model_fields_set}
    return keys.Project().model_copy(update=innermost)


def grant(
    asked: Iterable[GrantRequest], workspace: Path, bounds: Bounds | None, caller_env: Mapping[str, str]
) -> Granted:
    """Check and add up the requested grants. Without `bounds` there is no sandbox, so no path needs granting."""
    grants = Grants()
    variables = {}
    warnings = []

    def missing(each: GrantRequest, flag: str, problem: str, hint: str) -> None:
        if each.key is None:
            raise FleetError(ErrorCode.USAGE, f"--{flag}: {problem}", hint)
        warnings.append(f"{each.key}.{flag}: {problem}")

    for each in asked:
        for flag, paths, kept in (("read", each.given.read, grants.read), ("write", each.given.write, grants.write)):
            for written in paths if bounds else []:
                assert bounds
                path = Path(os.path.abspath(each.base / expand([written], bounds.home)[0]))
                if written and os.path.exists(path):
                    kept.append(str(reachable(path, workspace, bounds, writes=flag == "write")))
                else:
                    missing(each, flag, f"{written!r} does not exist", "create it first, or check its spelling")
        for assignment in each.given.env:
            name, equals, value = assignment.partition("=")
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or _RESERVED.fullmatch(name) or "\0" in value:
                hint = "write NAME or NAME=VALUE; HOME, PWD and AGENT_FLEET_* are the sandbox's own"
                raise FleetError(ErrorCode.USAGE, f"cannot give a worker the variable {name[:40]!r}", hint)
            if equals or name in caller_env:
                variables[name] = value if equals else caller_env[name]
            else:
                missing(each, "env", f"{name} is not set", f"export it, or write {name}=VALUE")
        for host in each.given.allow_hosts:
            try:
                host_and_port(host)
            except ValueError as error:
                raise FleetError(ErrorCode.USAGE, f"cannot allow the host {host!r}", str(error)) from None
            grants.hosts.append(host)
    grants.variables = list(variables)
    return Granted(grants, variables, warnings)


def reachable(path: Path, workspace: Path, bounds: Bounds, *, writes: bool) -> Path:
    """Resolve a path that a worker is to get, or raise an error if granting it would undo the sandbox."""
    target = path.resolve()
    repository = find_repository(workspace, bounds.home)
    root = repository.root if repository else workspace
    objection = bounds.objection(target)
    hint = "name a narrower path, pass a value with --env, or go without a sandbox: --permission-profile trusted"
    if path.is_relative_to(root) and not target.is_relative_to(root):
        objection = "it is a link out of the project, which a worker may have made"
        hint = f"name {target} itself"
    elif writes and (".git" in target.parts or ".agent-fleet" in target.parts):
        objection = "it must stay read-only"
        hint = "for git metadata, use a permission profile with `git: full`"
    elif str(target) != str(target).encode(errors="replace").decode():
        objection = "its name is not UTF-8"
        hint = "rename it"
    if objection:
        verb = "write" if writes else "read"
        raise FleetError(ErrorCode.BAD_PATH, f"cannot let a worker {verb} {path}: {objection}", hint)
    return target
