"""Runs commands in a worker's workspace, and takes snapshots of its files.

The worker may have written git's config and hooks there, so every command runs in a sandbox.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import shlex
import stat
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fleet.config.keys import Project
from fleet.config.syntax import shipped
from fleet.credentials import environment
from fleet.entry_points import Script
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts, role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Check, Work, Workspace
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import NO_HARNESS
from fleet.shim.snapshot.report import SnapshotRequest
from fleet.workers import utility_sandbox
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import checkpoints, earlier_merge, landed, restore, snapshot_cache, source, synced_landings
from fleet.workspaces.change_detector import ChangeDetector
from fleet.workspaces.git import Git
from fleet.workspaces.lookup import writes_to

_SNAPSHOT_SECONDS = 300
_PROMPT_CHARS = 60_000
_LANDING_PHASES = ("before_complete", "before_reintegration", "on_merge_commit")
DIFF_BYTES = 16 * 2**20
# This has each workspace's last request and report, for as long as none of its files changes.
_last_reports = ChangeDetector[tuple[SnapshotRequest, Work]]()


class Snapshot(NamedTuple):
    """Holds a workspace's updated record, its work, and the diff if that was asked for."""

    workspace: Workspace
    work: Work
    diff: str
    # Why its objects could not be stored beside those of the checkpoints.
    storage_problem: str | None = None


class _Wanted(NamedTuple):
    """Says what is to be done with a snapshot. The public functions that take these flags describe them."""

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
            super().__init__(code, f"cannot read the workspace {workspace.checkout.root}: {cause}", hint)
        self.problem = str(cause)[:500]


def sandbox(
    core: Core, folder: str, like: Worker | Workspace | None, env: Mapping[str, str]
) -> contextlib.AbstractAsyncContextManager[utility_sandbox.UtilitySandbox]:
    """Return a context that starts a utility sandbox in a folder, with the rights of the worker or workspace `like`.

    A worker also passes on its role's variables and hooks. If `like` is None or a trusted worker, the sandbox has the
    default permission profile.
    """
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
    options = SpawnOptions(
        harness=NO_HARNESS.name,
        permission_profile=profile,
        network=network,
        cwd=folder,
        kept_role=role,
        grants=grants,
        is_utility=True,
    )
    return utility_sandbox.utility_sandbox(core, options, env)


def grants_of(core: Core, worker: Worker) -> Project:
    """Return the paths, sockets, variables and hosts that a worker was granted, as far as they still exist."""
    launch, variables = worker.launch, {}
    with contextlib.suppress(OSError):  # The variables are deleted when the worker ends.
        variables = environment.saved_environment(core.paths, worker.spawn_id, "granted")
    return Project.model_construct(
        read=list(filter(os.path.exists, launch.grants.read)),
        write=[path for path in launch.grants.write if os.path.exists(path) and path != launch.cwd],
        sockets=list(filter(os.path.exists, launch.grants.sockets)),
        env=[f"{name}={value}" for name, value in variables.items()],
        allow_hosts=launch.grants.hosts if launch.network == "allowlist" else [],
    )


async def check(
    utility: utility_sandbox.UtilitySandbox, command: str, seconds: float, *, folder: str | None = None
) -> Check:
    """Run a shell command as a check, by default in the sandbox's folder. One that takes too long gets status 124."""
    change_folder = f"cd {shlex.quote(folder)} && " if folder else ""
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
            taken = await _read(core, workspace, git, wanted, env)
            if taken.work.has_unpinned_objects:
                taken = await _copy_unpinned_objects(core, taken, {**env, "PATH": git.env["PATH"]})
        is_undone = await _has_lost_landing(git, table.get(workspace.id) or workspace, taken.work)
    except (FleetError, OSError, ValueError) as error:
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
    git objects in the checkpoints' repository. The caller holds the workspace's lock.
    """
    try:
        git = source.source_git(workspace.checkout, env)
        if workspace.work and restore.is_released(core, workspace):
            taken = Snapshot(workspace, workspace.work, "")  # The user's repository has its objects.
        else:
            wanted = _Wanted(diff=diff, fetch=False, keep=keep, checkpoint=False, may_reuse=True)
            taken = await _read(core, workspace, git, wanted, env)
        is_undone = await _has_lost_landing(git, workspace, taken.work)
    except (FleetError, OSError, ValueError) as error:
        raise await _unreadable(workspace, error, env) from None
    found = {"problem": None, "work": taken.work, "is_undone": is_undone}
    return taken._replace(workspace=workspace.model_copy(update=found))


async def until_checkpointed(core: Core, workspace: Workspace) -> None:
    """Wait until the daemon has taken the snapshot that follows each turn which has ended in a workspace so far."""

    def has_caught_up() -> bool | None:
        current = core.records.store.workspaces.get(workspace.id)
        return True if current is None or current.seen >= workspace.changes else None

    await core.records.changes.until([WORKSPACES], has_caught_up)


async def _has_lost_landing(git: Git, workspace: Workspace, work: Work) -> bool:
    """Say whether this work has landed, but is no longer on any of the user's branches."""
    return work.tree in workspace.landed_trees and not await asyncio.to_thread(landed.still_has, git, workspace, work)


async def _read(core: Core, workspace: Workspace, git: Git, wanted: _Wanted, env: Mapping[str, str]) -> Snapshot:
    """Run the snapshot program in a sandbox, unless its last report still holds, and add a checkpoint that is due."""
    root = workspace.checkout.root

    def prepare() -> tuple[checkpoints.Checkpoints, SnapshotRequest, Work | None]:
        log = checkpoints.Checkpoints(core.paths, workspace, git)
        log.save_if_new()
        request = _snapshot_request(core, workspace, git, diff=wanted.diff, fetch=wanted.fetch)
        may_reuse = wanted.may_reuse and not (wanted.diff or wanted.fetch)
        return log, request, _unchanged_work(root, request, log) if may_reuse else None

    log, plain_request, unchanged = await asyncio.to_thread(prepare)
    is_edited = workspace.has_stale_snapshot and not is_in_a_turn(core, workspace)
    is_due = wanted.checkpoint and (log.lacks_a_turn or is_edited)
    if unchanged:
        if is_due:
            await asyncio.to_thread(log.note, unchanged)
        return Snapshot(workspace, unchanged, "")
    request = plain_request
    if (wanted.keep or is_due) and not wanted.fetch:
        request = request._replace(wants_bundle=True, stored_snapshot=log.stored_snapshot)
    # The report is only as good as the git that makes it, so that must not be one from the project's own folders.
    async with _reader(core, workspace, {**env, "PATH": git.env["PATH"]}) as utility:
        async with snapshot_cache.lent_to(core, utility, workspace.id):
            if not workspace.checkout.is_remote:  # This host has only an empty folder for a remote workspace.
                await asyncio.to_thread(_last_reports.watch, root)
            await run_program(core, utility, request._asdict(), owner=workspace.checkout.owner)
        folder = await utility.end()
        with open_output(folder / "work.json") as file:
            work = Work.model_validate_json(file.read(2**20))
        text, problem = "", None
        if wanted.diff:
            with open_output(folder / "diff") as file:
                text = file.read(DIFF_BYTES).decode(errors="replace")
        if wanted.keep or is_due:
            problem = await asyncio.to_thread(_keep, log, bundle=folder / "bundle", work=work)
        if is_due:
            await asyncio.to_thread(log.note, work, problem=problem)
        if wanted.fetch and work.snapshot != work.since:
            await asyncio.to_thread(_fetch, git, workspace.id, bundle=folder / "bundle", work=work)
    await asyncio.to_thread(_last_reports.remember, root, (plain_request, work))
    return Snapshot(workspace, work, text, problem)


def _unchanged_work(root: str, request: SnapshotRequest, log: checkpoints.Checkpoints) -> Work | None:
    """Return a workspace's last report, if its files and the request are the same and the objects are stored."""
    last = _last_reports.recall(root)
    if last is None:
        return None
    last_request, work = last
    return work if last_request == request and work.snapshot in (work.since, log.stored_snapshot) else None


async def _copy_unpinned_objects(core: Core, taken: Snapshot, env: Mapping[str, str]) -> Snapshot:
    """Copy into a workspace the objects that it borrows and the user's `git gc` could prune.

    If that fails, the work keeps its warning, and the next snapshot tries again.
    """
    workspace = taken.workspace
    try:
        async with sandbox(core, workspace.checkout.root, workspace, env) as utility:
            await run_program(core, utility, {"bases": workspace.bases}, "copy-objects", owner=workspace.checkout.owner)
    except FleetError:
        return taken
    return taken._replace(work=taken.work.model_copy(update={"has_unpinned_objects": False}))


async def run_program(
    core: Core, utility: utility_sandbox.UtilitySandbox, request: object, *job: str, owner: str
) -> None:
    """Run the snapshot program in a sandbox, and raise an error with its output if it fails."""
    command = shlex.join([*await core.runner.script_command(Script.SNAPSHOT), json.dumps(request), *job])
    exit_code, output = await utility.run(command, _SNAPSHOT_SECONDS)
    if exit_code:
        raise FleetError(ErrorCode.GIT, output.strip()[-500:], f"look at it with `agent_fleet shell {owner}`")


def is_in_a_turn(core: Core, workspace: Workspace) -> bool:
    """Say whether a worker that can write to the workspace is in the middle of a turn."""
    workers = core.records.workers
    return any(writes_to(worker, workspace) and workers.has_unfinished_turn(worker) for worker in workers.awake())


def _keep(log: checkpoints.Checkpoints, *, bundle: Path, work: Work) -> str | None:
    """Store a snapshot's git objects in the checkpoints' repository. Return None, or the reason why that failed."""
    if work.snapshot in (work.since, log.stored_snapshot):
        return None
    try:
        with _open_pack(bundle) as pack:
            log.store(pack, work)
    except (FleetError, OSError, ValueError) as error:
        return str(error)[-300:]
    return None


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


async def offer_base(core: Core, workspace: Workspace, *, target: str, commit: str, env: Mapping[str, str]) -> None:
    """Point the workspace's `origin/TARGET` at a newer commit of the target, for its worker to merge."""
    git = source.source_git(workspace.checkout, env)
    await asyncio.to_thread(git.pin, workspace.id, commit)
    await asyncio.to_thread(git.fetch_files_of, commit)
    await asyncio.to_thread(synced_landings.note, git, core.records.store.workspaces[workspace.id], commit)
    older_bases = [base for base in workspace.bases if base != commit]
    core.records.store.workspaces.update(workspace.id, bases=[*older_bases, commit])
    async with sandbox(core, workspace.checkout.root, workspace, env) as utility:
        exit_code, output = await utility.run(
            shlex.join(["git", "update-ref", f"refs/remotes/origin/{target}", commit])
        )
    if exit_code:
        message = f"cannot give the workspace the new tip of {target}: {output.strip()[-500:]}"
        raise FleetError(ErrorCode.GIT, message, f"look at it with `agent_fleet shell {workspace.checkout.owner}`")


@contextlib.asynccontextmanager
async def _reader(
    core: Core, workspace: Workspace, env: Mapping[str, str]
) -> AsyncIterator[utility_sandbox.UtilitySandbox]:
    """Start a sandbox that can read a workspace, and cannot write to it."""
    read_only = {"permission_profile": "review-readonly", "network": "open" if workspace.network == "open" else "none"}
    async with sandbox(core, workspace.checkout.root, workspace.model_copy(update=read_only), env) as utility:
        yield utility


def open_output(path: Path) -> BinaryIO:
    """Open a plain file that a sandbox has written, and refuse a link.

    The file is unbuffered, so that a child process can go on reading from our position in it.
    """
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError(f"its {path.name} is not a plain file")
    return open(path, "rb", buffering=0)


@contextlib.contextmanager
def _open_pack(bundle: Path) -> Iterator[BinaryIO]:
    """Open a bundle at the start of its pack."""
    with open_output(bundle) as file:
        file.seek(file.read(4096).index(b"\n\n") + 2)
        yield file


def _fetch(git: Git, workspace_id: str, *, bundle: Path, work: Work) -> None:
    """Put a bundle's objects into the user's repository. `git fetch` would check them only from git 2.46 on."""
    with _open_pack(bundle) as pack:
        git("index-pack", "--strict", "--stdin", stdin=pack)
    if git.commit_of(work.snapshot) != work.snapshot or git.tree_of(work.snapshot) != work.tree:
        raise ValueError("its bundle does not hold the work that it reported")
    git.pin(workspace_id, work.snapshot)
