"""The actions of reconcile that change only records. Each takes the worker as it is now, not as it was decided on."""

from __future__ import annotations

import os

from fleet.paths import Home
from fleet.store.records import Clock, Message, Reason, Worker
from fleet.store.states import ENDED, READY, Delivery, State
from fleet.workers import actions as act
from fleet.workers import reasons
from fleet.workers.ledger import Ledger

_CHECKPOINT = (
    "You have been inactive, and will soon be stopped. Start nothing new. Reply with a handoff for whoever goes on: "
    "the state of your work, which tests you ran and what they said, and what is left."
)
# Restarts in a row, none of which stayed up for long, and the wait before each.
_BACKOFF_SECONDS = (1, 2, 4, 8, 16)
_HEALTHY_SECONDS = 300
# Another try would end the same way.
_FINAL = ("auth", "billing", "config", "harness_config", "harness_too_old", "sandbox", "bad_path")
# A message that has crashed the harness this often is not shown again.
_MOST_REPEATS = 2


def apply(ledger: Ledger, home: Home, action: act.OnWorker) -> None:
    worker = ledger.current(action.worker)
    match action:
        case act.BeginStop(_, ending, reason):
            ledger.begin_stop(worker, ending, reason)
        case act.Admit() | act.Queue() if worker.state in (State.QUEUED, State.HIBERNATED):
            with ledger.changing(worker):
                if isinstance(action, act.Queue):
                    worker.state, worker.held_by = State.QUEUED, action.why
                    worker.queued_at = worker.queued_at or ledger.now()
                    if action.needs_help:
                        ledger.tell_manager(worker, "notice", f"it cannot start, and its messages wait: {action.why}")
                else:
                    _begin_run(ledger, home, worker)
        case act.Expire(decided_on, reason) if worker.state in READY:
            # A renewal that came meanwhile wins.
            if reason.code != "expired" or worker.clock.active == decided_on.clock.active:
                ledger.begin_stop(worker, State.STOPPED, reason)
        case act.Hibernate() if ledger.is_at_rest(worker) and worker.state is State.IDLE:
            with ledger.changing(worker):
                worker.state, worker.ending = State.STOPPING, State.HIBERNATED
        case act.ChangeHands() if worker.state in READY and worker.is_bare != bool(worker.at_terminal):
            with ledger.changing(worker):
                worker.state, worker.ending = State.STOPPING, State.HIBERNATED
        case act.GiveUpOnShim() if worker.state in READY:
            _give_up_on_shim(ledger, worker)
        case act.LeaveTerminal():
            with ledger.changing(worker):
                worker.at_terminal = None
        case _ if worker.state in READY:
            with ledger.changing(worker):
                _while_ready(ledger, worker, action)


def finish(ledger: Ledger, worker: Worker) -> None:
    """The cgroup is empty. The worker sleeps, comes back, or ends with every message that it still held."""
    assert worker.ending
    ran_for = ledger.tick() - worker.clock.started if worker.unit_requested else 0
    with ledger.changing(worker):
        worker.tools, worker.cgroup, worker.stalled, worker.limited_until = {}, None, False, None
        worker.unit_requested = False
        # After a reboot the clock has started again, and says nothing about that run.
        worker.clock.awake_before += 0 if worker.ending is State.LOST else max(0, ran_for)
        worker.restarts = worker.restarts if 0 <= ran_for < _HEALTHY_SECONDS else 0
        if worker.ending is State.HIBERNATED:
            worker.state, worker.ending, worker.hibernated_at = State.HIBERNATED, None, ledger.now()
            ledger.note(worker, "state", "hibernated", "")
        elif _comes_back(worker) and worker.restarts < len(_BACKOFF_SECONDS):
            _queue_restart(ledger, worker)
        else:
            if _comes_back(worker):
                worker.ending, worker.reason = State.FAILED, reasons.crash_loop(worker)
            _end(ledger, worker)


def _begin_run(ledger: Ledger, home: Home, worker: Worker) -> None:
    if worker.has_run:
        worker.run_id, worker.resumed = os.urandom(6).hex(), bool(worker.conversation.session_id)
        worker.unit = home.worker_unit(worker.id, worker.run_id)
    worker.clock = Clock(started=(tick := ledger.tick()), active=tick, awake_before=worker.clock.awake_before)
    worker.state, worker.has_run, worker.acked = State.STARTING, True, 0
    worker.is_bare = worker.at_terminal is not None
    worker.token = worker.reason = worker.held_by = worker.queued_at = worker.hibernated_at = None
    worker.not_before = 0


def _give_up_on_shim(ledger: Ledger, worker: Worker) -> None:
    """Between turns, a worker loses nothing by going on in a new run. During a turn, it is lost."""
    problem = "its shim could not reach the daemon, as when the fleet's folder in $XDG_RUNTIME_DIR has been deleted"
    messages = ledger.store.open_messages(worker.spawn_id)
    if worker.resumable and worker.takes_letters and all(each.state is Delivery.QUEUED for each in messages):
        with ledger.changing(worker):
            ledger.warn(worker, f"it was hibernated, because {problem}")
            worker.state, worker.ending = State.STOPPING, State.HIBERNATED
    else:
        hint = f"resume it: agent_fleet spawn --id {worker.id}"
        ledger.begin_stop(worker, State.LOST, Reason(code="lost", message=problem, hint=hint))


def _while_ready(ledger: Ledger, worker: Worker, action: act.OnWorker) -> None:
    match action:
        case act.Refuse(_, message, reason) if (
            now := ledger.store.message(message.id)
        ) and now.state is Delivery.QUEUED:
            ledger.close(worker, now, Delivery.FAILED, reason)
        case act.Hold(_, until) if ledger.store.open_messages(worker.spawn_id):
            if worker.state is not State.WAITING:
                ledger.tell_manager(worker, "notice", f"{reasons.limited(worker, until).message}. It goes on by itself")
            worker.state, worker.limited_until = State.WAITING, until
        case act.MarkStalled(decided_on) if worker.clock.active == decided_on.clock.active:
            worker.stalled = True
            minutes = (ledger.tick() - max(worker.clock.active, worker.clock.offered)) / 60
            ledger.tell_manager(worker, "notice", f"it is stalled: its turn has been silent for {minutes:.3g} minutes")
        case act.Nudge(_, name) if name not in worker.nudged:
            nudge = worker.launch.manner.nudges[name]
            worker.nudged.append(name)
            steers = nudge.on == "stalled" and worker.launch.capabilities.steer
            mailbox = None if steers else worker.manager_mailbox
            _post(ledger, worker, nudge.text, is_nudge=True, steer=steers, mailbox=mailbox)
        case act.Checkpoint(decided_on, number) if worker.clock.active == decided_on.clock.active:
            worker.clock.checkpoints = number
            _post(ledger, worker, _CHECKPOINT, is_checkpoint=True)


def _post(ledger: Ledger, worker: Worker, text: str, **fields: object) -> None:
    facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": "agent-fleet", "created_at": ledger.now()}
    ledger.store.add_message(Message.model_validate({"id": os.urandom(6).hex(), **facts, **fields}), text)


def _comes_back(worker: Worker) -> bool:
    assert worker.reason
    if not worker.may_come_back or worker.reason.code in _FINAL or not worker.became_ready:
        return False
    return worker.ending is not State.STOPPED or (
        worker.launch.restart == "always" and worker.reason.code == "max_runtime"
    )


def _queue_restart(ledger: Ledger, worker: Worker) -> None:
    assert worker.reason
    for message in ledger.store.open_messages(worker.spawn_id):
        is_final = message.interrupted_by or message.is_unprompted or message.crashes >= _MOST_REPEATS
        if message.state is not Delivery.QUEUED and is_final:
            ledger.close(worker, message, Delivery.FAILED, worker.reason)
        elif message.state is not Delivery.QUEUED:
            message.crashes += 1
            ledger.requeue(message, "a restart")
    if worker.ending is State.STOPPED:
        worker.clock.awake_before, worker.restarts = 0, 0
    delay = _BACKOFF_SECONDS[worker.restarts] * worker.launch.manner.restart_backoff
    ledger.note(worker, "error", "restarting", f"{worker.reason.message}; it starts again in {delay:g} s")
    worker.state, worker.ending, worker.restarts = State.QUEUED, None, worker.restarts + 1
    worker.queued_at, worker.not_before, worker.held_by = ledger.now(), ledger.now() + delay, "it is about to restart"
    worker.clock.backoff_from = ledger.tick()
    worker.clock.backoff_until = worker.clock.backoff_from + delay


def _end(ledger: Ledger, worker: Worker) -> None:
    assert worker.ending in ENDED and worker.ending and worker.reason
    ending, reason, messages = worker.ending, worker.reason, ledger.store.open_messages(worker.spawn_id)
    if reason.code != "stopped" and not any(each.mailbox == worker.manager_mailbox for each in messages):
        ledger.tell_manager(worker, "failure", f"it is {ending}: {reason.message}", f"{worker.spawn_id}-ended")
    for message in messages:
        if message.state is Delivery.QUEUED and not message.is_checkpoint:
            ledger.note(worker, "undelivered", message.sender, ledger.shown_body(message))
        cut_short = reason.code == "stopped" and message.state is Delivery.SEEN
        ledger.close(worker, message, Delivery.INTERRUPTED if cut_short else Delivery.FAILED, reason)
    ledger.return_unread(worker)
    worker.state, worker.ended_at, worker.question, worker.held_by = ending, ledger.now(), None, None
    ledger.note(worker, "state" if ending is State.STOPPED else "error", ending, reason.message)
    for child in ledger.store.workers_of(worker):
        ledger.begin_stop(child, State.STOPPED, Reason(code="stopped", message=f"its manager, {worker.id}, ended"))
