"""Runs the tests that work must pass before it lands.

A role's completion rules and hooks run in the worker's own workspace. The project's checks run in a new one.
"""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.model.launch import Placement
from fleet.model.worker import Worker
from fleet.model.workspace import Check, Workspace
from fleet.roles.landing import Completion, rules
from fleet.wire import Json
from fleet.workers import utility_files
from fleet.workers.core import Core
from fleet.workers.host_waiting import jobs_wait_for_hosts
from fleet.workspaces import create, delete, project_settings, sandboxed
from fleet.workspaces.commit_hooks import HookChecks
from fleet.workspaces.lookup import require_workspace, working_folder
from fleet.workspaces.remote import availability, check_hosts


async def pass_gates(core: Core, worker: Worker, phases: list[str], *, env: Mapping[str, str], completes: bool) -> None:
    """Run a role's hooks of these phases, and raise an error if one fails.

    If `completes` is true, first check the files and the command in the role's `completion`.
    """
    role = role_setup.load_saved_role(core.paths, worker)
    role_rules = rules(role)
    completion = role_rules.completion if completes else Completion()
    phases = [phase for phase in phases if role.hooks.get(phase)]
    if not (phases or completion.files or completion.command):
        return
    async with sandboxed.sandbox(core, worker.launch.cwd, worker, env) as sandbox:
        for name in completion.files:
            if (await sandbox.run(shlex.join(["test", "-e", name]))).exit_code:
                raise FleetError(
                    ErrorCode.INCOMPLETE, f"the work is not complete: {name} does not exist", f"create {name}"
                )
        if completion.command:
            ran = await sandboxed.check(sandbox, completion.command, role_rules.reintegration_checks.timeout_secs)
            if ran.exit_code != completion.exit_status:
                message = f"the work is not complete: `{ran.command}` exited with {ran.exit_code}\n{ran.output}"
                raise FleetError(ErrorCode.INCOMPLETE, message.strip(), "make that command pass")
        for phase in phases:
            if problem := await sandboxed.run_hooks(sandbox, role, phase):
                raise FleetError(ErrorCode.INCOMPLETE, problem, "fix what the hook reports")


async def run_checks(
    core: Core,
    attempt_id: str,
    worker: Worker,
    *,
    commit: str,
    extra_check: str | None,
    env: Mapping[str, str],
    hooks: HookChecks | None = None,
) -> list[Check]:
    """Run the checks in a new workspace of a commit, and return their results up to the first failure that counts."""
    table = core.records.store.workspaces
    workspace = require_workspace(core.records.store, worker)
    project = await asyncio.to_thread((await project_settings.load_for_landing(core, worker, env)).merged)
    role_checks = rules(role_setup.load_saved_role(core.paths, worker)).reintegration_checks
    subfolder = os.path.relpath(worker.launch.cwd, workspace.checkout.root)
    # Each key is a command and its folder. Configured commands always run at the workspace's top.
    # A role may come from a repository, so it can excuse a failure only of its own checks.
    failure_counts = {(command, "."): role_checks.abort_on_failure for command in role_checks.commands}
    failure_counts |= {(command, "."): True for command in project.integration.checks if command}
    if extra_check:
        failure_counts[extra_check, subfolder] = True
    # The hooks come last, since they move the workspace's HEAD. Each is listed by its name, and not by its script.
    named_hooks = {str(hook): hook for hook in hooks.hooks} if hooks else {}
    scripts = {name: hooks.script(hook, commit) for name, hook in named_hooks.items()} if hooks else {}
    failure_counts |= {(name, "."): True for name in scripts}
    if leftover := table.get(attempt_id):  # A daemon died while it ran the checks, which may have changed the files.
        await delete.delete(core, leftover, env)
    if not failure_counts:
        return []
    placement = check_hosts.placement_of_checks(core, workspace)
    planned = _scratch_workspace(workspace, attempt_id, commit=commit, subfolder=subfolder, placement=placement)
    scratch, _ = await create.make(core, planned, remotes={}, copies=project.copy_files, env=env)
    results = []
    try:
        if hooks:
            await _copy_hooks(core, hooks, scratch, env)
        async with sandboxed.sandbox(core, working_folder(scratch), worker, env) as sandbox:
            for (command, folder), counts in failure_counts.items():
                path = Path(scratch.checkout.root, folder)
                if os.path.isdir(path):
                    script = scripts.get(command, command)
                    result = await sandboxed.check(sandbox, script, role_checks.timeout_secs, folder=str(path))
                    result.command = command
                    if hook := named_hooks.get(command):
                        result.output = hook.with_real_paths(result.output)
                else:
                    problem = f"it is to run in the worker's folder, {folder}, which the work no longer has"
                    result = Check(command=command, exit_code=1, output=problem)
                result.counts = counts
                results.append(result)
                if result.exit_code and counts:
                    break
    except FleetError as error:
        if error.code != ErrorCode.CANNOT_START:
            raise
        results.append(Check(command="the project's setup", exit_code=1, output=error.message))
    finally:
        for warning in await delete.delete(core, scratch, env):
            current = core.records.workers.find(worker.id)
            with core.records.workers.changing(current):
                core.records.history.warn(current, warning)
    table.update(workspace.id, checks=results)
    return results


def shown(checks: list[Check]) -> list[Json]:
    """Return the results of checks as the JSON that a job stores."""
    return [{"command": each.command, "exitCode": each.exit_code, "output": each.output} for each in checks]


async def _copy_hooks(core: Core, hooks: HookChecks, scratch: Workspace, env: Mapping[str, str]) -> None:
    """Copy the hooks that the project does not commit into a new workspace, in which nothing has run yet."""
    if not scratch.checkout.is_remote:
        await asyncio.to_thread(hooks.copy_into, scratch.checkout.root)
        return
    name = (await availability.make_available(core, scratch.id, env)).host
    assert name
    with jobs_wait_for_hosts():
        for file, copy in hooks.copies(scratch.checkout.root).items():
            with open(file, "rb") as opened:
                mode = os.fstat(opened.fileno()).st_mode & 0o777
                await utility_files.send(core.hosts.connection(name), opened, copy, mode=mode)


def _scratch_workspace(
    original: Workspace, workspace_id: str, *, commit: str, subfolder: str, placement: Placement | None
) -> Workspace:
    """Return the record of a temporary workspace for checking a commit, with the permissions of `original`."""
    owner = f"{original.checkout.owner}-check"
    changes = {"id": workspace_id, "owner": owner, "base": commit, "borrowed": [], "is_scratch": True}
    changes["is_remote"] = placement is not None
    return Workspace(
        id=workspace_id,
        checkout=original.checkout.model_copy(update=changes),
        made_at=original.made_at,
        placement=placement,
        permission_profile=original.permission_profile,
        network=original.network,
        bases=[commit],
        subfolder=subfolder,
        sparse=original.sparse_for_work,
    )
