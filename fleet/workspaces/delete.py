"""Deletes a private workspace, but only when all that it holds is known to exist elsewhere."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.workers.core import Core
from fleet.workspaces import checkpoints, project_settings, restore, sandboxed, snapshots
from fleet.workspaces.git import Git
from fleet.workspaces.lookup import occupants_of, working_folder
from fleet.workspaces.remote import availability, filling
from fleet.workspaces.remote.host_calls import WorkspaceCalls


async def unlanded_work(core: Core, workspace: Workspace, env: Mapping[str, str]) -> list[str]:
    """Return what deleting a workspace would lose now. A person may have worked there since its last snapshot."""
    if not may_hold_work(core, workspace):
        return []
    try:
        return (await snapshots.snapshot(core, workspace.id, env)).workspace.unlanded_work
    except FleetError as error:
        if core.records.store.workspaces.get(workspace.id) is None:
            return []
        return [f"whatever is in it, which cannot be read ({error.message})"]


def may_hold_work(core: Core, workspace: Workspace) -> bool:
    """Say whether deleting a workspace could lose work. It cannot if the folder is gone, or no worker ever had it."""
    if workspace.may_restore or workspace.host or restore.is_made(core, workspace):
        return True
    return Path(workspace.checkout.root).exists() and bool(workspace.changes or workspace.work)


async def check_can_be_deleted(core: Core, workspace: Workspace, env: Mapping[str, str]) -> None:
    """Refuse, with what would be lost, unless the user's repository has all that the workspace holds."""
    store, owner = core.records.store, workspace.checkout.owner
    if availability.is_unreachable(core, workspace):
        problem = f"the workspace of {owner} is on {workspace.host}, which is unreachable, and may hold work"
        hint = f"try again when {workspace.host} is back, or lose it with `agent_fleet forget {owner} --discard`"
        raise FleetError(ErrorCode.UNLANDED_WORK, problem, hint)
    lost = await unlanded_work(core, workspace, env)
    current = store.workspaces.get(workspace.id)
    if current is None:
        return
    has_changed_meanwhile = current.has_stale_snapshot and restore.is_made(core, current)
    if not lost and not has_changed_meanwhile:
        return
    message = f"the workspace of {owner} holds work that would be lost: {', '.join(lost) or 'a new change'}"
    hint = f"{_how_to_keep(current)}, or lose it with `agent_fleet forget {owner} --discard`"
    if occupants := occupants_of(store, current):
        hint = f"{_how_to_free(core, occupants[0])}. Then {hint}"
    raise FleetError(ErrorCode.UNLANDED_WORK, message, hint)


async def delete_owned_workspace(core: Core, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete the private workspace that a worker owns, if it has one, and return any warnings."""
    workspace = core.records.store.workspace_of(worker) if worker.owns_checkout else None
    return await delete_if_safe(core, workspace, env, discard=discard) if workspace else []


async def delete_if_safe(core: Core, workspace: Workspace, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a workspace, and return any warnings. Refuse if it is in use or, without `discard`, if it holds work."""
    store = core.records.store
    if not discard and not occupants_of(store, workspace):
        await check_can_be_deleted(core, workspace, env)
    if occupants := occupants_of(store, workspace):
        message = f"the workspace of {workspace.checkout.owner} is in use by {', '.join(occupants)}"
        raise FleetError(ErrorCode.BUSY, message, _how_to_free(core, occupants[0]))
    warnings = lost_copy_warnings(store.workspaces.get(workspace.id) or workspace)
    with core.records.workspaces.deleting(workspace.id):
        async with restore.lock(workspace.id):
            warnings += await delete(core, workspace, env)
    return warnings


def lost_copy_warnings(workspace: Workspace) -> list[str]:
    """Return a warning for each ignored file that `copy` brought in and the worker has changed."""
    paths = workspace.work.changed_ignored_copies if workspace.work and not workspace.may_restore else []
    owner = workspace.checkout.owner
    return [f"the workspace of {owner} is deleted with its changes to the ignored file {path}" for path in paths]


async def delete(core: Core, workspace: Workspace, env: Mapping[str, str]) -> list[str]:
    """Delete a workspace unconditionally. The record goes last, so that a cleanup finishes what a kill cuts short."""
    table = core.records.store.workspaces
    warnings = await tear_down(core, table.get(workspace.id) or workspace, env)
    async with filling.lock(workspace.id):
        workspace = table.get(workspace.id) or workspace  # A host may have been given its files meanwhile.
        core.runner.quarantine(core.paths.workspaces / workspace.id)
        core.runner.quarantine(checkpoints.folder_of(core.paths, workspace.id))
        warnings += await asyncio.to_thread(_unpin, workspace, env)
        table.delete(workspace.id)
    if workspace.host:
        warnings += await filling.delete_copy(core, workspace.host, workspace.id)
    await core.runner.empty_quarantine()
    return warnings


async def tear_down(core: Core, workspace: Workspace, env: Mapping[str, str]) -> list[str]:
    """Run the project's `teardown` in a workspace whose `setup` has run, and return a warning if it fails."""
    checkout = workspace.checkout
    if not restore.is_made(core, workspace) or workspace.is_nowhere:
        return []
    if not (checkout.is_remote or Path(checkout.root, role_setup.SET_UP_BEGUN).exists()):
        return []
    project, warnings = await project_settings.for_upkeep(core, workspace, env)
    if not project.teardown:
        return warnings
    try:
        if workspace.host and not await _has_begun_setup(core, workspace.host, workspace):
            return warnings
        async with sandboxed.sandbox(core, working_folder(workspace), workspace, env) as sandbox:
            script = role_setup.script(project.teardown)
            ran = await sandboxed.check(sandbox, script, role_setup.SET_UP_SECONDS, folder=checkout.root)
        problem = f"exit status {ran.exit_code}\n{ran.output}".strip() if ran.exit_code else ""
    except FleetError as error:
        problem = error.message
    return [*warnings, f"the teardown of {checkout.owner} failed: {problem}"] if problem else warnings


async def _has_begun_setup(core: Core, host: str, workspace: Workspace) -> bool:
    return await core.hosts.connection(host).call(WorkspaceCalls.has_begun_setup, workspace.checkout)


def _unpin(workspace: Workspace, env: Mapping[str, str]) -> list[str]:
    """Delete a workspace's refs in the user's repository and its submodules, and return any warnings."""
    checkout, warnings = workspace.checkout, []
    git_folders = dict.fromkeys([Path(checkout.repository), *(Path(path).parent for path in checkout.borrowed)])
    for git_folder in git_folders:
        if git_folder.is_relative_to(checkout.repository) and git_folder.is_dir():
            try:
                Git(git_folder, env).unpin(workspace.id)
            except FleetError as error:
                warnings.append(f"the refs under refs/agent-fleet/pins/{workspace.id} are left: {error.message}")
    return warnings


def _how_to_keep(workspace: Workspace) -> str:
    """Return the advice for saving a workspace's work. It names `land` only if a landing would take all of it."""
    owner, work = workspace.checkout.owner, workspace.work
    if work and work.unfinished and not workspace.problem:
        return f"finish or abort the git command that is under way in `agent_fleet shell {owner}`, and land the work"
    if workspace.problem or (work and work.aside):
        return f"a landing takes only its files and its current branch, so see `agent_fleet shell {owner}` first"
    return f"keep it with `agent_fleet land {owner}`"


def _how_to_free(core: Core, occupant_id: str) -> str:
    """Return the advice for ending the worker or the job that is using a workspace."""
    job = core.records.store.jobs.get(occupant_id)
    if job is None:
        return f"stop the worker first: agent_fleet stop {occupant_id}"
    # A pipeline's landing is a part of that pipeline. A drain's pipeline is one task, and can be cancelled alone.
    cancelled = job.parent if job.kind == "landing" and job.parent else job.id
    return f"cancel the run first: agent_fleet pipeline cancel {cancelled}"
