"""Makes a new private workspace that has the commits and the uncommitted files of another."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.workers.core import Core
from fleet.workspaces import create, delete, fork_points, project_settings, sandboxed, snapshots, source, start_point
from fleet.workspaces.checkpoints import Checkpoints, State

_CHECKOUT_SECONDS = 300


async def duplicate(
    core: Core,
    original_id: str,
    *,
    workspace_id: str,
    owner: str,
    remotes: Mapping[str, str],
    env: Mapping[str, str],
) -> tuple[Workspace, list[str]]:
    """Copy a workspace for a new owner, and return the copy with warnings about what it lacks.

    The work travels as a snapshot, so nothing of the original's git config or hooks reaches the copy.
    """
    taken = await snapshots.snapshot(core, original_id, env, fetch=True)
    original, work = taken.workspace, taken.work
    git = source.source_git(original.checkout, env)
    branch = await asyncio.to_thread(start_point.free_branch_name, git, owner)
    changes = {"id": workspace_id, "owner": owner, "branch": branch, "borrowed": []}
    planned = Workspace(
        id=workspace_id,
        checkout=original.checkout.model_copy(update=changes),
        made_at=0,
        permission_profile=original.permission_profile,
        network=original.network,
        bases=original.bases,
        subfolder=original.subfolder,
        sparse=original.sparse_for_work,
        placement=original.placement,
    )
    project, warnings = await project_settings.for_upkeep(core, original, env)
    copy, of_clone = await create.make(core, planned, remotes=remotes, copies=project.copy_files, env=env)
    try:
        # The copy needs these commits even after the original has been deleted.
        await asyncio.to_thread(git.pin, workspace_id, *original.bases, work.snapshot)
        await asyncio.to_thread(fork_points.add, git, original_id=original.id, fork_id=workspace_id, work=work)
        # The record is read again, because the original may have landed while the copy was made.
        if merged := (core.records.store.workspaces.get(original.id) or original).merged:
            await asyncio.to_thread(git.pin, workspace_id, merged[0])
            copy = core.records.store.workspaces.update(workspace_id, merged=merged)
        log = await asyncio.to_thread(Checkpoints, core.paths, copy, git)
        await asyncio.to_thread(log.start_at, State(work.head, work.snapshot))
        if copy.checkout.is_remote:  # Its host fills it from the saved work.
            copy = core.records.store.workspaces.update(workspace_id, saved_work=work)
        elif work.snapshot != copy.checkout.base:
            await _check_out(core, copy, work, env)
        if work.snapshot != copy.checkout.base:
            await snapshots.snapshot(core, workspace_id, env)
    except FleetError:
        await delete.delete(core, copy, env)
        raise
    left_out = [*work.aside, *(["the state of an unfinished merge or rebase"] if work.unfinished else [])]
    warnings += [f"the copy of the workspace lacks {what}" for what in left_out]
    return copy, [*warnings, *of_clone, *work.warnings]


async def _check_out(core: Core, copy: Workspace, work: Work, env: Mapping[str, str]) -> None:
    """Give a new clone a snapshot's files and its HEAD. A worker wrote those files, so git runs in a sandbox."""
    commands = [
        ["git", "reset", "--quiet", "--hard", work.snapshot],
        ["git", "reset", "--quiet", work.head],
        # The reflog would show the snapshot as a commit that the worker had left behind.
        ["git", "reflog", "expire", "--expire=all", "--all"],
    ]
    if target := copy.checkout.target:
        commands.append(["git", "update-ref", f"refs/remotes/origin/{target}", copy.bases[-1]])
    rights = {"permission_profile": DEFAULT_PERMISSION_PROFILE, "network": "open" if copy.network == "open" else "none"}
    async with sandboxed.sandbox(core, copy.checkout.root, copy.model_copy(update=rights), env) as utility:
        exit_code, output = await utility.run(" && ".join(map(shlex.join, commands)), _CHECKOUT_SECONDS)
    if exit_code:
        problem = f"cannot copy the work into a new workspace: {output.strip()[-500:]}"
        raise FleetError(ErrorCode.GIT, problem, "check the disk's space, and try again")
