"""Reads and changes the records of workers. Each change is one transaction."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from fleet.credentials.redactor import Redactor
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import ENDED, Delivery, State
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.awake_cache import AwakeCache
from fleet.workers.changes import ChangeNotifier
from fleet.workers.history import History
from fleet.workers.workspace_records import WorkspaceRecords


class WorkerRecords:
    """Finds workers, saves changes to them, and waits for their states to change."""

    def __init__(
        self,
        store: Store,
        changes: ChangeNotifier,
        *,
        history: History,
        workspaces: WorkspaceRecords,
        redactor: Redactor,
    ) -> None:
        self._store = store
        self._changes = changes
        self._history = history
        self._workspaces = workspaces
        self._redactor = redactor
        self.awake_cache = AwakeCache(store)

    def find(self, worker_id: str) -> Worker:
        """Return the worker with this id, or raise an error that names the near matches."""
        worker = self._store.worker(worker_id)
        if worker is None:
            raise unknown("worker", worker_id, self._store.worker_ids(), "see `agent_fleet list`")
        return worker

    def current(self, worker: Worker) -> Worker:
        """Read a worker's record again. If a newer spawn has taken its id, return this spawn as ended."""
        stored = self._store.worker_of_spawn(worker.spawn_id)
        if stored:
            return stored
        reason = worker.reason or Reason(code=ErrorCode.STOPPED, message="its run ended, and the id was spawned again")
        state = worker.ending if worker.ending in ENDED else State.STOPPED
        return worker.model_copy(update={"state": state, "reason": reason})

    def awake(self) -> list[Worker]:
        """Return the workers that are queued, running or held at a terminal.

        The records are cached, so they must not be changed. An unchanged worker is the same object as last time.
        """
        return self.awake_cache.all()

    def is_at_rest(self, worker: Worker) -> bool:
        """Return whether a worker is idle or hibernated, with nothing waiting that would give it a turn."""
        if worker.state not in (State.IDLE, State.HIBERNATED) or worker.at_terminal:
            return False
        if self._store.open_messages(worker.spawn_id):
            return False
        return not (worker.is_long_lived and self._store.mail.unread(worker.mailbox, 1))

    def check_is_live(self, worker: Worker, verb: str) -> None:
        """Refuse to act on a worker that has ended, or is stopping and will not start again."""
        if worker.state in ENDED or (worker.state is State.STOPPING and not worker.may_come_back):
            why = f" ({worker.reason.message})" if worker.reason else ""
            hint = f"resume it: agent_fleet spawn --id {worker.id}"
            raise FleetError(ErrorCode.NOT_RUNNING, f"cannot {verb} {worker.id}: it is {worker.state}{why}", hint)

    async def until_left(self, worker: Worker, states: Iterable[State]) -> Worker:
        """Wait until a worker is in none of these states, and return its record."""

        def find_left() -> Worker | None:
            current = self.current(worker)
            return None if current.state in states else current

        return await self._changes.until([worker.id], find_left)

    async def until_ended(self, worker: Worker) -> Worker:
        """Wait until a worker has ended, and return its record."""
        return await self.until_left(worker, set(State) - ENDED)

    @contextlib.contextmanager
    def changing(self, worker: Worker, *, needs_reconcile: bool = True) -> Iterator[None]:
        """Save a freshly read worker after the block has changed it, in one transaction. Never await in the block."""
        host_before = worker.runs_on
        with self._store.transaction():
            yield
            self.awake_cache.mark_outdated(worker.id)
            self._update_clocks(worker)
            if worker.state in ENDED and worker.launch_before_visit:
                worker.launch, worker.launch_before_visit = worker.launch_before_visit, None
            state_before = self._store.save_worker(worker)
            if state_before is not worker.state:
                self._on_state_changed(worker, state_before)
        self._changes.notify(worker.id)
        if needs_reconcile:
            for host in {None, host_before, worker.runs_on}:
                self._changes.needs_reconcile.set_for(host)

    def begin_stop(self, worker: Worker, ending: State, reason: Reason) -> None:
        """Record that a worker is to stop, and the state that it will end in.

        A worker that is already stopping keeps its first reason, unless a caller's stop must prevent its restart.
        """
        worker = self.current(worker)
        prevents_restart = reason.code == ErrorCode.STOPPED and worker.may_come_back
        if worker.state in ENDED or (worker.state is State.STOPPING and not prevents_restart):
            return
        message = self._redactor.redact(worker, reason.message)  # It may quote a log.
        with self.changing(worker):
            worker.state = State.STOPPING
            worker.ending = ending
            worker.reason = reason.model_copy(update={"message": message})
            worker.held_by = None

    def note_closed(self, worker: Worker, message: Message) -> None:
        """Count a turn in the worker's workspace, if this message was the last one that the turn was answering.

        What stand-ins do for a message is part of that message's turn, so their own messages are not counted.
        """
        launch = worker.launch
        if not _has_begun_a_turn(message) or not (launch.checkout and launch.writes):
            return
        if not self.is_in_a_turn(worker) and not self._is_stand_in(worker):
            text = self._redactor.redact_for_spawn(message.spawn_id, self._store.body(message.id))
            self._workspaces.end_turn(launch.checkout, text)

    def is_in_a_turn(self, worker: Worker) -> bool:
        """Return whether a worker's harness has a message that it has yet to answer."""
        messages = self._store.open_messages(worker.spawn_id)
        return any(each.kind == "text" and each.state is not Delivery.QUEUED for each in messages)

    def has_unfinished_turn(self, worker: Worker) -> bool:
        """Return whether a worker is in a turn, including a turn that a stand-in has or that waits to be repeated."""
        messages = self._store.open_messages(worker.spawn_id)
        return self.is_in_a_turn(worker) or any(map(_has_begun_a_turn, messages))

    def _is_stand_in(self, worker: Worker) -> bool:
        return self._store.message(switched_copy_id(worker.spawn_id)) is not None

    def _on_state_changed(self, worker: Worker, state_before: State | None) -> None:
        if state_before is State.WORKING and worker.launch.writes and not worker.launch.is_utility:
            self._workspaces.mark_changed(worker.launch.checkout)
        why = worker.held_by or (worker.reason.message if worker.reason else "")
        self._history.log_event(worker, "state", f"{worker.state}: {why}" if why else worker.state)

    def _update_clocks(self, worker: Worker) -> None:
        """Make a worker idle once it has no open message, and pause or resume the clocks of its lease and run."""
        clock, now = worker.clock, time.monotonic()
        if worker.state in (State.WORKING, State.WAITING) and not self._store.open_messages(worker.spawn_id):
            worker.state = State.IDLE
            worker.limited_until = None
            worker.stalled = False
            clock.idle_since = now
            clock.leftovers_seen = None
        if worker.is_paused and clock.paused_since is None:
            clock.paused_since = now
        elif not worker.is_paused and clock.paused_since is not None:
            clock.active += now - clock.paused_since
            clock.paused_since = None
        if worker.state is State.WAITING and clock.held_since is None:
            clock.held_since = now
        elif worker.state is not State.WAITING and clock.held_since is not None:
            clock.started += now - clock.held_since
            clock.held_since = None


def switched_copy_id(spawn_id: str) -> str:
    """Return the id of the copy of a message that a stand-in with this spawn id answers."""
    return f"{spawn_id}-switched"


def _has_begun_a_turn(message: Message) -> bool:
    """Return whether a message has been given to its worker's model, or to a stand-in."""
    return message.kind == "text" and bool(message.offered_at or message.stand_ins or message.switch == "under_way")
