"""Works out what is due to be deleted, and deletes it. One failure does not stop the other deletions."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.hosts.registry import Host
from fleet.maintenance import host_cleanup
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import trim_log
from fleet.reconcile import lease
from fleet.routing.options import SpawnOptions
from fleet.routing.route import READ_ONLY_PROFILE
from fleet.runner.interface import FolderKind
from fleet.runner.remote.connection import HostConnection
from fleet.settings.harnesses import NO_HARNESS
from fleet.workers import host_deletions
from fleet.workers.core import Core
from fleet.workers.deletion import forget as delete_record
from fleet.workers.deletion import prove_gone, reclaim_space
from fleet.workers.utility_sandbox import utility_sandbox
from fleet.workspaces import delete, release
from fleet.workspaces.lookup import occupants_of
from fleet.workspaces.remote import leftovers

_DAY_SECONDS = 86400
# Any more deletions than this wait for the next cleanup.
_MAX_DELETIONS = 500
# The flags are spelled out, because the repository's own settings could hide a change.
_DIRTY_CHECK = "git status --porcelain --untracked-files=normal --ignore-submodules=none 2>/dev/null"

Kind = Literal["worker", "record", "workspace", "job", "folder", "cache"]
WorkerFilter = Callable[[Worker], bool]


class Deletion(NamedTuple):
    """Describes one thing that is due to be deleted. `run` deletes it, and may return a list of warnings."""

    kind: Kind
    name: str
    reason: str
    run: Callable[[], Awaitable[object]]


class Outcome(NamedTuple):
    """Says what became of a deletion. After a failure, `reason` is its cause and `hint` is its fix."""

    kind: Kind
    name: str
    status: Literal["planned", "done", "failed", "unknown"]
    reason: str
    warnings: list[str]
    hint: str = ""


class _FolderRule(NamedTuple):
    """Says when a kind of folder may be deleted: once it is unused, and has not changed for `seconds`."""

    kind: Kind
    folders: FolderKind
    seconds: float
    is_unused: Callable[[Path], bool]
    reason: str


async def plan(core: Core, is_mine: WorkerFilter) -> list[Deletion]:
    """Return all that is due to be deleted. Of the workers, only those that pass `is_mine` are considered."""
    if fault := core.config_cache.fault:  # A broken config might set a longer retention than the last good one did.
        raise fault
    deletions = list(_expired_workers(core, is_mine))
    deletions += await _old_records(core, is_mine)
    deletions += _landed_workspaces(core, is_mine, skipped_owners={each.name for each in deletions})
    deletions += await _orphan_workspaces(core)
    deletions += _old_jobs(core)
    deletions += await _unused_folders(core)
    for of_host in await asyncio.gather(*(_unused_folders_on(core, each) for each in core.hosts.connections())):
        deletions += of_host
    return deletions[:_MAX_DELETIONS]


async def carry_out(core: Core, deletions: list[Deletion], *, execute: bool) -> list[Outcome]:
    """Run each deletion and return what became of it. Without `execute`, each is only reported as planned."""
    if not execute:
        return [Outcome(each.kind, each.name, status="planned", reason=each.reason, warnings=[]) for each in deletions]
    outcomes = [await _run(each) for each in deletions]
    await core.runner.empty_quarantine()
    await core.runner.remove_old_gateways()
    await reclaim_space(core)
    return outcomes


async def forget(core: Core, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a worker's private workspace and then its record, and return any warnings."""
    warnings = await delete.delete_owned_workspace(core, worker, env, discard=discard)
    await delete_record(core, worker)
    return [*warnings, *await host_deletions.delete_soon(core, worker)]


async def trim(core: Core) -> None:
    """Cut the database's history and the log files back to their limits."""
    core.records.store.trim()
    await asyncio.to_thread(trim_log, core.paths.daemon_log)
    await core.runner.trim_shim_logs()


async def _run(deletion: Deletion) -> Outcome:
    kind, name = deletion.kind, deletion.name
    try:
        result = await deletion.run()
    except FleetError as error:
        is_unknown = error.code == ErrorCode.SYSTEMD
        return Outcome(
            kind, name, status="unknown" if is_unknown else "failed", reason=str(error), warnings=[], hint=error.hint
        )
    except OSError as error:
        return Outcome(kind, name, status="failed", reason=str(error), warnings=[])
    warnings = result if isinstance(result, list) else []
    return Outcome(kind, name, status="done", reason=deletion.reason, warnings=warnings)


def _expired_workers(core: Core, is_mine: WorkerFilter) -> Iterator[Deletion]:
    """Yield the workers whose leases have run out. The daemon is stopping them already, so a cleanup only waits."""
    for worker in filter(is_mine, core.records.store.awake_workers()):
        expiry = lease.expiry(worker, core.config_cache.config)
        if expiry is not None and expiry <= time.monotonic():
            wait = functools.partial(core.records.workers.until_ended, worker)
            yield Deletion("worker", worker.id, "its lease has run out", run=wait)


async def _old_records(core: Core, is_mine: WorkerFilter) -> list[Deletion]:
    """Return the records of the workers that have been ended or hibernated for longer than their retention."""
    config, store = core.config_cache.config, core.records.store
    shortest_days = min(config.stopped_worker_retention_days, config.dirty_stopped_worker_retention_days)
    dirty_folders: dict[str, bool | None] = {}
    unread_senders = store.mail.senders_of_unread()
    deletions: list[Deletion] = []
    for worker in filter(is_mine, store.workers_at_rest_before(time.time() - shortest_days * _DAY_SECONDS)):
        if len(deletions) == _MAX_DELETIONS:
            break
        reason = await _reason_to_forget(core, worker, dirty_folders, has_unread_mail=worker.id in unread_senders)
        if reason:
            deletions.append(
                Deletion("record", worker.id, reason, run=functools.partial(_stop_and_forget, core, worker))
            )
    return deletions


async def _reason_to_forget(
    core: Core, worker: Worker, dirty_folders: dict[str, bool | None], *, has_unread_mail: bool
) -> str | None:
    """Return why a worker's record should be deleted, or None to keep it. `dirty_folders` caches `_is_dirty`."""
    config, store, folder = core.config_cache.config, core.records.store, worker.launch.cwd
    if store.is_claimed(worker) or worker.launch.is_utility:
        return "its deletion was cut short"
    of_projects = (name for project in config.projects.values() for name in project.agents.persistent)
    is_permanent = worker.id in {*config.workers, *of_projects} or (
        worker.launch.persistent and worker.ended_at is None
    )
    if is_permanent or not config.prune_stopped_workers_on_cleanup:
        return None
    clean_days = config.stopped_worker_retention_days
    dirty_days = config.dirty_stopped_worker_retention_days
    age_days = (time.time() - (worker.ended_at or worker.hibernated_at or 0)) / _DAY_SECONDS
    if has_unread_mail and age_days < dirty_days:  # The mail that it sent would be deleted with it.
        return None
    if worker.launch.checkout:  # A private workspace that holds work keeps its worker's record, however old.
        workspace = store.workspace_of(worker) if worker.owns_checkout else None
        if age_days < clean_days or (workspace and await _is_needed(core, workspace)):
            return None
        dirty_folders[folder] = False
    if age_days < max(clean_days, dirty_days) and folder not in dirty_folders:
        dirty_folders[folder] = await _is_dirty(core, folder)
    days = clean_days if dirty_folders.get(folder) is False else dirty_days
    return f"it has been {worker.state} for over {days:g} days" if age_days >= days else None


async def _is_dirty(core: Core, folder: str) -> bool | None:
    """Return whether a checkout has uncommitted changes, or None if git cannot tell.

    Git runs in a sandbox, since it obeys the repository's config, and a worker may have written that.
    """
    options = SpawnOptions(harness=NO_HARNESS.name, permission_profile=READ_ONLY_PROFILE, cwd=folder, is_utility=True)
    try:
        async with utility_sandbox(core, options, core.config_cache.env) as sandbox:
            status = await sandbox.run(_DIRTY_CHECK)
    except FleetError:
        return None
    return bool(status.output) if status.exit_code == 0 else None


async def _stop_and_forget(core: Core, worker: Worker) -> list[str]:
    """Forget a worker whose retention is over. A hibernated worker is stopped first."""
    workers = core.records.workers
    if worker.ended_at is None:
        current = workers.current(worker)
        if current.hibernated_at != worker.hibernated_at or not workers.is_at_rest(current):
            raise FleetError(ErrorCode.NOT_RUNNING, "it has been woken meanwhile")
        workers.begin_stop(current, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="it hibernated for too long"))
        await workers.until_ended(worker)
    return await forget(core, worker, core.config_cache.env, discard=False)


async def _is_needed(core: Core, workspace: Workspace) -> bool:
    """Return whether a workspace is in use or holds work.

    A workspace whose last snapshot had work is not read again. That would start a sandbox at every cleanup, for ever.
    """
    if occupants_of(core.records.store, workspace):
        return True
    if workspace.unlanded_work and not workspace.problem and delete.may_hold_work(core, workspace):
        return True
    return bool(await delete.unlanded_work(core, workspace, core.config_cache.env))


def _landed_workspaces(core: Core, is_mine: WorkerFilter, *, skipped_owners: set[str]) -> Iterator[Deletion]:
    """Yield a deletion for the workspace of each ended worker whose work has landed."""
    store = core.records.store
    for workspace in store.workspaces.all():
        owner = store.worker(workspace.checkout.owner) if release.is_due(core, workspace) else None
        if owner and owner.id not in skipped_owners and is_mine(owner) and store.workspace_of(owner) == workspace:
            run = functools.partial(release.release, core, workspace.id, core.config_cache.env)
            reason = "its work has landed; a resume makes it again"
            yield Deletion("workspace", workspace.checkout.root, reason, run=run)


async def _orphan_workspaces(core: Core) -> list[Deletion]:
    """Return the workspaces that no worker owns, because a spawn or a landing's checks were cut short."""
    store = core.records.store
    seconds = 60 * core.config_cache.config.orphan_runtime_retention_minutes
    deletions = []
    for workspace in store.workspaces.all():
        checkout = workspace.checkout
        owner = store.worker(checkout.owner)
        is_owned = owner and owner.launch.checkout and owner.launch.checkout.id == workspace.id
        if is_owned or workspace.made_at > time.time() - seconds:
            continue
        if checkout.is_scratch:
            # A landing, alone or as part of a pipeline, runs its checks in a scratch workspace.
            is_due = not any(job.kind in ("landing", "pipeline") and job.state == "active" for job in store.jobs.open())
        else:
            is_due = not await _is_needed(core, workspace)
        if is_due:
            run = functools.partial(
                delete.delete_if_safe, core, workspace, core.config_cache.env, discard=checkout.is_scratch
            )
            deletions.append(Deletion("workspace", checkout.root, "no worker has it, and it holds no work", run=run))
    return deletions


def _old_jobs(core: Core) -> Iterator[Deletion]:
    """Yield a deletion for each job that ended more than `dirtyStoppedWorkerRetentionDays` ago."""
    store = core.records.store
    days = core.config_cache.config.dirty_stopped_worker_retention_days

    async def delete_job(job_id: str) -> None:
        with store.transaction():
            if not store.jobs[job_id].is_open:
                for step in store.steps.of(job_id):
                    store.steps.delete(step.id)
                store.jobs.delete(job_id)

    for job in store.jobs.all():
        if not job.is_open and (job.ended_at or 0) < time.time() - days * _DAY_SECONDS:
            yield Deletion("job", job.id, f"it ended over {days:g} days ago", run=functools.partial(delete_job, job.id))


async def _unused_folders(core: Core) -> list[Deletion]:
    """Return the folders of runs, conversations and package caches that no worker has used for long enough."""
    deletions = []
    for rule in _folder_rules(core):
        for path in await core.runner.old_folders(rule.folders, rule.seconds):
            if rule.is_unused(path):
                run = functools.partial(_delete_folder, core, path, rule.is_unused)
                deletions.append(Deletion(rule.kind, str(path), rule.reason, run=run))
    return deletions


async def _unused_folders_on(core: Core, connection: HostConnection) -> list[Deletion]:
    """Return a deletion for each unused folder on another host. Each deletion is named `HOST:PATH`."""
    rules = _folder_rules(core, connection.host)
    found = await asyncio.gather(*(host_cleanup.old_folders(connection, rule.folders, rule.seconds) for rule in rules))
    deletions = []
    for rule, paths in zip(rules, found, strict=True):
        for path in filter(rule.is_unused, paths):
            run = functools.partial(host_cleanup.delete_folder, connection, rule.folders, path, rule.is_unused)
            deletions.append(Deletion(rule.kind, f"{connection.host.name}:{path}", rule.reason, run=run))
    mirror_seconds = core.config_cache.config.stopped_worker_retention_days * _DAY_SECONDS
    deletions += (Deletion(*each) for each in await leftovers.find(core, connection, mirror_seconds=mirror_seconds))
    return deletions


def _folder_rules(core: Core, host: Host | None = None) -> list[_FolderRule]:
    paths, store, config = core.paths, core.records.store, core.config_cache.config

    def is_unused_run(path: Path) -> bool:
        return not store.is_live(path.name)

    def is_unused_conversation(path: Path) -> bool:
        worker = store.worker(path.parent.name)
        return worker is None or worker.conversation.id != path.name

    def is_unused_cache(path: Path) -> bool:
        # On another host, a cache is named after the repository's mirror.
        in_use = (str(host.layout.mirror_of(each)) if host else each for each in store.live_repositories())
        return path.name not in {paths.cache_folder(repository).name for repository in in_use}

    runs = _FolderRule(
        kind="folder",
        folders="run",
        seconds=60 * config.orphan_runtime_retention_minutes,
        is_unused=is_unused_run,
        reason="its run has no record",
    )
    conversations = _FolderRule(
        kind="folder",
        folders="conversation",
        seconds=config.dirty_stopped_worker_retention_days * _DAY_SECONDS,
        is_unused=is_unused_conversation,
        reason="no worker has this conversation",
    )
    caches = _FolderRule(
        kind="cache",
        folders="cache",
        seconds=config.stopped_worker_retention_days * _DAY_SECONDS,
        is_unused=is_unused_cache,
        reason="no worker has used it lately",
    )
    return [runs, conversations, caches] if config.prune_stopped_workers_on_cleanup else [runs, caches]


async def _delete_folder(core: Core, path: Path, is_unused: Callable[[Path], bool]) -> None:
    paths = core.paths
    await prove_gone(core, paths.worker_unit("*", path.name))
    if not is_unused(path):
        raise FleetError(ErrorCode.NOT_EMPTY, "it has come into use meanwhile")
    is_run_folder = path.parent == paths.run_folder("") and path.resolve() == path
    # The runtime folder is on another file system than the quarantine.
    if is_run_folder or not path.is_relative_to(paths.state):
        await core.runner.delete_run_folder(path)
    else:
        core.runner.quarantine(path)
        core.records.store.delete_transcript(path.name)
