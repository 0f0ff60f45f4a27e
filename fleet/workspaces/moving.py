"""Takes workspaces, with their workers, off a host that is drained or lost.

A move only makes the home's copies the ones that count. The next run of a worker is then placed like any other, and
gets its workspace and its conversation from the home.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sqlite3
import sys
from typing import NoReturn

from fleet.background import in_the_background
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.model.job import Job
from fleet.model.reason import Reason
from fleet.model.states import ENDED, OPEN, READY, Delivery, State
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.reconcile import moves
from fleet.reconcile.moves import Decision, EndRuns, HostFacts, Move, WorkspaceFacts
from fleet.supervisor.watchdog import seconds_away
from fleet.workers import conversation_saving, lifecycle, run_ending
from fleet.workers.changes import HOSTS, JOURNAL, WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import remote_runs, restore, snapshots
from fleet.workspaces.remote import filling

# A host becomes lost, and a utility sandbox ends, without any event that would tell us.
CHECK_SECONDS = 1
_RETRY_SECONDS = 30
_MOVES_AT_ONCE = 3


async def move_forever(core: Core) -> NoReturn:
    """Move each workspace as soon as the rules allow it."""
    records = core.records
    # These are the workspaces that are being moved, or whose move has failed a moment ago.
    busy: set[str] = set()
    # The limit is for each host, so that a slow host holds up only its own workspaces.
    room_by_host: dict[str, asyncio.Semaphore] = {}

    async def move_and_report(workspace_id: str, host: str) -> None:
        try:
            async with room_by_host.setdefault(host, asyncio.Semaphore(_MOVES_AT_ONCE)):
                await move(core, workspace_id, host)
        except Exception as error:  # Even after a bug, the user is told, and the next attempt must wait.
            _report_failure(core, workspace_id, host, error)
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            busy.discard(workspace_id)
            records.changes.notify(WORKSPACES)

    while True:
        await records.changes.until([HOSTS], lambda: core.hosts.all() or None)
        needs_timer = True
        with contextlib.suppress(sqlite3.Error):  # Whoever calls is told of a broken database.
            candidates = _candidates(core)
            needs_timer = bool(candidates)
            for workspace_id, host in candidates:
                # Nothing is awaited here, so a worker is hibernated before the supervisor offers its next message.
                if workspace_id not in busy and isinstance(take_step(core, workspace_id, host), Move):
                    busy.add(workspace_id)
                    in_the_background(move_and_report(workspace_id, host))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS if needs_timer else None):
                await records.changes.next_change([HOSTS, JOURNAL, WORKSPACES])


def take_step(core: Core, workspace_id: str, host: str) -> Decision | None:
    """Return what the rules say about a workspace on a host, and hibernate its workers if they say so.

    The result is None once nothing of the workspace is on that host.
    """
    decision = _decide(core, workspace_id, host)
    for worker in decision.workers if isinstance(decision, EndRuns) else []:
        lifecycle.begin_hibernation(core.records, core.records.workers.current(worker))
    return decision


async def move(core: Core, workspace_id: str, host: str) -> None:
    """Take a workspace off a host if the rules still allow that. Raise an error if something cannot be saved first."""
    store = core.records.store
    async with restore.lock(workspace_id):
        decision = _decide(core, workspace_id, host)
        if not isinstance(decision, Move):
            return
        if not decision.saves_first:
            _leave_unsaved(core, workspace_id, host, why=decision.why)
            return
        await _save_conversations(core, workspace_id)
        if store.workspaces[workspace_id].host == host:
            await snapshots.snapshot_under_lock(core, workspace_id, core.config_cache.env, may_reuse=True)
        # The host may have been resumed meanwhile, or the snapshot may have found work that a move would lose.
        if _decide(core, workspace_id, host) != decision:
            return
        if store.workspaces[workspace_id].host == host:
            await remote_runs.leave_host(core, workspace_id, core.config_cache.env, why=decision.why)
        _release_workers(core, workspace_id, host, why=decision.why, is_saved=True)


def workspaces_on(core: Core, host: str) -> list[Workspace]:
    """Return the workspaces of workers that have their files on a host."""
    return [each for each in core.records.store.workspaces.all() if each.host == host and not each.checkout.is_scratch]


def host_of(core: Core, worker: Worker) -> str | None:
    """Return the other host that a worker runs on, or that its next run needs because its files are there."""
    if worker.runs_on or worker.launch.placement is None:
        return worker.runs_on
    workspace = core.records.store.workspace_of(worker)
    return (workspace.host if workspace else None) or worker.host


async def abandon_workspace_of(core: Core, worker: Worker, host: str) -> list[str]:
    """Let a worker that was given up be resumed on another host, from the home's copies.

    If live workers still use its workspace, leave the workspace where it is, and return their ids.
    """
    checkout = worker.launch.checkout
    return await _abandon(core, checkout.id, host) if checkout and not worker.launch.is_utility else []


async def give_up_host(core: Core, host: str) -> list[str]:
    """Stop every worker of a host without waiting for that host, and keep only what the home has saved of them.

    Return the ids of the workers that were live.
    """
    records = core.records
    reason = Reason(code=ErrorCode.STOPPED, message=f"its host, {host}, was removed")
    live = [worker for worker in records.store.live_workers() if host_of(core, worker) == host]
    for worker in live:
        records.workers.begin_stop(worker, State.STOPPED, reason)
    if core.hosts.is_reachable(host):  # The host's own supervisor ends the runs, unless the host drops meanwhile.
        while core.hosts.is_reachable(host) and any(records.workers.current(each).runs_on for each in live):
            await records.changes.next_change([HOSTS, *(each.id for each in live)])
    for worker in live:
        run_ending.give_up_run(core, worker, reason)
    for worker in live:
        await records.workers.until_ended(worker)
    left_there = [each.launch.checkout for each in records.store.newest_workers() if each.host == host]
    on_host = [each for each in records.store.workspaces.all() if each.host == host]
    for workspace_id in {*(each.id for each in on_host), *(each.id for each in left_there if each)}:
        await _abandon(core, workspace_id, host)
    return [worker.id for worker in live if not worker.launch.is_utility]


def set_draining(core: Core, host: str, draining: bool = True) -> None:
    """Record that a host takes no new runs and gives up its workers, or with False, that it takes runs again."""
    record = registry.read_all(core.paths).get(host)
    if record and record.draining != draining:
        registry.save(core.paths, record.model_copy(update={"draining": draining}))
        core.hosts.reload()


def note_stopped_by_nomad(core: Core, worker: Worker) -> None:
    """Record that Nomad is stopping a worker's run. Between turns the worker hibernates, and loses nothing."""
    records = core.records
    worker = records.workers.current(worker)
    if worker.state in READY and worker.is_long_lived and worker.resumable and not records.workers.is_in_a_turn(worker):
        lifecycle.begin_hibernation(records, worker)
    elif worker.runs_on:
        message = f"Nomad stopped its run on {worker.runs_on}, as at the deadline of a `nomad node drain`"
        hint = f"resume it: agent_fleet spawn --id {worker.id}"
        records.workers.begin_stop(worker, State.LOST, Reason(code=ErrorCode.LOST, message=message, hint=hint))


def _candidates(core: Core) -> set[tuple[str, str]]:
    """Return the workspaces that may have to move, each with the host that it is on."""
    store, hosts = core.records.store, core.hosts
    found = {
        (each.id, name) for name, host in hosts.all().items() if host.draining for each in workspaces_on(core, name)
    }
    for worker in core.records.workers.awake():
        host = host_of(core, worker) if worker.state is State.QUEUED and not worker.launch.is_utility else None
        if host and worker.launch.checkout:
            facts = _host_facts(core, host)
            if facts.is_draining or not facts.is_reachable:
                found.add((worker.launch.checkout.id, host))
    if not all(map(hosts.is_reachable, hosts.all())):
        for job in store.jobs.open():
            workspace = store.workspaces.get(job.params.get("workspace") or "")
            if workspace and workspace.host and not hosts.is_reachable(workspace.host):
                found.add((workspace.id, workspace.host))
    return found


def _decide(core: Core, workspace_id: str, host: str) -> Decision | None:
    store = core.records.store
    workspace = store.workspaces.get(workspace_id)
    if workspace is None:
        return None
    workers = {each.id: each for each in filter(functools.partial(_uses, workspace_id), store.live_workers())}
    owner = store.worker(workspace.checkout.owner)
    if owner and _uses(workspace_id, owner):
        workers[owner.id] = owner
    if workspace.host != host and not any(each.host == host and not each.runs_on for each in workers.values()):
        return None
    facts = WorkspaceFacts(
        workers=list(workers.values()),
        in_a_turn=[worker.id for worker in workers.values() if _is_in_a_turn(core, worker)],
        has_job=any(_needs_it_moved(job, workspace) for job in store.jobs.open()),
        aside=workspace.work.aside if workspace.work and workspace.host and not workspace.has_stale_snapshot else (),
    )
    return moves.decide(facts, _host_facts(core, host), [_host_facts(core, name) for name in core.hosts.all()])


def _needs_it_moved(job: Job, workspace: Workspace) -> bool:
    """Return whether a job is better served by the home's copy of a workspace than by waiting for a lost host."""
    # Nothing would do the lost work again for a landing that is no part of a pipeline.
    needs_files_on_host = job.kind == "landing" and not job.parent and workspace.has_unsaved_work
    return job.state == "active" and job.params.get("workspace") == workspace.id and not needs_files_on_host


def _is_in_a_turn(core: Core, worker: Worker) -> bool:
    """Return whether a worker or its stand-in has a message or a check that it has yet to answer."""
    messages = [] if worker.launch.is_utility else core.records.store.open_messages(worker.spawn_id)
    return any(each.state is not Delivery.QUEUED or each.switch == "under_way" for each in messages)


def _host_facts(core: Core, name: str) -> HostFacts:
    host = core.hosts.all().get(name)
    if host is None:
        return HostFacts(name, is_reachable=False, is_lost=True)
    return HostFacts(
        name=name,
        labels=host.labels,
        harnesses=list(host.harnesses),
        is_draining=host.draining,
        is_reachable=core.hosts.is_reachable(name),
        is_lost=moves.is_lost(seconds_away(core, name), core.config_cache.config),
    )


def _uses(workspace_id: str, worker: Worker) -> bool:
    return worker.launch.checkout is not None and worker.launch.checkout.id == workspace_id


def _all_workers(core: Core, workspace_id: str) -> list[Worker]:
    """Return the workers that use a workspace or have used it, without our utility sandboxes."""
    workers = core.records.store.newest_workers()
    return [worker for worker in workers if _uses(workspace_id, worker) and not worker.launch.is_utility]


async def _save_conversations(core: Core, workspace_id: str) -> None:
    """Save the conversations and artifacts of a workspace's workers, and raise an error if any file is left behind."""
    for worker in _all_workers(core, workspace_id):
        if problems := await conversation_saving.save(core, worker):
            hint = "delete the files that are too large, or raise hosts.maxSavedMegabytes"
            raise FleetError(ErrorCode.UNLANDED_WORK, f"{worker.id} would lose files: {problems[0]}", hint)


async def _abandon(core: Core, workspace_id: str, host: str) -> list[str]:
    """Take a workspace off a host without saving it, unless live workers use it there. Return those workers' ids."""
    async with restore.lock(workspace_id):
        workers = _all_workers(core, workspace_id)
        live = [worker.id for worker in workers if worker.state not in ENDED and host_of(core, worker) == host]
        if not live:
            _leave_unsaved(core, workspace_id, host, why=f"{host} was given up")
        return live


def _leave_unsaved(core: Core, workspace_id: str, host: str, *, why: str) -> None:
    """Record that only the home's copies of a workspace and of its workers' conversations count from now on."""
    store = core.records.store
    workspace = store.workspaces.get(workspace_id)
    with store.transaction():
        if workspace and workspace.host == host:
            if workspace.saved_turns < workspace.turns:
                _mark_last_turns_lost(core, workspace_id)
            filling.give_up_files(core, workspace_id, why=why)
        _release_workers(core, workspace_id, host, why=why, is_saved=False)


def _mark_last_turns_lost(core: Core, workspace_id: str) -> None:
    """Mark the last answer of each of a workspace's writers, so that a job has that turn's work done again."""
    store = core.records.store
    for worker in _all_workers(core, workspace_id):
        last = store.last_message(worker.spawn_id) if worker.launch.writes else None
        if last and last.state not in OPEN:
            last.is_work_lost = True
            store.save_message(last)


def _release_workers(core: Core, workspace_id: str, host: str, *, why: str, is_saved: bool) -> None:
    """Let the workers of a workspace that has left a host run on any other host, and tell them what has happened."""
    records = core.records
    for worker in _all_workers(core, workspace_id):
        if worker.runs_on or host not in (worker.host, worker.conversation.copy_at_home.host):
            continue
        conversation_saving.delete_on_host(core, worker, host)
        with records.workers.changing(worker):
            worker.host = worker.conversation.copy_at_home.host = None
            for message in records.store.open_messages(worker.spawn_id):
                if message.notice not in worker.notice:  # It is repeated, and the saved conversation may lack this.
                    worker.add_notice(message.notice)
            if worker.conversation.has_history:
                worker.add_notice(moves.notice(why, is_saved=is_saved))
            records.history.append_transcript(worker, "state", "moved", f"it has left {host}, because {why}")
            records.history.log_event(worker, "moved", why)
    records.changes.notify(WORKSPACES)
    records.changes.notify(HOSTS)  # The workers that wait for this host can now be placed on another.


def _report_failure(core: Core, workspace_id: str, host: str, error: Exception) -> None:
    records = core.records
    problem = f"it cannot leave {host} yet: {error.message if isinstance(error, FleetError) else error}"
    print(f"workspace {workspace_id}: {problem}", file=sys.stderr, flush=True)
    with contextlib.suppress(sqlite3.Error):
        for worker in _all_workers(core, workspace_id):
            with records.workers.changing(worker):
                if records.history.warn(worker, problem) and worker.state not in ENDED:
                    records.inboxes.tell_manager(worker, "notice", problem)
