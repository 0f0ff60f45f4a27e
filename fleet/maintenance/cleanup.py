"""What is due to be cleaned up, and doing it. One failure doesn't stop the rest."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import tail
from fleet.reconcile import lease
from fleet.routing.route import SpawnOptions
from fleet.settings.harnesses import NO_HARNESS
from fleet.wire import Json
from fleet.workers import deletion, utility_sandbox
from fleet.workers.core import Core
from fleet.workspaces import delete as workspaces_delete

_DAY, _LOG_BYTES = 86400, 2**20
# The rest wait for the next cleanup.
_AT_ONCE = 500
# The repository's own settings could hide a change.
_DIRTY_CHECK = "git status --porcelain --untracked-files=normal --ignore-submodules=none 2>/dev/null"

one_at_a_time = asyncio.Lock()


class Item(NamedTuple):
    # worker, record, workspace, job, folder or cache.
    kind: str
    name: str
    why: str
    # It may return a list of warnings.
    do: Callable[[], Awaitable[object]]


async def plan(core: Core, is_mine: Callable[[Worker], bool]) -> list[Item]:
    config, records = core.config_cache.config, core.records
    if core.config_cache.fault:  # The retention that the user meant might be longer than the one that we know.
        raise core.config_cache.fault
    items = []
    for worker in filter(is_mine, records.store.awake_workers()):
        if (end := lease.expiry(worker, config)) is not None and end <= time.monotonic():
            ended = functools.partial(records.workers.until_ended, worker)  # The daemon is stopping it already.
            items.append(Item("worker", worker.id, "its lease has run out", ended))
    shortest = min(config.stopped_worker_retention_days, config.dirty_stopped_worker_retention_days)
    dirt: dict[str, bool | None] = {}
    unheard = records.store.mail.senders_of_unread()
    for worker in filter(is_mine, records.store.workers_at_rest_before(time.time() - shortest * _DAY)):
        if len(items) < _AT_ONCE and (why := await _why_it_goes(core, worker, dirt, worker.id in unheard)):
            items.append(Item("record", worker.id, why, functools.partial(_forget, core, worker)))
    items += _landed_workspaces(core, is_mine, {item.name for item in items})
    return [
        *items,
        *[each async for each in _workspaces(core)],
        *_jobs(core),
        *_folders(core, await core.runner.run_folders()),
    ][:_AT_ONCE]


async def carry_out(core: Core, items: list[Item], *, execute: bool) -> list[Json]:
    report = []
    for item in items:
        status, why, warnings = "planned", item.why, list[str]()
        if execute:
            try:
                result = await item.do()
                status, warnings = "done", result if isinstance(result, list) else []
            except (FleetError, OSError) as error:
                status, why = "unknown" if getattr(error, "code", "") == "systemd" else "failed", str(error)
        report.append({"kind": item.kind, "name": item.name, "status": status, "reason": why, "warnings": warnings})
    if execute:
        await core.runner.empty_quarantine()
        await deletion.reclaim_space(core)
    return report


def trim(core: Core) -> None:
    core.records.store.trim()
    for log in (core.paths.daemon_log, *core.paths.run_folder("").glob("*/shim.log")):
        with contextlib.suppress(OSError):
            if log.stat().st_size > _LOG_BYTES:  # In place, since its writer appends to it.
                log.write_text(tail(log, 50) + "\n")


async def _why_it_goes(core: Core, worker: Worker, dirt: dict[str, bool | None], is_unheard: bool) -> str | None:
    config, folder = core.config_cache.config, worker.launch.cwd
    if core.records.store.is_claimed(worker) or worker.launch.is_utility:
        return "its deletion was cut short"
    is_standing = worker.id in config.workers or (worker.launch.persistent and worker.ended_at is None)
    if is_standing or not config.prune_stopped_workers_on_cleanup:
        return None
    clean_days, dirty_days = config.stopped_worker_retention_days, config.dirty_stopped_worker_retention_days
    age = (time.time() - (worker.ended_at or worker.hibernated_at or 0)) / _DAY
    if is_unheard and age < dirty_days:  # Its letters would go with it.
        return None
    if worker.launch.checkout:  # A private workspace that holds work keeps its worker's record, however old.
        row = core.records.store.workspace_of(worker) if worker.owns_checkout else None
        if age < clean_days or (row and await _is_needed(core, row)):
            return None
        dirt[folder] = False
    if age < max(clean_days, dirty_days) and folder not in dirt:
        dirt[folder] = await _is_dirty(core, folder)
    days = clean_days if dirt.get(folder) is False else dirty_days
    return f"it has been {worker.state} for over {days:g} days" if age >= days else None


async def _is_dirty(core: Core, workspace: str) -> bool | None:
    """In a sandbox, since git runs what the repository's config says, and a worker may have written that."""
    options = SpawnOptions(
        harness=NO_HARNESS.name, permission_profile="review-readonly", cwd=workspace, is_utility=True
    )
    try:
        async with utility_sandbox.utility_sandbox(core, options, core.config_cache.env) as trial:
            tried = await trial.run(_DIRTY_CHECK)
    except FleetError:
        return None
    return bool(tried.output) if tried.exit_code == 0 else None


async def _forget(core: Core, worker: Worker) -> list[str]:
    records = core.records
    if worker.ended_at is None:
        now = records.workers.current(worker)
        if now.hibernated_at != worker.hibernated_at or not records.workers.is_at_rest(now):
            raise FleetError(ErrorCode.NOT_RUNNING, "it has been woken meanwhile")
        records.workers.begin_stop(
            now, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="it hibernated for too long")
        )
        await records.workers.until_ended(worker)
    return await forget(core, worker, core.config_cache.env, discard=False)


async def forget(core: Core, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a worker's private workspace and then its record, and return any warnings."""
    warnings = await workspaces_delete.delete_owned_workspace(core, worker, env, discard=discard)
    await deletion.forget(core, worker)
    return warnings


async def _is_needed(core: Core, row: Workspace) -> bool:
    """One that was last seen with work is not looked at again: that would be a sandbox at every cleanup, for ever."""
    is_kept = workspaces_delete.users(core, row) or (
        row.unlanded_work and not row.problem and workspaces_delete.may_hold_work(core, row)
    )
    return bool(is_kept or await workspaces_delete.unlanded_work(core, row, core.config_cache.env))


def _landed_workspaces(core: Core, is_mine: Callable[[Worker], bool], going: set[str]) -> Iterator[Item]:
    """Yield the folders of ended workers whose work has landed, but for the workers that are `going` altogether."""
    store = core.records.store
    for row in store.workspaces.all():
        owner = store.worker(row.checkout.owner) if workspaces_delete.is_due_for_release(core, row) else None
        if owner and owner.id not in going and is_mine(owner) and store.workspace_of(owner) == row:
            release = functools.partial(workspaces_delete.release, core, row.id, core.config_cache.env)
            yield Item("workspace", row.checkout.root, "its work has landed; a resume makes it again", release)


async def _workspaces(core: Core) -> AsyncIterator[Item]:
    """Those whose spawn or whose checks were cut short."""
    store, seconds = core.records.store, 60 * core.config_cache.config.orphan_runtime_retention_minutes
    for row in store.workspaces.all():
        owner = store.worker(row.checkout.owner)
        is_owned = owner and owner.launch.checkout and owner.launch.checkout.id == row.id
        if is_owned or row.made_at > time.time() - seconds:
            continue
        if row.checkout.is_scratch:
            is_due = not any(job.kind != "drain" and job.state == "active" for job in store.jobs.open())
        else:
            is_due = not await _is_needed(core, row)
        if is_due:
            delete = functools.partial(
                workspaces_delete.dispose, core, row, core.config_cache.env, discard=row.checkout.is_scratch
            )
            yield Item("workspace", row.checkout.root, "no worker has it, and it holds no work", delete)


def _jobs(core: Core) -> Iterator[Item]:
    store, days = core.records.store, core.config_cache.config.dirty_stopped_worker_retention_days

    async def delete(job_id: str) -> None:
        with store.transaction():
            if not store.jobs[job_id].is_open:
                for step in store.steps.of(job_id):
                    store.steps.delete(step.id)
                store.jobs.delete(job_id)

    for job in store.jobs.all():
        if not job.is_open and (job.ended_at or 0) < time.time() - days * _DAY:
            yield Item("job", job.id, f"it ended over {days:g} days ago", functools.partial(delete, job.id))


def _folders(core: Core, run_folders: list[Path]) -> Iterator[Item]:
    paths, store, config = core.paths, core.records.store, core.config_cache.config
    orphan_seconds = 60 * config.orphan_runtime_retention_minutes

    def is_unused_run(path: Path) -> bool:
        return not store.is_live(path.name)

    def is_unused_conversation(path: Path) -> bool:
        return (worker := store.worker(path.parent.name)) is None or worker.conversation.id != path.name

    def is_unused_cache(path: Path) -> bool:
        return path not in {paths.cache_folder(repository) for repository in store.live_repositories()}

    async def delete(path: Path, is_unused: Callable[[Path], bool]) -> None:
        await deletion.prove_gone(core, paths.worker_unit("*", path.name))
        if not is_unused(path):
            raise FleetError(ErrorCode.NOT_EMPTY, "it has come into use meanwhile")
        if path.parent == paths.run_folder("") and path.resolve() == path:
            await core.runner.delete_run_folder(path)
        elif path.is_relative_to(paths.state):
            core.runner.quarantine(path)
            store.delete_transcript(path.name)
        else:  # In the runtime folder, which is another file system.
            await core.runner.delete_run_folder(path)

    runs = [*run_folders, *paths.spawn_folder("").glob("*")]
    conversations = paths.state.glob("workers/*/*") if config.prune_stopped_workers_on_cleanup else []
    for kind, folders, seconds, is_unused, why in (
        ("folder", runs, orphan_seconds, is_unused_run, "its run has no record"),
        (
            "folder",
            conversations,
            config.dirty_stopped_worker_retention_days * _DAY,
            is_unused_conversation,
            "no worker has this conversation",
        ),
        (
            "cache",
            paths.state.glob("caches/*"),
            config.stopped_worker_retention_days * _DAY,
            is_unused_cache,
            "no worker has used it lately",
        ),
    ):
        for path in folders:
            if os.lstat(path).st_mtime < time.time() - seconds and is_unused(path):
                yield Item(kind, str(path), why, functools.partial(delete, path, is_unused))
