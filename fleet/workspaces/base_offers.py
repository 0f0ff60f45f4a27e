"""Gives a workspace a newer commit of its target branch, so that its worker can merge that commit."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Workspace
from fleet.workers.core import Core
from fleet.workspaces import (
    sandboxed,
    source,
    synced_landings,
)
from fleet.workspaces.remote import filling


async def offer_base(core: Core, workspace: Workspace, *, target: str, commit: str, env: Mapping[str, str]) -> None:
    """Point the workspace's `origin/TARGET` at a newer commit of the target, for its worker to merge."""
    git = source.source_git(workspace.checkout, env)
    await asyncio.to_thread(git.pin, workspace.id, commit)
    await asyncio.to_thread(git.fetch_files_of, commit)
    await asyncio.to_thread(synced_landings.note, git, core.records.store.workspaces[workspace.id], commit)
    older_bases = [base for base in workspace.bases if base != commit]
    table = core.records.store.workspaces
    async with filling.lock(workspace.id):  # A host that is being given the workspace gets either all of this or none.
        current = table.update(workspace.id, bases=[*older_bases, commit])
        if current.is_nowhere:
            table.update(workspace.id, offered={**current.offered, target: commit})
            return
    try:
        await _move_ref(core, workspace, target=target, commit=commit, env=env)
    except BaseException:
        # A job that has waited for the host offers only a commit that is not the last base yet.
        if workspace.checkout.is_remote and table.get(workspace.id):
            table.update(workspace.id, bases=workspace.bases)
        raise
    if moved := table.get(workspace.id):
        table.update(workspace.id, offered={**moved.offered, target: commit})


async def _move_ref(core: Core, workspace: Workspace, *, target: str, commit: str, env: Mapping[str, str]) -> None:
    async with sandboxed.sandbox(core, workspace.checkout.root, workspace, env) as utility:
        exit_code, output = await utility.run(
            shlex.join(["git", "update-ref", f"refs/remotes/origin/{target}", commit])
        )
    if exit_code:
        message = f"cannot give the workspace the new tip of {target}: {output.strip()[-500:]}"
        raise FleetError(ErrorCode.GIT, message, f"look at it with `agent_fleet shell {workspace.checkout.owner}`")
