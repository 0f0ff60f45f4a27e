"""Moves a worker's record through its life: it applies the reconcile actions, and records what the supervisor did.

An action holds the record as it was when the action was decided, so each function here works on a fresh one.
"""

from __future__ import annotations

import os
import time
from typing import Any

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.worker import Clock, Reservation, Worker
from fleet.paths import FleetPaths
from fleet.reconcile import actions, lease, reasons, restarts
from fleet.workers import cooldowns, grant_notices
from fleet.workers.records import Records

_CHECKPOINT = (
    "You have been inactive, and will soon be stopped. Start nothing new. Reply with a handoff for whoever goes on: "
    "the state of your work, which tests you ran and what they said, and what is left."
)


def apply(records: Records, paths: FleetPaths, action: actions.OnWorker) -> None:
    """Carry out an action that changes only records, unless it no longer applies."""
    worker = records.workers.current(action.worker)
    match action:
        case actions.BeginStop(_, ending, reason):
            records.workers.begin_stop(worker, ending, reason)
        case actions.BeginRun(decided_on) if worker.state in (State.QUEUED, State.HIBERNATED):
            if worker.reservation == decided_on.reservation:
                _begin_run(records, paths, worker)
        case actions.Reserve() if worker.state in (State.QUEUED, State.HIBERNATED) and worker.reservation is None:
            _reserve(records, worker)
        case actions.Queue() if worker.state in (State.QUEUED, State.HIBERNATED):
            _queue(records, worker, action)
        case actions.Expire(decided_on, reason) if worker.state in READY:
            # A renewal that came meanwhile wins.
            if reason.code != ErrorCode.EXPIRED or worker.clock.active == decided_on.clock.active:
                records.workers.begin_stop(worker, State.STOPPED, reason)
        case actions.Hibernate() if records.workers.is_at_rest(worker) and worker.state is State.IDLE:
            begin_hibernation(records, worker)
        case actions.SwitchTerminalMode() if worker.state in READY:
            if worker.has_no_harness != bool(worker.at_terminal):
                begin_hibernation(records, worker)
        case actions.GiveUpOnShim() if worker.state in READY:
            _give_up_on_shim(records, worker)
        case actions.LeaveTerminal():
            with records.workers.changing(worker):
                worker.at_terminal = None
        case _ if worker.state in READY:
            with records.workers.changing(worker):
                _apply_to_ready_worker(records, worker, action)


def finish(records: Records, worker: Worker) -> None:
    """Hibernate, restart or end a stopping worker whose cgroup is empty. The caller has just read its record."""
    assert worker.ending
    seconds_run = time.monotonic() - worker.clock.started if worker.unit_requested else 0
    outlives_partition = restarts.outlives_partition(worker, time.monotonic())
    with records.workers.changing(worker):
        _clear_run(worker)
        if worker.ending is not State.LOST:  # After a reboot the clock has started again, and says nothing of the run.
            worker.clock.awake_before += max(0, seconds_run)
        worker.restarts = restarts.restarts_in_a_row(worker, seconds_run)
        match restarts.outcome_of(worker):
            case _ if outlives_partition:
                _queue_restart(records, worker, is_crash=False)
            case restarts.Outcome.HIBERNATE:
                worker.state = State.HIBERNATED
                worker.ending = None
                worker.hibernated_at = time.time()
                records.history.append_transcript(worker, "state", "hibernated", "")
            case restarts.Outcome.RESTART:
                _queue_restart(records, worker, is_crash=True)
            case restarts.Outcome.CRASH_LOOP:
                worker.ending = State.FAILED
                worker.reason = reasons.crash_loop(worker)
                _end(records, worker)
            case restarts.Outcome.END:
                _end(records, worker)


def begin_hibernation(records: Records, worker: Worker) -> None:
    """Begin to end the run of a ready worker, which then hibernates. The caller has just read its record."""
    with records.workers.changing(worker):
        worker.state = State.STOPPING
        worker.ending = State.HIBERNATED


def keep_stopped(records: Records, worker: Worker) -> None:
    """Make a stopping worker end as stopped, because it was stopped while the records could not be written."""
    worker = records.workers.current(worker)
    with records.workers.changing(worker):
        if worker.ending is not State.STOPPED:
            worker.ending = State.STOPPED
            worker.reason = reasons.REVOKED


def restore(records: Records, backup: Worker) -> None:
    """Store a worker's backup as its record, after the database was lost. Its shim's events bring it up to date."""
    if backup.state in READY:
        backup.state = State.IDLE
    backup.question = None
    with records.workers.changing(backup):
        records.history.warn(
            backup, "its record was rebuilt after the database was lost, without its messages or its log"
        )


def still_starting(records: Records, worker: Worker) -> Worker | None:
    """Read a worker's record again, and return it if the same run is still starting."""
    current = records.workers.current(worker)
    return current if current.state is State.STARTING and current.run_id == worker.run_id else None


def postpone_start(records: Records, worker: Worker, reason: str) -> None:
    """Record why a worker's start has to wait, and tell its manager."""
    starting = still_starting(records, worker)
    if starting:
        with records.workers.changing(starting):
            starting.held_by = reason
            text = f"its start waits, and goes on by itself once this is fixed: {reason}"
            records.inboxes.tell_manager(starting, "notice", text)


def resume_start(records: Records, worker: Worker) -> None:
    """Record that a postponed start goes on, and give it the full time for its handshake."""
    starting = still_starting(records, worker)
    if starting:
        with records.workers.changing(starting):
            starting.held_by = None
            starting.clock.started = time.monotonic()


def note_moved_program(records: Records, worker: Worker, program: str) -> None:
    """Record the new path of a worker's harness, with a warning."""
    worker = records.workers.current(worker)
    with records.workers.changing(worker):
        records.history.warn(worker, f"{worker.launch.title} has moved from {worker.launch.command} to {program}")
        worker.launch.command = program


def note_unit_requested(records: Records, worker: Worker) -> None:
    """Record that systemd has accepted a worker's unit. From now on, a missing unit means that the worker is lost."""
    worker = records.workers.current(worker)
    with records.workers.changing(worker):
        worker.unit_requested = True


def note_token(records: Records, worker: Worker, fingerprint: str) -> None:
    """Record which access token a worker has been given."""
    worker = records.workers.current(worker)
    with records.workers.changing(worker):
        worker.token = fingerprint


def note_leftovers(records: Records, worker: Worker) -> None:
    """Record that a worker cannot hibernate just now, because its tool calls have left processes running."""
    worker = records.workers.current(worker)
    with records.workers.changing(worker):
        worker.clock.leftovers_seen = time.monotonic()


def restart_for_grant(records: Records, worker: Worker, leftovers: list[str]) -> None:
    """End a run so that the next has the pending grants. If that would end these processes, say so and put it off."""
    worker = records.workers.current(worker)
    pending = worker.pending_grant
    is_in_turn = any(each.state is not Delivery.QUEUED for each in records.store.open_messages(worker.spawn_id))
    if pending is None or is_in_turn or worker.state not in READY:
        return
    if pending.force or not leftovers:
        begin_hibernation(records, worker)
        return
    problem = f"{' '.join(pending.flags)} is not in effect yet, because a restart would end {', '.join(leftovers)}"
    with records.workers.changing(worker):
        pending.is_held = True
        if not pending.was_reported:
            pending.was_reported = True
            worker.add_notice(grant_notices.HELD.format(problem))
            text = f"{problem}. To restart it all the same: agent_fleet grant {worker.id} --force"
            records.inboxes.tell_manager(worker, "notice", text)


def _queue(records: Records, worker: Worker, action: actions.Queue) -> None:
    with records.workers.changing(worker):
        worker.state = State.QUEUED
        worker.held_by = action.why
        worker.queued_at = worker.queued_at or time.time()
        if action.needs_help:
            records.inboxes.tell_manager(worker, "notice", f"it cannot start, and its messages wait: {action.why}")


def _reserve(records: Records, worker: Worker) -> None:
    with records.workers.changing(worker):
        worker.state = State.QUEUED
        worker.queued_at = worker.queued_at or time.time()
        worker.reservation = Reservation(run_id=_next_run_id(worker))


def _next_run_id(worker: Worker) -> str:
    return os.urandom(6).hex() if worker.has_run else worker.run_id  # The first run has the id of the spawn.


def _begin_run(records: Records, paths: FleetPaths, worker: Worker) -> None:
    tick = time.monotonic()
    with records.workers.changing(worker):
        worker.run_id = worker.reservation.run_id if worker.reservation else _next_run_id(worker)
        worker.unit = paths.worker_unit(worker.id, worker.run_id)
        worker.host = worker.runs_on
        if worker.has_run:
            worker.resumed = bool(worker.conversation.session_id)
        if worker.pending_grant:
            worker.add_notice(grant_notices.IN_EFFECT.format(" ".join(worker.pending_grant.flags)))
            worker.pending_grant = None
        worker.state = State.STARTING
        worker.clock = Clock(started=tick, active=tick, awake_before=worker.clock.awake_before)
        worker.has_run = True
        worker.has_no_harness = worker.at_terminal is not None
        worker.acked = 0
        worker.token = None
        worker.reason = None
        worker.held_by = None
        worker.queued_at = None
        worker.hibernated_at = None
        worker.not_before = 0


def _clear_run(worker: Worker) -> None:
    """Reset the fields that describe a run in progress."""
    worker.tools = {}
    worker.cgroup = None
    worker.stalled = False
    worker.limited_until = None
    worker.unit_requested = False
    worker.reservation = None
    worker.watchdog_seconds = None
    worker.clock.cut_off_since = None


def _give_up_on_shim(records: Records, worker: Worker) -> None:
    """End a run that has no shim. Between turns the worker can go on in a new run, but during a turn it is lost."""
    problem = "its shim could not reach the daemon, as when the fleet's folder in $XDG_RUNTIME_DIR has been deleted"
    messages = records.store.open_messages(worker.spawn_id)
    if worker.resumable and worker.is_long_lived and all(each.state is Delivery.QUEUED for each in messages):
        with records.workers.changing(worker):
            records.history.warn(worker, f"it was hibernated, because {problem}")
            worker.state = State.STOPPING
            worker.ending = State.HIBERNATED
    else:
        hint = f"resume it: agent_fleet spawn --id {worker.id}"
        records.workers.begin_stop(worker, State.LOST, Reason(code=ErrorCode.LOST, message=problem, hint=hint))


def _apply_to_ready_worker(records: Records, worker: Worker, action: actions.OnWorker) -> None:
    has_been_active = worker.clock.active != action.worker.clock.active
    match action:
        case actions.Refuse(_, message, reason):
            _refuse(records, worker, message, reason=reason)
        case actions.RefuseForLimit(_, message, until):
            _refuse(records, worker, message, reason=cooldowns.describe(worker, until))
        case actions.WaitForLimit(_, until) if records.store.open_messages(worker.spawn_id):
            # A switch to another harness sends its own notice, whether or not it finds a stand-in.
            held = records.store.open_messages(worker.spawn_id)[0]
            will_switch = worker.launch.on_limit == "switch" and held.switch != "failed" and not held.is_checkpoint
            if worker.state is not State.WAITING and not will_switch:
                text = f"{cooldowns.describe(worker, until).message}. It goes on by itself"
                records.inboxes.tell_manager(worker, "notice", text)
            worker.state = State.WAITING
            worker.limited_until = until
        case actions.MarkStalled() if not has_been_active:
            worker.stalled = True
            minutes = (time.monotonic() - lease.silent_since(worker)) / 60
            text = f"it is stalled: its turn has been silent for {minutes:.3g} minutes"
            records.inboxes.tell_manager(worker, "notice", text)
        case actions.SendNudge(_, name) if name not in worker.nudged:
            nudge = worker.launch.role_policy.nudges[name]
            worker.nudged.append(name)
            steers = nudge.on == "stalled" and worker.launch.capabilities.steer
            mailbox = None if steers else worker.manager_mailbox
            _add_own_message(records, worker, nudge.text, is_nudge=True, steer=steers, mailbox=mailbox)
        case actions.Checkpoint(_, number) if not has_been_active:
            worker.clock.checkpoints = number
            _add_own_message(records, worker, _CHECKPOINT, is_checkpoint=True)


def _refuse(records: Records, worker: Worker, message: Message, *, reason: Reason) -> None:
    stored = records.store.message(message.id)
    if stored and stored.state is Delivery.QUEUED:
        records.messages.close(worker, stored, Delivery.FAILED, reason)


def _add_own_message(records: Records, worker: Worker, text: str, **fields: Any) -> None:
    """Queue a message from agent-fleet itself, without the checks that a caller's message gets."""
    message = Message.to(worker, os.urandom(6).hex(), sender="agent-fleet", **fields)
    records.store.add_message(message, text)


def _queue_restart(records: Records, worker: Worker, *, is_crash: bool) -> None:
    """Queue a worker's next run, and repeat its open messages. Only a crash counts towards giving either up."""
    assert worker.reason
    for message in records.store.open_messages(worker.spawn_id):
        if message.state is Delivery.QUEUED:
            continue
        if restarts.is_repeated(message, after_crash=is_crash):
            message.crashes += is_crash
            records.messages.requeue(message, "a restart")
        else:
            records.messages.close(worker, message, Delivery.FAILED, worker.reason)
    if worker.ending is State.STOPPED:  # It has reached its maxRuntime, which is no crash, and starts that anew.
        worker.clock.awake_before = 0
        worker.restarts = 0
    delay = restarts.backoff_seconds(worker) if is_crash else 0
    text = f"{worker.reason.message}; it starts again {f'in {delay:g} s' if delay else 'as soon as a host can take it'}"
    records.history.append_transcript(worker, "error", "restarting", text)
    worker.state = State.QUEUED
    worker.ending = None
    worker.restarts += is_crash
    worker.held_by = "it is about to restart"
    worker.queued_at = time.time()
    worker.not_before = worker.queued_at + delay
    worker.clock.backoff_from = time.monotonic()
    worker.clock.backoff_until = worker.clock.backoff_from + delay


def _end(records: Records, worker: Worker) -> None:
    """End a worker with every message that it still held, and stop its children."""
    ending, reason = worker.ending, worker.reason
    assert ending and ending in ENDED and reason
    messages = records.store.open_messages(worker.spawn_id)
    was_stopped = reason.code == ErrorCode.STOPPED
    # A manager that is waiting for a reply learns of the end from the failure of its message.
    if not was_stopped and not any(message.mailbox == worker.manager_mailbox for message in messages):
        records.inboxes.tell_manager(worker, "failure", f"it is {ending}: {reason.message}", f"{worker.spawn_id}-ended")
    for message in messages:
        if message.state is Delivery.QUEUED and not message.is_checkpoint:
            body = records.messages.shown_body(message)
            records.history.append_transcript(worker, "undelivered", message.sender, body)
        was_interrupted = was_stopped and message.state is Delivery.SEEN
        records.messages.close(worker, message, Delivery.INTERRUPTED if was_interrupted else Delivery.FAILED, reason)
    records.inboxes.return_unread(worker)
    worker.state = ending
    worker.ended_at = time.time()
    worker.question = None
    worker.pending_grant = None
    worker.held_by = None
    records.history.append_transcript(worker, "state" if ending is State.STOPPED else "error", ending, reason.message)
    manager_ended = Reason(code=ErrorCode.STOPPED, message=f"its manager, {worker.id}, ended")
    for child in records.store.workers_of(worker):
        records.workers.begin_stop(child, State.STOPPED, manager_ended)
