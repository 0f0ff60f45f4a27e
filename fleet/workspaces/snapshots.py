"""Takes snapshots of a workspace's files, and brings its record and its checkpoints up to date."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from fleet.config.syntax import shipped
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts
from fleet.model.workspace import Work, Workspace
from fleet.shim.snapshot.report import SnapshotRequest
from fleet.workers import utility_sandbox
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workers.host_waiting import jobs_wait_for_hosts
from fleet.workspaces import (
    bundles,
    checkpoints,
    earlier_merge,
    landed,
    last_reports,
    restore,
    sandboxed,
    snapshot_cache,
    source,
)
from fleet.workspaces.git import Git
from fleet.workspaces.lookup import writes_to
from fleet.workspaces.remote import availability, filling, saved_work

_PROMPT_CHARS = 60_000
DIFF_BYTES = 16 * 2**20
_REPORT_BYTES = 2**20


class Snapshot(NamedTuple):
    """Holds a workspace's updated record, its work, and the diff if that was asked for."""

    workspace: Workspace
    work: Work
    diff: str
    # Why the snapshot's git objects could not be stored in the checkpoints' repository.
    storage_problem: str | None = None
    # For a remote workspace whose files could not be read, this says why the work is that of its last checkpoint.
    why_from_checkpoint: str | None = None


class _Wanted(NamedTuple):
    """Says what is to be done with a snapshot. `snapshot_under_lock` describes the flags."""

    diff: bool
    fetch: bool
    keep: bool
    checkpoint: bool
    may_reuse: bool


class UnreadableError(FleetError):
    """Says that a workspace's snapshot has failed. `problem` is the cause, as the workspace's record keeps it."""

    def __init__(self, workspace: Workspace, cause: Exception) -> None:
        if isinstance(cause, FleetError) and cause.code == ErrorCode.REPOSITORY_MOVED:
            super().__init__(cause.code, cause.message, cause.hint, **cause.details)
        else:
            code, hint = (cause.code, cause.hint) if isinstance(cause, FleetError) else (ErrorCode.GIT, "")
            what = workspace.location if workspace.checkout.is_remote else f"the workspace {workspace.location}"
            super().__init__(code, f"cannot read {what}: {cause}", hint)
        self.problem = str(cause)[:500]


async def snapshot(
    core: Core, workspace_id: str, env: Mapping[str, str], *, diff: bool = False, fetch: bool = False
) -> Snapshot:
    """Read a workspace, and bring its record up to date. With `fetch`, its snapshot goes into the user's repository."""
    async with restore.lock(workspace_id):
        return await snapshot_under_lock(core, workspace_id, env, diff=diff, fetch=fetch)


async def snapshot_under_lock(
    core: Core,
    workspace_id: str,
    env: Mapping[str, str],
    *,
    diff: bool = False,
    fetch: bool = False,
    keep: bool = False,
    may_reuse: bool = False,
) -> Snapshot:
    """Read a workspace and bring its record up to date, for a caller that already holds the workspace's lock.

    With `keep`, the snapshot's git objects are stored in the checkpoints' repository. With `fetch`, they go into the
    user's repository. With `may_reuse`, the last snapshot is used again if the kernel has reported no change since.
    The kernel does not report every write through a memory map, so a caller that deletes or lands work must not reuse.

    If the workspace's host is unreachable, the record stays as it is. A job then waits, and a command gets an error.
    """
    table = core.records.store.workspaces
    workspace = table.get(workspace_id)
    if workspace is None:
        raise FleetError(ErrorCode.NO_FOLDER, "the workspace has been deleted meanwhile")
    try:
        git = source.source_git(workspace.checkout, env)
        if workspace.work and restore.is_released(core, workspace) and not (diff or fetch):
            taken = Snapshot(workspace, workspace.work, "")  # The user's repository has its objects.
        else:
            await restore.restore(core, workspace.id, env)
            wanted = _Wanted(diff=diff, fetch=fetch, keep=keep, checkpoint=True, may_reuse=may_reuse)
            with jobs_wait_for_hosts():
                taken = await _read(core, workspace, git, wanted, env)
            if taken.work.has_unpinned_objects:
                taken = await _copy_unpinned_objects(core, taken, {**env, "PATH": git.env["PATH"]})
        is_undone = await _has_lost_landing(git, table.get(workspace.id) or workspace, taken.work)
    except (FleetError, OSError, ValueError) as error:
        if _is_about_link(error):
            raise
        failure = await _unreadable(workspace, error, env)
        if table.get(workspace.id):
            core.records.workspaces.save_snapshot(workspace, problem=failure.problem)
        raise failure from None
    if table.get(workspace.id) is None:
        raise FleetError(ErrorCode.NO_FOLDER, f"the workspace of {workspace.checkout.owner} has been deleted meanwhile")
    saved = core.records.workspaces.save_snapshot(workspace, problem=None, work=taken.work, is_undone=is_undone)
    return taken._replace(workspace=saved)


async def inspect(
    core: Core, workspace: Workspace, env: Mapping[str, str], *, diff: bool = False, keep: bool = False
) -> Snapshot:
    """Take a snapshot that changes no record, makes no checkpoint, and does not restore a released workspace.

    The result has an unsaved copy of the workspace's record, with the new snapshot in it. `keep` caches the snapshot's
    git objects in the checkpoints' repository. The caller holds the workspace's lock. If the workspace's host is
    unreachable, the result has the work that the home has saved.
    """
    try:
        git = source.source_git(workspace.checkout, env)
        if workspace.work and restore.is_released(core, workspace):
            taken = Snapshot(workspace, workspace.work, "")  # The user's repository has its objects.
        else:
            wanted = _Wanted(diff=diff, fetch=False, keep=keep, checkpoint=False, may_reuse=True)
            try:
                taken = await _read(core, workspace, git, wanted, env)
            except FleetError as error:
                if not _is_about_link(error):
                    raise
                taken = await _read_saved(core, workspace, git, wanted, why=f"{workspace.host} is unreachable")
        is_undone = await _has_lost_landing(git, workspace, taken.work)
    except (FleetError, OSError, ValueError) as error:
        raise await _unreadable(workspace, error, env) from None
    found = {"problem": None, "work": taken.work, "is_undone": is_undone}
    return taken._replace(workspace=taken.workspace.model_copy(update=found))


async def until_checkpointed(core: Core, workspace: Workspace) -> None:
    """Wait until the daemon has taken the snapshot that follows each turn which has ended in a workspace so far.

    This returns at once while the workspace's host is unreachable.
    """

    def has_caught_up() -> bool | None:
        current = core.records.store.workspaces.get(workspace.id)
        is_done = current is None or current.seen >= workspace.changes or availability.is_unreachable(core, current)
        return is_done or None

    await core.records.changes.until([WORKSPACES], has_caught_up)


def _is_about_link(error: Exception) -> bool:
    return isinstance(error, FleetError) and error.code == ErrorCode.HOST_UNREACHABLE


async def _with_checked_host(core: Core, workspace: Workspace) -> Workspace:
    """Ask a remote workspace's host whether it still has the files, and return the updated record."""
    if not workspace.checkout.is_remote:
        return workspace
    async with filling.lock(workspace.id):
        return await filling.check_files(core, workspace.id)


async def _has_lost_landing(git: Git, workspace: Workspace, work: Work) -> bool:
    """Say whether this work has landed, but is no longer on any of the user's branches."""
    return work.tree in workspace.landed_trees and not await asyncio.to_thread(landed.still_has, git, workspace, work)


async def _read(core: Core, workspace: Workspace, git: Git, wanted: _Wanted, env: Mapping[str, str]) -> Snapshot:
    """Run the snapshot program in a sandbox, unless its last report still holds, and add a checkpoint that is due."""
    may_reuse = wanted.may_reuse and not (wanted.diff or wanted.fetch)
    last = await last_reports.recall(core, workspace) if may_reuse else None
    if last is None:
        workspace = await _with_checked_host(core, workspace)
    if workspace.is_nowhere:
        return await _read_saved(core, workspace, git, wanted, why="no host has the workspace now")
    is_remote = workspace.checkout.is_remote

    def prepare() -> tuple[checkpoints.Checkpoints, SnapshotRequest, Work | None]:
        log = checkpoints.Checkpoints(core.paths, workspace, git)
        log.save_if_new()
        request = _snapshot_request(core, workspace, git, diff=wanted.diff, fetch=wanted.fetch)
        return log, request, last.work if last and _is_reusable(last, request, log) else None

    log, plain_request, unchanged = await asyncio.to_thread(prepare)
    # All that is known of a remote workspace between turns is saved, because its host could be lost at any time.
    is_edited = (workspace.has_stale_snapshot or is_remote) and not is_in_a_turn(core, workspace)
    is_due = wanted.checkpoint and (log.lacks_a_turn or is_edited)
    if unchanged:
        if is_due:
            await asyncio.to_thread(log.note, unchanged)
        if is_due and is_remote:
            filling.note_saving(core, workspace, unchanged, problem=None)
        return Snapshot(workspace, unchanged, "")
    request = plain_request
    if (wanted.keep or is_due) and not wanted.fetch:
        request = request._replace(wants_bundle=True, stored_snapshot=log.stored_snapshot)
    # The report is only as good as the git that makes it, so that must not be one from the project's own folders.
    async with _reader(core, workspace, {**env, "PATH": git.env["PATH"]}) as utility:
        if utility.worker.runs_on != workspace.host:
            raise FleetError(ErrorCode.HOST_UNREACHABLE, f"the workspace has just left {workspace.host}", "try again")
        async with snapshot_cache.lent_to(core, utility, workspace.id):
            watch_id = await last_reports.watch(core, workspace)
            await sandboxed.run_program(core, utility, request._asdict(), owner=workspace.checkout.owner)
        folder = await utility.outputs(_output_limits(request, wanted))
        # No work may reach the home before the means to find its secrets does.
        await filling.fetch_fingerprints(core, workspace)
        with bundles.open_output(folder / "work.json") as file:
            work = Work.model_validate_json(file.read(_REPORT_BYTES))
        text, problem = "", None
        if wanted.diff:
            with bundles.open_output(folder / "diff") as file:
                text = file.read(DIFF_BYTES).decode(errors="replace")
        if wanted.keep or is_due:
            problem = await asyncio.to_thread(bundles.keep, log, bundle=folder / "bundle", work=work)
        if is_due:
            await asyncio.to_thread(log.note, work, problem=problem)
        if wanted.fetch and work.snapshot != work.since:
            await asyncio.to_thread(bundles.fetch, git, workspace.id, bundle=folder / "bundle", work=work)
    await last_reports.remember(workspace, watch_id, last_reports.Report(plain_request, work))
    if is_remote and (is_due or wanted.fetch):
        filling.note_saving(core, workspace, work, problem=None if wanted.fetch else problem)
    return Snapshot(workspace, work, text, problem)


def _output_limits(request: SnapshotRequest, wanted: _Wanted) -> dict[str, int]:
    """Return how much of each of the snapshot program's files may come from another host."""
    limits = {"work.json": _REPORT_BYTES}
    if request.wants_diff:
        limits["diff"] = DIFF_BYTES
    if request.wants_bundle:
        # One byte more than a checkpoint may have is enough to tell that the work is too large.
        limits["bundle"] = bundles.MOST_BYTES_FROM_A_HOST if wanted.fetch else checkpoints.MOST_BYTES + 1
    return limits


async def _read_saved(core: Core, workspace: Workspace, git: Git, wanted: _Wanted, *, why: str) -> Snapshot:
    """Return a snapshot of a remote workspace from the work that the home has saved. `why` says why its host can't."""

    def read() -> Snapshot:
        log = checkpoints.Checkpoints(core.paths, workspace, git)
        work = saved_work.latest(workspace, log)
        if wanted.checkpoint:
            saved_work.add_checkpoints(workspace, log, work)
        if wanted.fetch:
            saved_work.fetch(core.paths, workspace, work, log=log, source=git)
        text = saved_work.diff(work, log.git(), most_bytes=DIFF_BYTES) if wanted.diff else ""
        return Snapshot(workspace, work, text, why_from_checkpoint=why)

    return await asyncio.to_thread(read)


def _is_reusable(last: last_reports.Report, request: SnapshotRequest, log: checkpoints.Checkpoints) -> bool:
    """Say whether the last report on unchanged files answers the same request, and has its objects stored."""
    return last.request == request and last.work.snapshot in (last.work.since, log.stored_snapshot)


async def _copy_unpinned_objects(core: Core, taken: Snapshot, env: Mapping[str, str]) -> Snapshot:
    """Copy into a workspace the objects that it borrows and the user's `git gc` could prune.

    If that fails, the work keeps its warning, and the next snapshot tries again.
    """
    workspace = taken.workspace
    try:
        async with sandboxed.sandbox(core, workspace.checkout.root, workspace, env) as utility:
            await sandboxed.run_program(
                core, utility, {"bases": workspace.bases}, "copy-objects", owner=workspace.checkout.owner
            )
    except FleetError:
        return taken
    return taken._replace(work=taken.work.model_copy(update={"has_unpinned_objects": False}))


def is_in_a_turn(core: Core, workspace: Workspace) -> bool:
    """Say whether a worker that can write to the workspace is in the middle of a turn."""
    workers = core.records.workers
    return any(writes_to(worker, workspace) and workers.has_unfinished_turn(worker) for worker in workers.awake())


def _snapshot_request(core: Core, workspace: Workspace, git: Git, *, diff: bool, fetch: bool) -> SnapshotRequest:
    merged = workspace.merged
    earlier = earlier_merge.find_on_own_target(git, workspace) if diff else None
    return SnapshotRequest(
        bases=workspace.bases,
        landed=[merged[0]] if merged and landed.is_on_a_branch(git, merged[1]) else [],
        made_ns=checkouts.checkout_file(core.paths, workspace.id).stat().st_mtime_ns,
        wants_diff=diff,
        wants_bundle=fetch,
        merged=(earlier.snapshot, earlier.commit) if earlier else None,
        is_merge_intact=bool(earlier and earlier.is_intact),
        harness_files=shipped("harnesses", "shared/git-files"),
    )


async def _unreadable(workspace: Workspace, error: Exception, env: Mapping[str, str]) -> UnreadableError:
    """Return the error for a failed snapshot. If the user's repository has moved, the error names that cause."""
    try:
        await asyncio.to_thread(source.check_is_the_same, workspace.checkout, env)
    except FleetError as moved:
        error = moved
    return UnreadableError(workspace, error)


def excerpt(taken: Snapshot) -> str:
    """Return a snapshot's diff for a prompt, cut to a size that fits there."""
    text = taken.diff[:_PROMPT_CHARS] or "It has changed nothing."
    if taken.work.is_diff_since_landing:
        text = f"[Its earlier work has landed. These are its changes since then.]\n{text}"
    if len(taken.diff) > _PROMPT_CHARS:
        text += f"\n[Cut. For all of it: `git diff {taken.work.since}`, and `git status` for the new files.]"
    return text


@contextlib.asynccontextmanager
async def _reader(
    core: Core, workspace: Workspace, env: Mapping[str, str]
) -> AsyncIterator[utility_sandbox.UtilitySandbox]:
    """Start a sandbox that can read a workspace, and cannot write to it."""
    read_only = {"permission_profile": "review-readonly", "network": "open" if workspace.network == "open" else "none"}
    async with sandboxed.sandbox(core, workspace.checkout.root, workspace.model_copy(update=read_only), env) as utility:
        yield utility
