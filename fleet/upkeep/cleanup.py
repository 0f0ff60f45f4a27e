"""What is due to be cleaned up, and doing it. One failure doesn't stop the rest."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.catalog import NO_HARNESS
from fleet.errors import FleetError
from fleet.paths import delete_tree, tail
from fleet.routing.route import Wishes
from fleet.store.records import Reason, Worker
from fleet.store.states import State
from fleet.store.workspaces import Workspace
from fleet.wire import Json
from fleet.workers import disposal, errands, keepsakes, lease
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import keeping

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


async def plan(fleet: Supervisor, is_mine: Callable[[Worker], bool]) -> list[Item]:
    config, ledger = fleet.policy.config, fleet.ledger
    if fleet.policy.fault:  # The retention that the user meant might be longer than the one that we know.
        raise fleet.policy.fault
    items = []
    for worker in filter(is_mine, ledger.store.awake_workers()):
        if (end := lease.expiry(worker, config)) is not None and end <= ledger.tick():
            ended = functools.partial(ledger.until_ended, worker)  # The daemon is stopping it already.
            items.append(Item("worker", worker.id, "its lease has run out", ended))
    shortest = min(config.stopped_worker_retention_days, config.dirty_stopped_worker_retention_days)
    dirt: dict[str, bool | None] = {}
    unheard = ledger.store.mail.senders_of_unread()
    for worker in filter(is_mine, ledger.store.workers_at_rest_before(ledger.now() - shortest * _DAY)):
        if len(items) < _AT_ONCE and (why := await _why_it_goes(fleet, worker, dirt, worker.id in unheard)):
            items.append(Item("record", worker.id, why, functools.partial(_forget, fleet, worker)))
    items += _landed_workspaces(fleet, is_mine, {item.name for item in items})
    return [*items, *[each async for each in _workspaces(fleet)], *_jobs(fleet), *_folders(fleet)][:_AT_ONCE]


async def carry_out(fleet: Supervisor, items: list[Item], *, execute: bool) -> list[Json]:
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
        await disposal.empty_quarantine(fleet.home)
        await disposal.reclaim_space(fleet)
    return report


def trim(fleet: Supervisor) -> None:
    fleet.ledger.store.trim()
    for log in (fleet.home.daemon_log, *fleet.home.run_folder("").glob("*/shim.log")):
        with contextlib.suppress(OSError):
            if log.stat().st_size > _LOG_BYTES:  # In place, since its writer appends to it.
                log.write_text(tail(log, 50) + "\n")


async def _why_it_goes(fleet: Supervisor, worker: Worker, dirt: dict[str, bool | None], is_unheard: bool) -> str | None:
    config, folder = fleet.policy.config, worker.launch.cwd
    if fleet.ledger.store.is_claimed(worker) or worker.launch.is_trial:
        return "its deletion was cut short"
    is_standing = worker.id in config.workers or (worker.launch.persistent and worker.ended_at is None)
    if is_standing or not config.prune_stopped_workers_on_cleanup:
        return None
    clean_days, dirty_days = config.stopped_worker_retention_days, config.dirty_stopped_worker_retention_days
    age = (fleet.ledger.now() - (worker.ended_at or worker.hibernated_at or 0)) / _DAY
    if is_unheard and age < dirty_days:  # Its letters would go with it.
        return None
    if worker.launch.checkout:  # A private workspace that holds work keeps its worker's record, however old.
        row = fleet.ledger.store.workspace_of(worker) if worker.owns_checkout else None
        if age < clean_days or (row and await _is_needed(fleet, row)):
            return None
        dirt[folder] = False
    if age < max(clean_days, dirty_days) and folder not in dirt:
        dirt[folder] = await _is_dirty(fleet, folder)
    days = clean_days if dirt.get(folder) is False else dirty_days
    return f"it has been {worker.state} for over {days:g} days" if age >= days else None


async def _is_dirty(fleet: Supervisor, workspace: str) -> bool | None:
    """In a sandbox, since git runs what the repository's config says, and a worker may have written that."""
    wishes = Wishes(harness=NO_HARNESS.name, permission_profile="review-readonly", cwd=workspace, is_trial=True)
    try:
        async with errands.trial(fleet, wishes, fleet.policy.env) as trial:
            tried = await trial.run(_DIRTY_CHECK)
    except FleetError:
        return None
    return bool(tried.output) if tried.exit_code == 0 else None


async def _forget(fleet: Supervisor, worker: Worker) -> list[str]:
    ledger = fleet.ledger
    if worker.ended_at is None:
        now = ledger.current(worker)
        if now.hibernated_at != worker.hibernated_at or not ledger.is_at_rest(now):
            raise FleetError("not_running", "it has been woken meanwhile")
        ledger.begin_stop(now, State.STOPPED, Reason(code="stopped", message="it hibernated for too long"))
        await ledger.until_ended(worker)
    return await forget(fleet, worker, fleet.policy.env, discard=False)


async def forget(fleet: Supervisor, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a worker's private workspace and then its record, and return any warnings."""
    warnings = await keeping.dispose_of(fleet, worker, env, discard=discard)
    await disposal.forget(fleet, worker)
    return warnings


async def _is_needed(fleet: Supervisor, row: Workspace) -> bool:
    """One that was last seen with work is not looked at again: that would be a sandbox at every cleanup, for ever."""
    is_kept = keeping.users(fleet, row) or (row.at_stake and not row.problem and keeping.may_hold_work(fleet, row))
    return bool(is_kept or await keeping.at_stake(fleet, row, fleet.policy.env))


def _landed_workspaces(fleet: Supervisor, is_mine: Callable[[Worker], bool], going: set[str]) -> Iterator[Item]:
    """Yield the folders of ended workers whose work has landed, but for the workers that are `going` altogether."""
    store = fleet.ledger.store
    for row in store.workspaces.all():
        owner = store.worker(row.checkout.owner) if keeping.is_due_for_release(fleet, row) else None
        if owner and owner.id not in going and is_mine(owner) and store.workspace_of(owner) == row:
            release = functools.partial(keeping.release, fleet, row.id, fleet.policy.env)
            yield Item("workspace", row.checkout.root, "its work has landed; a resume makes it again", release)


async def _workspaces(fleet: Supervisor) -> AsyncIterator[Item]:
    """Those whose spawn or whose checks were cut short."""
    store, seconds = fleet.ledger.store, 60 * fleet.policy.config.orphan_runtime_retention_minutes
    for row in store.workspaces.all():
        owner = store.worker(row.checkout.owner)
        is_owned = owner and owner.launch.checkout and owner.launch.checkout.id == row.id
        if is_owned or row.made_at > fleet.ledger.now() - seconds:
            continue
        if row.checkout.is_scratch:
            is_due = not any(job.kind != "drain" and job.state == "active" for job in store.jobs.open())
        else:
            is_due = not await _is_needed(fleet, row)
        if is_due:
            delete = functools.partial(keeping.dispose, fleet, row, fleet.policy.env, discard=row.checkout.is_scratch)
            yield Item("workspace", row.checkout.root, "no worker has it, and it holds no work", delete)


def _jobs(fleet: Supervisor) -> Iterator[Item]:
    store, days = fleet.ledger.store, fleet.policy.config.dirty_stopped_worker_retention_days

    async def delete(job_id: str) -> None:
        with store.transaction():
            if not store.jobs[job_id].is_open:
                for step in store.steps.of(job_id):
                    store.steps.delete(step.id)
                store.jobs.delete(job_id)

    for job in store.jobs.all():
        if not job.is_open and (job.ended_at or 0) < fleet.ledger.now() - days * _DAY:
            yield Item("job", job.id, f"it ended over {days:g} days ago", functools.partial(delete, job.id))


def _folders(fleet: Supervisor) -> Iterator[Item]:
    home, store, config = fleet.home, fleet.ledger.store, fleet.policy.config
    orphan_seconds = 60 * config.orphan_runtime_retention_minutes

    def is_unused_run(path: Path) -> bool:
        return not store.is_live(path.name)

    def is_unused_conversation(path: Path) -> bool:
        return (worker := store.worker(path.parent.name)) is None or worker.conversation.id != path.name

    def is_unused_cache(path: Path) -> bool:
        return path not in {home.cache_folder(repository) for repository in store.live_repositories()}

    async def delete(path: Path, is_unused: Callable[[Path], bool]) -> None:
        await disposal.prove_gone(fleet, home.worker_unit("*", path.name))
        if not is_unused(path):
            raise FleetError("not_empty", "it has come into use meanwhile")
        if path.parent == home.run_folder("") and path.resolve() == path:
            await asyncio.to_thread(keepsakes.delete_run_folder, path)
        elif path.is_relative_to(home.state):
            disposal.quarantine(home, path)
            store.delete_transcript(path.name)
        else:  # In the runtime folder, which is another file system.
            await asyncio.to_thread(delete_tree, path)

    runs = [
        *home.run_folder("").glob("*"),
        *home.spawn_folder("").glob("*"),
        *home.run_plumbing(fleet.runtime, "").glob("*"),
    ]
    conversations = home.state.glob("workers/*/*") if config.prune_stopped_workers_on_cleanup else []
    for kind, paths, seconds, is_unused, why in (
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
            home.state.glob("caches/*"),
            config.stopped_worker_retention_days * _DAY,
            is_unused_cache,
            "no worker has used it lately",
        ),
    ):
        for path in paths:
            if os.lstat(path).st_mtime < fleet.ledger.now() - seconds and is_unused(path):
                yield Item(kind, str(path), why, functools.partial(delete, path, is_unused))
