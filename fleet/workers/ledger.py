"""Every change to the records, each in one transaction, and the means to wait for one."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fleet.errors import FleetError, shorten, unknown
from fleet.shim.redact import redact, tokens_in
from fleet.store.database import Store
from fleet.store.jobs import Job
from fleet.store.mail import Letter, is_a_worker_s
from fleet.store.records import Checkout, Message, Reason, Worker
from fleet.store.states import ENDED, OPEN, Delivery, State
from fleet.store.workspaces import Workspace
from fleet.workers import reasons

Found = TypeVar("Found")
# What to watch for every new event.
JOURNAL = "[journal]"
# And for a private workspace that may have changed, and for a step of any job.
WORKSPACES, JOBS = "[workspaces]", "[jobs]"
_MOST_QUEUED = 200
_KEPT_WARNINGS, _WARNING_CHARS = 50, 2000
_INCOMPLETE_REPLY_CHARS = 20_000
_EVENTS = {"reply": "finished", "failure": "failed", "choice": "question"}


class Ledger:
    def __init__(self, store: Store, secrets_of_spawn: Callable[[str], Iterable[str]]) -> None:
        self.store, self._secrets_of_spawn = store, secrets_of_spawn
        self.now, self.tick = time.time, time.monotonic
        # Set whenever there may be something for reconcile to do.
        self.unsettled = asyncio.Event()
        self.closed_workspaces: set[str] = set()
        self._awake: dict[str, Worker] | None = None
        self._outdated: set[str] = set()
        self._listeners: list[tuple[set[str], asyncio.Event]] = []
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def find(self, worker_id: str) -> Worker:
        worker = self.store.worker(worker_id)
        if worker is None:
            raise unknown("worker", worker_id, self.store.worker_ids(), "see `agent_fleet list`")
        return worker

    def current(self, worker: Worker) -> Worker:
        """The same spawn, as it is now. If a newer one has taken its id, then this one has ended."""
        if now := self.store.worker_of_spawn(worker.spawn_id):
            return now
        reason = worker.reason or Reason(code="stopped", message="its run ended, and the id was spawned again")
        return worker.model_copy(
            update={"state": worker.ending if worker.ending in ENDED else State.STOPPED, "reason": reason}
        )

    def awake(self) -> list[Worker]:
        """As the store's `awake_workers`, but only to be read. One that has not changed is the same object."""
        if self._awake is None:
            self._awake = {worker.id: worker for worker in self.store.awake_workers()}
        for worker_id in self._outdated:
            if worker := self.store.awake_worker(worker_id):
                self._awake[worker_id] = worker
            else:
                self._awake.pop(worker_id, None)
        self._outdated.clear()
        return list(self._awake.values())

    def is_at_rest(self, worker: Worker) -> bool:
        if (
            worker.state not in (State.IDLE, State.HIBERNATED)
            or worker.at_terminal
            or self.store.open_messages(worker.spawn_id)
        ):
            return False
        return not (worker.takes_letters and self.store.mail.unread(worker.mailbox, 1))

    async def until(self, watched: Iterable[str], found: Callable[[], Found | None]) -> Found:
        """Wait until `found` returns something. It is asked again when one of these workers or mailboxes changes."""
        ids, changed = set(watched), asyncio.Event()
        for worker_id in ids:
            self._waiters[worker_id].add(changed)
        try:
            while (result := found()) is None:
                await changed.wait()
                changed.clear()
            return result
        finally:
            for worker_id in ids:
                self._waiters[worker_id].discard(changed)
                if not self._waiters[worker_id]:
                    del self._waiters[worker_id]

    async def until_left(self, worker: Worker, states: Iterable[State]) -> Worker:
        def left() -> Worker | None:
            now = self.current(worker)
            return None if now.state in states else now

        return await self.until([worker.id], left)

    async def until_ended(self, worker: Worker) -> Worker:
        return await self.until_left(worker, set(State) - ENDED)

    async def until_closed(self, worker: Worker, message_id: str) -> Message:
        def closed() -> Message | None:
            message = self.store.message(message_id)
            return None if message is None or message.state in OPEN else message

        return await self.until([worker.id], closed)

    @contextlib.contextmanager
    def changing(self, worker: Worker, *, unsettles: bool = True) -> Iterator[None]:
        """Change a freshly read worker, and its messages, in one transaction. Never await inside it."""
        with self.store.transaction():
            yield
            self._outdated.add(worker.id)
            self._keep_time(worker)
            if worker.state in ENDED and worker.launch_before_visit:
                worker.launch, worker.launch_before_visit = worker.launch_before_visit, None
            if (before := self.store.save_worker(worker)) is not worker.state:
                if before is State.WORKING and worker.launch.writes and not worker.launch.is_trial:
                    self.note_change(worker.launch.checkout)
                why = worker.held_by or (worker.reason.message if worker.reason else "")
                self.record(worker, "state", f"{worker.state}: {why}" if why else worker.state)
        self.wake(worker.id)
        if unsettles:
            self.unsettled.set()

    @contextlib.contextmanager
    def closing(self, workspace_id: str) -> Iterator[None]:
        """No worker is let into a workspace whose teardown is running."""
        self.closed_workspaces.add(workspace_id)
        try:
            yield
        finally:
            self.closed_workspaces.discard(workspace_id)

    def renew(self, worker: Worker) -> None:
        clock = worker.clock
        clock.active, clock.checkpoints, clock.checkpoint_answered, worker.stalled = self.tick(), 0, False, False
        clock.paused_since = clock.paused_since and clock.active
        for message in self.store.open_messages(worker.spawn_id):
            if message.is_checkpoint and message.state is Delivery.QUEUED:
                self.close(worker, message, Delivery.FAILED, Reason(code="renewed", message="its lease was renewed"))

    def record(self, worker: Worker, kind: str, text: str, *, notable: bool = False) -> None:
        if not worker.launch.is_trial:
            self.store.journal.add(worker.id, worker.manager, kind, text, notable)
            self.wake(JOURNAL)

    def record_job(self, job: Job, kind: str, text: str, *, notable: bool = False) -> None:
        self.store.journal.add(job.id, job.manager, kind, text, notable)
        for watched in (JOURNAL, JOBS, job.id, job.parent or ""):
            self.wake(watched)

    def note_look(self, before: Workspace, **found: object) -> Workspace:
        """Unless a look that began later has already been noted."""
        now = self.store.workspaces[before.id]
        self.wake(WORKSPACES)
        self.wake(now.checkout.owner)
        return now if now.seen > before.changes else self.store.workspaces.update(now.id, seen=before.changes, **found)

    def deliver(self, letter: Letter) -> None:
        """One that is from no worker."""
        self.store.mail.add(letter)
        self.wake(letter.mailbox)
        self.unsettled.set()

    def note(self, worker: Worker, kind: str, label: str, text: str) -> None:
        self.store.add_entry(worker.conversation.id, self.now(), kind, label, text)

    def shown_body(self, message: Message) -> str:
        """For a log or a status. The worker gets the body as it was sent."""
        return redact(self.store.body(message.id), self._secrets_of_spawn(message.spawn_id))

    def secrets_of(self, worker: Worker) -> set[str]:
        """Return every secret that a live worker holds, including the current tokens of its subscription."""
        tokens = tokens_in(worker.subscription.folder) if worker.subscription else set()
        return {*self._secrets_of_spawn(worker.spawn_id), *tokens}

    def redact(self, worker: Worker, text: str) -> str:
        """Replace each of this worker's secrets in a text with a mark."""
        return redact(text, self.secrets_of(worker))

    def write(self, worker: Worker, letter: Letter, reply: str = "") -> None:
        """A letter from or to this worker. A second one of the same id is dropped."""
        if not worker.launch.is_trial and self.store.mail.add(letter._replace(at=self.now())):
            kind = _EVENTS.get(letter.kind, letter.kind)
            notable = kind in ("finished", "failed", "question", "notice") and not is_a_worker_s(letter.mailbox)
            self.record(worker, kind, self.redact(worker, letter.text) if letter.text else reply, notable=notable)
            self.wake(letter.mailbox)
            self.unsettled.set()

    def tell_manager(self, worker: Worker, kind: str, text: str, letter_id: str | None = None) -> None:
        self.write(worker, Letter(letter_id or os.urandom(6).hex(), worker.manager_mailbox, worker.id, kind, text))
        self.note(worker, "sent", worker.manager, text)

    def return_unread(self, worker: Worker) -> None:
        """A worker that ends leaves its own unread letters to its manager."""
        for letter in self.store.mail.unread(worker.mailbox):
            self.store.mail.forward(letter.sender, worker.mailbox, worker.manager_mailbox, only_unread=True)
        self.wake(worker.manager_mailbox)

    def check_is_live(self, worker: Worker, verb: str) -> None:
        """One that is on its way to sleep counts, since a message wakes it again."""
        if worker.state in ENDED or (worker.state is State.STOPPING and not worker.may_come_back):
            why = f" ({worker.reason.message})" if worker.reason else ""
            hint = f"resume it: agent_fleet spawn --id {worker.id}"
            raise FleetError("not_running", f"cannot {verb} {worker.id}: it is {worker.state}{why}", hint)

    def warn(self, worker: Worker, text: str) -> bool:
        """Add a warning to a worker's transcript, and return whether it is new. The record keeps only the newest."""
        if (shortened := shorten(text, _WARNING_CHARS)) in worker.warnings:
            return False
        worker.warnings = [*worker.warnings, shortened][-_KEPT_WARNINGS:]
        self.note(worker, "warning", "", text)
        return True

    def post(self, worker: Worker, message: Message, body: str) -> Message:
        """Accept a message. A caller that asks again after a crash gets the one that it already posted."""
        if posted := self.store.message(message.id):
            return posted
        self.check_is_live(worker, "send to")
        if self.store.count_open_messages(worker.spawn_id) >= _MOST_QUEUED:
            problem = f"cannot send to {worker.id}: {_MOST_QUEUED} messages are waiting for it"
            raise FleetError("too_many_messages", problem, f"let it catch up: agent_fleet wait {worker.id}")
        if worker.over_budget and message.kind == "text":
            reason = reasons.over_budget(worker)
            raise FleetError(reason.code, f"cannot send to {worker.id}: {reason.message}", reason.hint)
        if worker.launch.one_shot and message.kind == "text" and not message.steer:
            hint = f"when it has ended, resume it with the next task: agent_fleet run --id {worker.id} TASK"
            raise FleetError("unsupported", f"cannot send to {worker.id}: it does one task, and then stops", hint)
        if message.steer and not worker.launch.capabilities.steer:
            hint = "send it without --steer, after `agent_fleet interrupt` if it can't wait"
            raise FleetError("unsupported", f"{worker.launch.title} cannot take a message during a turn", hint)
        with self.changing(worker):
            self.store.add_message(message, body)
            self.record(worker, "sent", f"{message.id} from {message.sender}")
        return message

    def offer(self, worker: Worker, message_id: str) -> Message:
        message = self.store.message(message_id)
        assert message
        with self.changing(worker):
            worker.state, message.state, message.token = State.WORKING, Delivery.OFFERED, worker.token
            message.offered_at, worker.clock.offered, worker.limited_until = self.now(), self.tick(), None
            worker.nudged = [] if message.mailbox and not message.from_team and not message.is_nudge else worker.nudged
            if message.kind == "text" and worker.notice:
                message.notice, worker.notice = worker.notice, ""
            self.store.save_message(message)
            kind = "message" if message.kind == "text" else "check"
            self.note(worker, kind, message.sender, self.shown_body(message))
        return message

    def close(
        self, worker: Worker, message: Message, state: Delivery, reason: Reason | None, reply: str | None = None
    ) -> None:
        """And tell its sender. A teammate hears only what it asked for, or two would answer each other for ever."""
        message.state, message.reason = state, reason
        self.store.save_message(message, reply)
        is_wanted = not message.from_team or not worker.launch.has_tools or message.asked or reason
        if message.mailbox and is_wanted and not (message.from_team and self.store.mail.answer_to(message.id)):
            kind = {Delivery.ANSWERED: "reply", Delivery.INTERRUPTED: "interrupted"}.get(state, "failure")
            why = f"{reason.message} ({reason.code}). It was sent: {self.shown_body(message)[:200]}" if reason else None
            if why and reply:
                why += f"\n\nIts incomplete reply:\n{reply[:_INCOMPLETE_REPLY_CHARS]}"
            self.write(worker, Letter(message.id, message.mailbox, worker.id, kind, why, message.id), reply or "")
        elif message.kind == "text":
            self.record(worker, "closed", f"{message.id}: {state}")

    def requeue(self, message: Message, after: str) -> None:
        message.state, message.repeats, message.repeated_after = Delivery.QUEUED, message.repeats + 1, after
        self.store.save_message(message)

    def begin_stop(self, worker: Worker, ending: State, reason: Reason) -> None:
        """Record the intent. The first reason stands, but a stop that was asked for is never followed by a return."""
        worker, is_asked = self.current(worker), reason.code == "stopped"
        if worker.state in ENDED or (worker.state is State.STOPPING and not (is_asked and worker.may_come_back)):
            return
        reason = reason.model_copy(update={"message": self.redact(worker, reason.message)})  # It may quote a log.
        with self.changing(worker):
            worker.state, worker.ending, worker.reason, worker.held_by = State.STOPPING, ending, reason, None

    def _keep_time(self, worker: Worker) -> None:
        """What follows from the rest of a change: whether it is idle, and which of its clocks stand still."""
        clock, tick = worker.clock, self.tick()
        if worker.state in (State.WORKING, State.WAITING) and not self.store.open_messages(worker.spawn_id):
            worker.state, worker.limited_until, worker.stalled, clock.idle_since = State.IDLE, None, False, tick
            clock.leftovers_seen = None
        if worker.is_paused != (clock.paused_since is not None):
            clock.active += 0 if clock.paused_since is None else tick - clock.paused_since
            clock.paused_since = tick if worker.is_paused else None
        if (worker.state is State.WAITING) != (clock.held_since is not None):
            clock.started += 0 if clock.held_since is None else tick - clock.held_since
            clock.held_since = tick if worker.state is State.WAITING else None

    def note_change(self, checkout: Checkout | None) -> None:
        if checkout and (row := self.store.workspaces.get(checkout.id)):
            self.store.workspaces.update(row.id, changes=row.changes + 1)
            self.wake(WORKSPACES)

    @contextlib.contextmanager
    def listening(self) -> Iterator[tuple[set[str], asyncio.Event]]:
        """The set gathers the ids of all that changes, and the event says that it has some."""
        self._listeners.append(listener := (set[str](), asyncio.Event()))
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    def wake(self, watched: str) -> None:
        for changed, has_news in self._listeners:
            changed.add(watched)
            has_news.set()
        for waiter in self._waiters.get(watched, ()):
            waiter.set()
