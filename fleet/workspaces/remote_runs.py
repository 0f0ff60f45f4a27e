"""Puts a worker's workspace on the host where the worker is about to run, and takes a workspace off a host."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.workers.core import Core
from fleet.workspaces import checkpoints, delete, restore, snapshots
from fleet.workspaces.remote import availability, filling

_RETRY_SECONDS = 1


async def bring_workspace(core: Core, worker: Worker) -> None:
    """Make sure that the host of a worker's next run has its workspace. A utility sandbox's was filled beforehand."""
    checkout, name = worker.launch.checkout, worker.runs_on
    if checkout is None or name is None or worker.launch.is_utility:
        return
    env = saved_environment(core.paths, worker.spawn_id)
    async with restore.lock(checkout.id):
        warnings = await restore.restore(core, checkout.id, env)
        while True:
            async with filling.lock(checkout.id):
                workspace = filling.current(core, checkout.id)
                if workspace.host == name:
                    workspace = await filling.check_files(core, checkout.id)
                    if workspace.host is None:
                        _tell_of_lost_folder(core, worker)
                    # This mends a mirror that someone has deleted.
                    await filling.send_commits(core, workspace, env)
                if workspace.host is None:
                    warnings += await filling.fill(core, workspace, core.hosts.connection(name), env)
                if workspace.host in (None, name):
                    break
            await _leave_for(core, workspace, worker, env)
    _warn(core, worker, warnings)


async def leave_host(core: Core, workspace_id: str, env: Mapping[str, str], *, why: str) -> None:
    """Save a workspace's work at home, run its teardown, and delete its files on its host, which must be reachable.

    The caller holds `restore.lock`, and no worker is running there. If the work cannot be saved, the files stay, and
    this raises an error.
    """
    workspace = filling.current(core, workspace_id)
    if workspace.host is None:
        return
    workspace = (await snapshots.snapshot_under_lock(core, workspace_id, env)).workspace
    name, owner = workspace.host, workspace.checkout.owner
    if name is None:
        return
    if workspace.has_unsaved_work:
        problem = f"the workspace of {owner} cannot leave {name}, because its work cannot be saved at home"
        hint = f"see why with `agent_fleet undo {owner} --list`, or land the work first: agent_fleet land {owner}"
        raise FleetError(ErrorCode.UNLANDED_WORK, problem, hint)
    await asyncio.to_thread(checkpoints.flush_to_disk, core.paths, workspace_id)
    filling.warn_owner(core, workspace, await delete.tear_down(core, workspace, env))
    filling.give_up_files(core, workspace_id, why=why)
    await filling.delete_copy(core, name, workspace_id)


async def _leave_for(core: Core, workspace: Workspace, worker: Worker, env: Mapping[str, str]) -> None:
    """Try to take a workspace off its host, because one of its workers has been told to run on another."""
    old, new = workspace.host, worker.runs_on
    there = [each for each in core.records.workers.awake() if each.runs_on == old and _is_in(each, workspace)]
    problem = f"{worker.id} cannot run on {new}: its workspace is on {old}"
    if users := [each.id for each in there if not each.launch.is_utility]:
        hint = f"use --host {old}, or stop that worker first: agent_fleet stop {users[0]}"
        raise FleetError(ErrorCode.BUSY, f"{problem}, where {users[0]} is using it", hint)
    if availability.is_unreachable(core, workspace):
        if workspace.has_unsaved_work or (workspace.work and workspace.work.aside):
            hint = f"wait until {old} is back, or give up what is there: agent_fleet stop --force {worker.id}"
            raise FleetError(ErrorCode.UNLANDED_WORK, f"{problem}, which is unreachable and has unsaved work", hint)
        filling.give_up_files(core, workspace.id, why=f"{worker.id} was sent to {new} while {old} was unreachable")
        return
    if there:  # One of our own commands is running there, such as a role's hook.
        await asyncio.sleep(_RETRY_SECONDS)
        return
    try:
        await leave_host(core, workspace.id, env, why=f"it has moved from {old} to {new}")
    except FleetError as error:
        # The caller looks again. It would take this error for one of the new host's.
        if error.code != ErrorCode.HOST_UNREACHABLE:
            raise
        await asyncio.sleep(_RETRY_SECONDS)


def _is_in(worker: Worker, workspace: Workspace) -> bool:
    return worker.launch.checkout is not None and worker.launch.checkout.id == workspace.id


def _tell_of_lost_folder(core: Core, worker: Worker) -> None:
    current = core.records.workers.current(worker)
    with core.records.workers.changing(current):
        current.add_notice(
            "Your workspace's folder was deleted, and has been made again from the end of your last turn, "
            "without ignored files, stashes and other branches."
        )


def _warn(core: Core, worker: Worker, warnings: list[str]) -> None:
    if warnings:
        current = core.records.workers.current(worker)
        with core.records.workers.changing(current):
            for warning in warnings:
                core.records.history.warn(current, warning)
