"""Runs checks, hooks and the snapshot program in a worker's workspace.

The worker may have written git's config and hooks there, so every command runs in a utility sandbox.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from fleet.config.keys import Project
from fleet.config.values import host_and_port
from fleet.credentials import environment
from fleet.entry_points import Script
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts, role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Check, Workspace
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions
from fleet.sandbox.network import is_loopback
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import NO_HARNESS
from fleet.workers import utility_sandbox
from fleet.workers.core import Core
from fleet.workspaces.remote import availability

_SNAPSHOT_SECONDS = 300
_LANDING_PHASES = ("before_complete", "before_reintegration", "on_merge_commit")


@contextlib.asynccontextmanager
async def sandbox(
    core: Core, folder: str, like: Worker | Workspace | None, env: Mapping[str, str]
) -> AsyncIterator[utility_sandbox.UtilitySandbox]:
    """Start a utility sandbox in a folder, with the rights of the worker or workspace `like`.

    A worker also passes on its role's variables and hooks. If `like` is None or a trusted worker, the sandbox has the
    default permission profile. In a remote workspace, the sandbox runs on the workspace's host.
    """
    checkout = checkouts.checkout_at(Path(folder), core.paths)
    host = (await availability.make_available(core, checkout.id, env)).host if checkout and checkout.is_remote else None
    role, grants = Role(), Project()
    profile, network = DEFAULT_PERMISSION_PROFILE, None
    if isinstance(like, Workspace):
        profile, network = like.permission_profile, like.network
    elif like:
        profile = like.launch.permission_profile if like.launch.hardened else DEFAULT_PERMISSION_PROFILE
        network = like.launch.network
        saved_role = role_setup.load_saved_role(core.paths, like)
        hooks = {phase: saved_role.hooks.get(phase, []) for phase in _LANDING_PHASES}
        role = Role(env=saved_role.env, shell_rc=saved_role.shell_rc, hooks=hooks)
        grants = grants_of(core, like)
        if not _has_paths_on(like, host):
            grants = for_another_machine(grants)
    options = SpawnOptions(
        harness=NO_HARNESS.name,
        permission_profile=profile,
        network=network,
        cwd=folder,
        kept_role=role,
        grants=grants,
        is_utility=True,
    )
    async with utility_sandbox.utility_sandbox(core, options, env) as utility:
        yield utility


def _has_paths_on(worker: Worker, host: str | None) -> bool:
    """Say whether the paths that a worker was granted are meant for a host, or with None, for the home."""
    placement = worker.launch.placement
    if placement is None or host is None:
        return placement is None and host is None
    return placement.host in (None, host)


def for_another_machine(grants: Project) -> Project:
    """Return grants without the paths, sockets and loopback ports, which mean other things on another machine."""
    hosts = [host for host in grants.allow_hosts if not is_loopback(host_and_port(host)[0])]
    return grants.model_copy(update={"read": [], "write": [], "sockets": [], "allow_hosts": hosts})


def grants_of(core: Core, worker: Worker) -> Project:
    """Return the paths, sockets, variables and hosts that a worker was granted, as far as they still exist."""
    launch, variables = worker.launch, {}
    with contextlib.suppress(OSError):  # The variables are deleted when the worker ends.
        variables = environment.saved_environment(core.paths, worker.spawn_id, "granted")

    def existing(paths: list[str]) -> list[str]:
        # A remote worker's paths are on its host, which passes over those that it lacks.
        return [path for path in paths if launch.placement or os.path.exists(path)]

    return Project.model_construct(
        read=existing(launch.grants.read),
        write=[path for path in existing(launch.grants.write) if path != launch.cwd],
        sockets=existing(launch.grants.sockets),
        env=[f"{name}={value}" for name, value in variables.items()],
        allow_hosts=launch.grants.hosts if launch.network == "allowlist" else [],
    )


async def check(
    utility: utility_sandbox.UtilitySandbox, command: str, seconds: float, *, folder: str | None = None
) -> Check:
    """Run a shell command as a check, by default in the sandbox's folder. One that takes too long gets status 124."""
    change_folder = f"cd {shlex.quote(utility.path_inside(folder))} && " if folder else ""
    try:
        exit_code, output = await utility.run(change_folder + role_setup.in_bash(command), seconds)
    except FleetError as error:
        if error.code != ErrorCode.TIMEOUT:
            raise
        exit_code, output = 124, f"it did not end in {seconds:g} s"
    return Check(command=command, exit_code=exit_code, output=output)


async def run_hooks(utility: utility_sandbox.UtilitySandbox, role: Role, phase: str) -> str | None:
    """Run a role's hooks of one phase, and return what went wrong, if anything did."""
    hooks = role.hooks.get(phase)
    if not hooks:
        return None
    command = shlex.join([*await utility.hook_command(), phase])
    exit_code, output = await utility.run(command, sum(hook.timeout for hook in hooks) + 10)
    return (output.strip() or f"a {phase} hook failed") if exit_code else None


async def run_program(
    core: Core, utility: utility_sandbox.UtilitySandbox, request: object, *job: str, owner: str
) -> None:
    """Run the snapshot program in a sandbox, and raise an error with its output if it fails."""
    command = shlex.join([*await utility.script_command(Script.SNAPSHOT), json.dumps(request), *job])
    exit_code, output = await utility.run(command, _SNAPSHOT_SECONDS)
    if exit_code:
        raise FleetError(ErrorCode.GIT, output.strip()[-500:], f"look at it with `agent_fleet shell {owner}`")
