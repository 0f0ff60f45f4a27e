"""The actions of reconcile that change only records. Each takes the worker as it is now, not as it was decided on."""

from __future__ import annotations

import os
import time

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.worker import Clock, Worker
from fleet.paths import FleetPaths
from fleet.reconcile import actions as act
from fleet.reconcile import reasons
from fleet.workers import cooldowns
from fleet.workers.records import Records

_CHECKPOINT = (
    "You have been inactive, and will soon be stopped. Start nothing new. Reply with a handoff for whoever goes on: "
    "the state of your work, which tests you ran and what they said, and what is left."
)
# Restarts in a row, none of which stayed up for long, and the wait before each.
_BACKOFF_SECONDS = (1, 2, 4, 8, 16)
_HEALTHY_SECONDS = 300
# Another try would end the same way.
_FINAL = (
    ErrorCode.AUTH,
    ErrorCode.BILLING,
    ErrorCode.CONFIG,
    ErrorCode.HARNESS_CONFIG,
    ErrorCode.HARNESS_TOO_OLD,
    ErrorCode.SANDBOX,
    ErrorCode.BAD_PATH,
)
# A message that has crashed the harness this often is not shown again.
_MOST_REPEATS = 2


def apply(records: Records, paths: FleetPaths, action: act.OnWorker) -> None:
    worker = records.workers.current(action.worker)
    match action:
        case act.BeginStop(_, ending, reason):
            records.workers.begin_stop(worker, ending, reason)
        case act.Admit() | act.Queue() if worker.state in (State.QUEUED, State.HIBERNATED):
            with records.workers.changing(worker):
                if isinstance(action, act.Queue):
                    worker.state, worker.held_by = State.QUEUED, action.why
                    worker.queued_at = worker.queued_at or time.time()
                    if action.needs_help:
                        records.inboxes.tell_manager(
                            worker, "notice", f"it cannot start, and its messages wait: {action.why}"
                        )
                else:
                    _begin_run(records, paths, worker)
        case act.Expire(decided_on, reason) if worker.state in READY:
            # A renewal that came meanwhile wins.
            if reason.code != ErrorCode.EXPIRED or worker.clock.active == decided_on.clock.active:
                records.workers.begin_stop(worker, State.STOPPED, reason)
        case act.Hibernate() if records.workers.is_at_rest(worker) and worker.state is State.IDLE:
            with records.workers.changing(worker):
                worker.state, worker.ending = State.STOPPING, State.HIBERNATED
        case act.SwitchTerminalMode() if worker.state in READY and worker.has_no_harness != bool(worker.at_terminal):
            with records.workers.changing(worker):
                worker.state, worker.ending = State.STOPPING, State.HIBERNATED
        case act.GiveUpOnShim() if worker.state in READY:
            _give_up_on_shim(records, worker)
        case act.LeaveTerminal():
            with records.workers.changing(worker):
                worker.at_terminal = None
        case _ if worker.state in READY:
            with records.workers.changing(worker):
                _while_ready(records, worker, action)


def finish(records: Records, worker: Worker) -> None:
    """The cgroup is empty. The worker sleeps, comes back, or ends with every message that it still held."""
    assert worker.ending
    ran_for = time.monotonic() - worker.clock.started if worker.unit_requested else 0
    with records.workers.changing(worker):
        worker.tools, worker.cgroup, worker.stalled, worker.limited_until = {}, None, False, None
        worker.unit_requested = False
        # After a reboot the clock has started again, and says nothing about that run.
        worker.clock.awake_before += 0 if worker.ending is State.LOST else max(0, ran_for)
        worker.restarts = worker.restarts if 0 <= ran_for < _HEALTHY_SECONDS else 0
        if worker.ending is State.HIBERNATED:
            worker.state, worker.ending, worker.hibernated_at = State.HIBERNATED, None, time.time()
            records.history.append_transcript(worker, "state", "hibernated", "")
        elif _comes_back(worker) and worker.restarts < len(_BACKOFF_SECONDS):
            _queue_restart(records, worker)
        else:
            if _comes_back(worker):
                worker.ending, worker.reason = State.FAILED, reasons.crash_loop(worker)
            _end(records, worker)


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
            text = f"its start waits, and goes on by itself once this is mended: {reason}"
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


def _begin_run(records: Records, paths: FleetPaths, worker: Worker) -> None:
    if worker.has_run:
        worker.run_id, worker.resumed = os.urandom(6).hex(), bool(worker.conversation.session_id)
        worker.unit = paths.worker_unit(worker.id, worker.run_id)
    worker.clock = Clock(started=(tick := time.monotonic()), active=tick, awake_before=worker.clock.awake_before)
    worker.state, worker.has_run, worker.acked = State.STARTING, True, 0
    worker.has_no_harness = worker.at_terminal is not None
    worker.token = worker.reason = worker.held_by = worker.queued_at = worker.hibernated_at = None
    worker.not_before = 0


def _give_up_on_shim(records: Records, worker: Worker) -> None:
    """Between turns, a worker loses nothing by going on in a new run. During a turn, it is lost."""
    problem = "its shim could not reach the daemon, as when the fleet's folder in $XDG_RUNTIME_DIR has been deleted"
    messages = records.store.open_messages(worker.spawn_id)
    if worker.resumable and worker.is_long_lived and all(each.state is Delivery.QUEUED for each in messages):
        with records.workers.changing(worker):
            records.history.warn(worker, f"it was hibernated, because {problem}")
            worker.state, worker.ending = State.STOPPING, State.HIBERNATED
    else:
        hint = f"resume it: agent_fleet spawn --id {worker.id}"
        records.workers.begin_stop(worker, State.LOST, Reason(code=ErrorCode.LOST, message=problem, hint=hint))


def _while_ready(records: Records, worker: Worker, action: act.OnWorker) -> None:
    match action:
        case act.Refuse(_, message, reason):
            _refuse(records, worker, message, reason=reason)
        case act.RefuseForLimit(_, message, until):
            _refuse(records, worker, message, reason=cooldowns.describe(worker, until))
        case act.WaitForLimit(_, until) if records.store.open_messages(worker.spawn_id):
            if worker.state is not State.WAITING:
                records.inboxes.tell_manager(
                    worker, "notice", f"{cooldowns.describe(worker, until).message}. It goes on by itself"
                )
            worker.state, worker.limited_until = State.WAITING, until
        case act.MarkStalled(decided_on) if worker.clock.active == decided_on.clock.active:
            worker.stalled = True
            minutes = (time.monotonic() - max(worker.clock.active, worker.clock.offered)) / 60
            records.inboxes.tell_manager(
                worker, "notice", f"it is stalled: its turn has been silent for {minutes:.3g} minutes"
            )
        case act.SendNudge(_, name) if name not in worker.nudged:
            nudge = worker.launch.role_policy.nudges[name]
            worker.nudged.append(name)
            steers = nudge.on == "stalled" and worker.launch.capabilities.steer
            mailbox = None if steers else worker.manager_mailbox
            _post(records, worker, nudge.text, is_nudge=True, steer=steers, mailbox=mailbox)
        case act.Checkpoint(decided_on, number) if worker.clock.active == decided_on.clock.active:
            worker.clock.checkpoints = number
            _post(records, worker, _CHECKPOINT, is_checkpoint=True)


def _refuse(records: Records, worker: Worker, message: Message, *, reason: Reason) -> None:
    stored = records.store.message(message.id)
    if stored and stored.state is Delivery.QUEUED:
        records.messages.close(worker, stored, Delivery.FAILED, reason)


def _post(records: Records, worker: Worker, text: str, **fields: object) -> None:
    facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": "agent-fleet", "created_at": time.time()}
    records.store.add_message(Message.model_validate({"id": os.urandom(6).hex(), **facts, **fields}), text)


def _comes_back(worker: Worker) -> bool:
    assert worker.reason
    if not worker.may_come_back or worker.reason.code in _FINAL or not worker.became_ready:
        return False
    return worker.ending is not State.STOPPED or (
        worker.launch.restart == "always" and worker.reason.code == ErrorCode.MAX_RUNTIME
    )


def _queue_restart(records: Records, worker: Worker) -> None:
    assert worker.reason
    for message in records.store.open_messages(worker.spawn_id):
        is_final = message.interrupted_by or message.is_unprompted or message.crashes >= _MOST_REPEATS
        if message.state is not Delivery.QUEUED and is_final:
            records.messages.close(worker, message, Delivery.FAILED, worker.reason)
        elif message.state is not Delivery.QUEUED:
            message.crashes += 1
            records.messages.requeue(message, "a restart")
    if worker.ending is State.STOPPED:
        worker.clock.awake_before, worker.restarts = 0, 0
    delay = _BACKOFF_SECONDS[worker.restarts] * worker.launch.role_policy.restart_backoff
    records.history.append_transcript(
        worker, "error", "restarting", f"{worker.reason.message}; it starts again in {delay:g} s"
    )
    worker.state, worker.ending, worker.restarts = State.QUEUED, None, worker.restarts + 1
    worker.queued_at, worker.not_before, worker.held_by = time.time(), time.time() + delay, "it is about to restart"
    worker.clock.backoff_from = time.monotonic()
    worker.clock.backoff_until = worker.clock.backoff_from + delay


def _end(records: Records, worker: Worker) -> None:
    assert worker.ending in ENDED and worker.ending and worker.reason
    ending, reason, messages = worker.ending, worker.reason, records.store.open_messages(worker.spawn_id)
    if reason.code != ErrorCode.STOPPED and not any(each.mailbox == worker.manager_mailbox for each in messages):
        records.inboxes.tell_manager(worker, "failure", f"it is {ending}: {reason.message}", f"{worker.spawn_id}-ended")
    for message in messages:
        if message.state is Delivery.QUEUED and not message.is_checkpoint:
            records.history.append_transcript(
                worker, "undelivered", message.sender, records.messages.shown_body(message)
            )
        cut_short = reason.code == ErrorCode.STOPPED and message.state is Delivery.SEEN
        records.messages.close(worker, message, Delivery.INTERRUPTED if cut_short else Delivery.FAILED, reason)
    records.inboxes.return_unread(worker)
    worker.state, worker.ended_at, worker.question, worker.held_by = ending, time.time(), None, None
    records.history.append_transcript(worker, "state" if ending is State.STOPPED else "error", ending, reason.message)
    for child in records.store.workers_of(worker):
        records.workers.begin_stop(
            child, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=f"its manager, {worker.id}, ended")
        )
