"""Fills a remote workspace on a host from what the home has saved, and keeps track of which host has its files."""

from __future__ import annotations

import asyncio
import os
import tempfile
import time
import weakref
from collections.abc import Iterable, Mapping

from fleet.background import in_the_background
from fleet.credentials import fingerprints
from fleet.errors import ErrorCode, FleetError, shorten
from fleet.launch import checkouts
from fleet.model.workspace import Work, Workspace
from fleet.runner.remote.connection import HostConnection
from fleet.workers import file_transfer
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import clone_plan
from fleet.workspaces.checkpoints import Checkpoints
from fleet.workspaces.clone import Contents
from fleet.workspaces.clone_plan import ClonePlan
from fleet.workspaces.copy_source import Copies
from fleet.workspaces.git import Git
from fleet.workspaces.remote import archive, objects, placeholder, saved_work
from fleet.workspaces.remote.host_calls import WorkspaceCalls
from fleet.workspaces.remote.objects import Wanted
from fleet.workspaces.source import source_git

_MOST_WARNINGS = 100
_WARNING_CHARS = 1000
_DELETION_SECONDS = 120

_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()


def lock(workspace_id: str) -> asyncio.Lock:
    """Return the lock that is held while a workspace's folder on any host is made or looked for, or found stale.

    Code that needs `restore.lock` as well takes that one first.
    """
    return _locks.setdefault(workspace_id, asyncio.Lock())


def current(core: Core, workspace_id: str) -> Workspace:
    """Return a workspace's record, or raise an error if it has been deleted."""
    workspace = core.records.store.workspaces.get(workspace_id)
    if workspace is None:
        raise FleetError(ErrorCode.NO_FOLDER, "the workspace has been deleted meanwhile")
    return workspace


async def check_files(core: Core, workspace_id: str) -> Workspace:
    """Ask a workspace's host whether its folder is still there, give the files up if not, and return its record.

    The caller holds `lock`. An unreachable host raises an error, and changes nothing.
    """
    workspace = current(core, workspace_id)
    if name := workspace.host:
        has_files = await core.hosts.connection(name).call(WorkspaceCalls.has_files, workspace.checkout)
        if not has_files and current(core, workspace_id).host == name:
            give_up_files(core, workspace_id, why=f"its folder on {name} is gone")
    return current(core, workspace_id)


def give_up_files(core: Core, workspace_id: str, *, why: str) -> None:
    """Record that a workspace's copy on its host no longer counts, and warn its owner's manager of what that loses.

    The next run makes the workspace again from its saved work. The copy is deleted once its host can be reached.
    """
    records = core.records
    workspace = records.store.workspaces.get(workspace_id)
    if workspace is None or workspace.host is None:
        return
    if workspace.has_unsaved_work:
        records.store.workspaces.update(workspace_id, work_lost_at=time.time())
    set_host(core, workspace_id, None)
    records.workspaces.mark_changed(workspace.checkout)
    lost = saved_work.what_is_lost(workspace)
    warn_owner(core, workspace, [f"the workspace goes on from its last checkpoint, because {why}. That loses {lost}"])
    in_the_background(_delete_quietly(core, workspace.host, workspace_id))


def is_stale(core: Core, host: str, workspace_id: str) -> bool:
    """Say whether a workspace's folder on a host does not count, because the workspace has left or has been deleted."""
    workspace = core.records.store.workspaces.get(workspace_id)
    return workspace is None or workspace.host != host


async def delete_copy(core: Core, host: str, workspace_id: str) -> list[str]:
    """Delete a workspace's folder on a host if it is stale, and return a warning if it is left there for now."""
    try:
        async with lock(workspace_id):
            if not is_stale(core, host, workspace_id):
                return []
            connection = core.hosts.connection(host)
        # The lock is released first, or a host that never answers would hold up the workspace on its new host. Nothing
        # is awaited before the call is sent, and the host finishes the deletion before any later fill.
        async with asyncio.timeout(_DELETION_SECONDS):
            await connection.call(WorkspaceCalls.delete, workspace_id, host)
    except TimeoutError:
        return [f"{host} has not deleted the workspace's files yet; the next cleanup looks for them again"]
    except FleetError as error:
        if error.code == ErrorCode.HOST_UNREACHABLE:
            return [f"{host} is unreachable, so the workspace's files there are deleted when it is back"]
        return [f"the workspace's files are left until the next cleanup: {error.message}"]
    return []


async def _delete_quietly(core: Core, host: str, workspace_id: str) -> None:
    await delete_copy(core, host, workspace_id)


def set_host(core: Core, workspace_id: str, host: str | None) -> Workspace:
    """Record which host has a workspace's files."""
    checkouts.save_host(core.paths, workspace_id, host)
    workspace = core.records.store.workspaces.update(workspace_id, host=host)
    core.records.changes.notify(WORKSPACES)
    core.records.changes.needs_reconcile.set()
    return workspace


def note_saving(core: Core, before: Workspace, work: Work, *, problem: str | None) -> None:
    """Record that the home has a snapshot's objects, or warn of the `problem` that has kept it from storing them.

    `before` is the workspace's record as it was when the snapshot began.
    """
    if problem:
        warning = f"the work is not saved at home, so it cannot leave {before.host} or outlive that host: {problem}"
        warn_owner(core, before, [warning])
    elif core.records.store.workspaces.get(before.id):
        core.records.store.workspaces.update(before.id, saved_work=work, saved_turns=before.turns)


def warn_owner(core: Core, workspace: Workspace, warnings: list[str]) -> None:
    """Add warnings to the record of the worker that owns a workspace, if that worker has been spawned."""
    records = core.records
    owner = records.store.worker(workspace.checkout.owner)
    if warnings and owner and owner.launch.checkout and owner.launch.checkout.id == workspace.id:
        with records.workers.changing(owner):
            for warning in warnings:
                records.history.warn(owner, warning)


async def fill(core: Core, workspace: Workspace, host: HostConnection, env: Mapping[str, str]) -> list[str]:
    """Make a workspace that no host has on this host, from its saved work, and return any warnings.

    The caller holds `lock`. The record names the host only once the folder there is complete.
    """
    paths, checkout = core.paths, workspace.checkout
    source = source_git(checkout, env)
    with tempfile.TemporaryFile(dir=paths.state) as file:

        def prepare() -> tuple[ClonePlan, list[Wanted]]:
            inputs = placeholder.read_inputs(paths, workspace.id)
            log = Checkpoints(paths, workspace, source)
            work, git = saved_work.latest(workspace, log), log.git()
            source.fetch_files_of(work.since)
            plan = clone_plan.read(checkout, source if work.snapshot == work.since else git, work.snapshot)
            part = workspace.sparse if work.is_within_sparse_checkout else None
            contents = Contents(plan, work.head, part, inputs.remotes, workspace.origin_branches)
            with tempfile.TemporaryFile(dir=paths.state) as pack:
                saved_work.write_pack(pack, workspace, work, git)
                copies = Copies.of(inputs.copy_patterns, paths, env).entries(source.folder)
                archive.write(file, contents, pack=pack, copies=copies)
            file.flush()
            return plan, _wanted_for(workspace, plan, source, since=work.since)

        plan, wanted = await asyncio.to_thread(prepare)
        # Deleting the workspace unpins its commits in each repository that this names.
        borrowed = list(dict.fromkeys([*checkout.borrowed, *plan.borrowed_folders()]))
        changed = current(core, workspace.id).checkout.model_copy(update={"borrowed": borrowed})
        core.records.store.workspaces.update(workspace.id, checkout=changed)
        for each in wanted:
            await objects.send(paths, host, checkout, each, source.env)
        salt = await asyncio.to_thread(fingerprints.lasting_salt, paths, workspace.id)
        with file_transfer.sending(file) as stream:
            size = os.fstat(file.fileno()).st_size
            filled = await host.call(WorkspaceCalls.fill, checkout, stream, size=size, salt=salt, host=host.host.name)
    # A snapshot compares the files' times with this file's time, so that must be by the host's clock.
    os.utime(checkouts.checkout_file(paths, workspace.id), ns=(filled.made_ns, filled.made_ns))
    set_host(core, workspace.id, host.host.name)
    return [shorten(warning, _WARNING_CHARS) for warning in filled.warnings[:_MOST_WARNINGS]]


async def send_commits(core: Core, workspace: Workspace, env: Mapping[str, str], *, more: Iterable[str] = ()) -> None:
    """Send a workspace's host the user's commits that git may be asked to use there, if any host has the workspace.

    A workspace at home borrows every commit of the user's, and needs no such step.
    """
    if workspace.host:
        commits = [*(workspace.merged or ()), *workspace.offered.values(), *more]
        wanted = Wanted(workspace.checkout.repository, [workspace.bases[-1]], [*workspace.bases, *commits])
        host, source = core.hosts.connection(workspace.host), source_git(workspace.checkout, env)
        await objects.send(core.paths, host, workspace.checkout, wanted, source.env)


async def fetch_fingerprints(core: Core, workspace: Workspace) -> None:
    """Bring home the fingerprints of the secrets that a workspace's workers were given on its host."""
    if workspace.host:
        host = core.hosts.connection(workspace.host)
        found = await host.call(WorkspaceCalls.secret_fingerprints, workspace.checkout)
        await asyncio.to_thread(fingerprints.adopt, core.paths, workspace.id, found)


def _wanted_for(workspace: Workspace, plan: ClonePlan, source: Git, *, since: str) -> list[Wanted]:
    """Return what the mirror of the repository needs for a new clone, and then what those of its submodules need."""

    def annotated_tags(each: ClonePlan) -> list[str]:
        return [tag.object_name for tag in each.tags if tag.kind == "tag"]

    _, *submodules = plan.with_submodules()
    # A sync may have asked the worker to merge a pinned commit that is none of its bases.
    commits = [*workspace.bases, *source.pinned(workspace.id)]
    own = Wanted(plan.git_folder, [since], commits, annotated_tags(plan))
    return [own, *(Wanted(each.git_folder, [each.commit], (), annotated_tags(each)) for each in submodules)]
