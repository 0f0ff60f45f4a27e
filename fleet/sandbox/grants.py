"""What one spawn, or the config's entry for its project, adds to a permission profile."""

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
    grants: Grants
    # Secret, and so not in the record.
    variables: dict[str, str]
    warnings: list[str]


class Asked(NamedTuple):
    given: keys.Project
    # What its relative paths start from.
    base: Path
    # Its key in the config. What the config names need not exist on every day, but what a flag names must.
    key: str | None = None


def projects_of(workspace: Path, projects: Mapping[str, keys.Project], home: Path) -> list[Asked]:
    """A repository's entry holds in its subfolders and its linked worktrees too. The outermost comes first."""
    repository = find_repository(workspace, home)
    places = [workspace, *([repository.common] if repository else [])]
    found = [Asked(given, expand([key], home)[0].resolve(), f"projects.{key}") for key, given in projects.items()]
    return sorted((each for each in found if any(p.is_relative_to(each.base) for p in places)), key=lambda a: a.base)


def project_at(workspace: Path, projects: Mapping[str, keys.Project], home: Path) -> keys.Project:
    """Each key from the innermost entry that sets it. For the keys that don't add up, as grants do."""
    entries = [each.given for each in projects_of(workspace, projects, home)] if projects else []
    return keys.Project().model_copy(update={key: getattr(e, key) for e in entries for key in e.model_fields_set})


def grant(asked: Iterable[Asked], workspace: Path, bounds: Bounds | None, caller_env: Mapping[str, str]) -> Granted:
    """Without `bounds` there is no sandbox, and every path is within reach already."""
    grants, variables, warnings = Grants(), {}, []

    def missing(each: Asked, flag: str, problem: str, hint: str) -> None:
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
                    missing(each, flag, f"{written!r} does not exist", "make it first, or check its spelling")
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
    """Where a path leads, unless reaching that would cost a promise."""
    target, repository = path.resolve(), find_repository(workspace, bounds.home)
    root = repository.root if repository else workspace
    objection, hint = bounds.objection(target), "name a narrower path, pass a value with --env, or use trusted"
    if path.is_relative_to(root) and not target.is_relative_to(root):
        objection, hint = "it is a link out of the project, which a worker may have made", f"name {target} itself"
    elif writes and (".git" in target.parts or ".agent-fleet" in target.parts):
        objection, hint = "it must stay read-only", "for git metadata, use a permission profile with `git: full`"
    elif str(target) != str(target).encode(errors="replace").decode():
        objection, hint = "its name is not UTF-8", "rename it"
    if objection:
        raise FleetError(
            ErrorCode.BAD_PATH, f"cannot let a worker {'write' if writes else 'read'} {path}: {objection}", hint
        )
    return target
