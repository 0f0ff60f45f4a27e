"""Restores a workspace whose folder was deleted after its work had landed."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Mapping
from pathlib import Path

from fleet.launch import checkouts, role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import delete_tree, write_atomically
from fleet.workers.core import Core
from fleet.workspaces import clone, ports, project_settings, source
from fleet.workspaces.copy_source import Copies
from fleet.workspaces.remote import availability, placeholder
from fleet.workspaces.remote.placeholder import FillInputs

_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()


def lock(workspace_id: str) -> asyncio.Lock:
    """Return the lock that is held while a workspace's folder is read, deleted or made again."""
    return _locks.setdefault(workspace_id, asyncio.Lock())


def is_made(core: Core, workspace: Workspace) -> bool:
    """Say whether the workspace's folder is there, and was filled to the end. A remote one has a placeholder."""
    return checkouts.checkout_file(core.paths, workspace.id).exists() and Path(workspace.checkout.root).is_dir()


def is_released(core: Core, workspace: Workspace) -> bool:
    """Say whether we have deleted the folder, and can make it again from the user's repository."""
    return workspace.may_restore and not is_made(core, workspace)


async def restore_for(core: Core, worker: Worker, env: Mapping[str, str]) -> list[str]:
    """Make sure that a worker which is about to run again has its workspace, and return any warnings."""
    return await restore_if_released(core, core.records.store.workspace_of(worker), env)


async def restore_if_released(core: Core, workspace: Workspace | None, env: Mapping[str, str]) -> list[str]:
    """Make a workspace's folder again if it was released, or is being released, and return any warnings.

    A job calls this first, and waits here while the workspace's host is unreachable.
    """
    if workspace is None:
        return []
    source.check_is_there(workspace.checkout)
    availability.hold_job(core, workspace)
    if not workspace.may_restore and workspace.id not in core.records.workspaces.being_deleted:
        return []
    async with lock(workspace.id):
        return await restore(core, workspace.id, env)


async def restore(core: Core, workspace_id: str, env: Mapping[str, str]) -> list[str]:
    """Restore a released workspace, without its ignored files, and return any warnings. The caller has the lock."""
    table = core.records.store.workspaces
    workspace = table.get(workspace_id)
    if workspace is None or not workspace.may_restore:
        return []
    warnings: list[str] = []
    if not is_made(core, workspace):
        checkout = workspace.checkout
        owner = core.records.store.worker(checkout.owner)
        remotes = role_setup.load_saved_role(core.paths, owner).git_remotes if owner else {}
        project, warnings = await project_settings.for_upkeep(core, workspace, env)
        await asyncio.to_thread(delete_tree, core.paths.workspaces / workspace.id)
        if checkout.is_remote:
            assert workspace.work
            inputs = FillInputs(remotes=dict(remotes), copy_patterns=project.copy_files)
            await asyncio.to_thread(placeholder.make, core.paths, workspace, workspace.work.snapshot, inputs, env)
        else:
            copies = await asyncio.to_thread(Copies.of, project.copy_files, core.paths, env)
            warnings += await asyncio.to_thread(clone.fill_again, workspace, remotes=remotes, copies=copies, env=env)
        others = [each for each in table.all() if each.id != workspace.id]
        checkout.port = ports.first_port(others, checkout.port)
        table.update(workspace.id, checkout=checkout)  # The ports must be taken before other code runs.
        facts = checkouts.checkout_file(core.paths, workspace.id)
        await asyncio.to_thread(write_atomically, facts, checkout.model_dump_json())
        warnings.append(f"the workspace of {checkout.owner} was made again from its landed work, without ignored files")
    table.update(workspace.id, may_restore=False, checkout=workspace.checkout)
    return warnings
