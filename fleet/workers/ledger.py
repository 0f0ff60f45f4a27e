"""Every change to the records, each in one transaction, and the means to wait for one."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fleet.errors import FleetError, unknown
from fleet.shim.redact import redact
from fleet.store.database import Store
from fleet.store.mail import Letter
from fleet.store.records import Message, Reason, Worker
from fleet.store.states import ENDED, OPEN, Delivery, State

Found = TypeVar("Found")


class Ledger:
    def __init__(self, store: Store, secrets_of_run: Callable[[str], Iterable[str]]) -> None:
        self.store, self._secrets_of_run = store, secrets_of_run
        # Set whenever there may be something for reconcile to do.
        self.unsettled = asyncio.Event()
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def find(self, worker_id: str) -> Worker:
        worker = self.store.worker(worker_id)
        if worker is None:
            raise unknown("worker", worker_id, self.store.worker_ids(), "see `agent_fleet list`")
        return worker

    def current(self, worker: Worker) -> Worker:
        """The same run, as it is now. If a newer run has taken its id, then this one has ended."""
        if now := self.store.worker_of_run(worker.run_id):
            return now
        reason = worker.reason or Reason(code="stopped", message="its run ended, and the id was spawned again")
        return worker.model_copy(update={"state": worker.ending or State.STOPPED, "reason": reason})

    def is_at_rest(self, worker: Worker) -> bool:
        if worker.state is not State.IDLE or self.store.open_messages(worker.run_id):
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
            self.store.save_worker(worker)
        self._wake(worker.id)
        if unsettles:
            self.unsettled.set()

    def note(self, worker: Worker, kind: str, label: str, text: str) -> None:
        self.store.add_entry(worker.conversation.id, time.time(), kind, label, text)

    def shown_body(self, message: Message) -> str:
        """For a log or a status. The worker gets the body as it was sent."""
        return redact(self.store.body(message.id), self._secrets_of_run(message.run_id))

    def redact(self, worker: Worker, text: str) -> str:
        return redact(text, self._secrets_of_run(worker.run_id))

    def write(
        self, mailbox: str, sender: str, kind: str, text: str | None, letter_id: str, about: str | None = None
    ) -> None:
        """A second letter of the same id is dropped."""
        self.store.mail.add(Letter(letter_id, mailbox, sender, kind, about, time.time(), text))
        self._wake(mailbox)
        self.unsettled.set()

    def warn(self, worker: Worker, text: str) -> None:
        if text not in worker.warnings:
            worker.warnings.append(text)
            self.note(worker, "warning", "", text)

    def post(self, worker: Worker, message: Message, body: str) -> Message:
        """Accept a message. A caller that asks again after a crash gets the one that it already posted."""
        if posted := self.store.message(message.id):
            return posted
        if worker.state in ENDED or worker.state is State.STOPPING:
            why = f" ({worker.reason.message})" if worker.reason else ""
            hint = f"resume it: agent_fleet spawn --id {worker.id}"
            raise FleetError("not_running", f"cannot send to {worker.id}: it is {worker.state}{why}", hint)
        if worker.launch.one_shot and message.kind == "text" and not message.steer:
            hint = f"when it has ended, resume it with the next task: agent_fleet run --id {worker.id} TASK"
            raise FleetError("unsupported", f"cannot send to {worker.id}: it does one task, and then stops", hint)
        if message.steer and not worker.launch.capabilities.steer:
            hint = "send it without --steer, after `agent_fleet interrupt` if it can't wait"
            raise FleetError("unsupported", f"{worker.launch.title} cannot take a message during a turn", hint)
        with self.changing(worker):
            self.store.add_message(message, body)
        return message

    def offer(self, worker: Worker, message_id: str) -> Message:
        message = self.store.message(message_id)
        assert message
        with self.changing(worker):
            worker.state, message.state, message.token = State.WORKING, Delivery.OFFERED, worker.token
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
            self.write(message.mailbox, worker.id, kind, why, message.id, about=message.id)

    def begin_stop(self, worker: Worker, ending: State, reason: Reason) -> None:
        """Record the intent. The first reason stands."""
        worker = self.current(worker)
        if worker.state not in ENDED and worker.state is not State.STOPPING:
            with self.changing(worker):
                worker.state, worker.ending, worker.reason = State.STOPPING, ending, reason

    def finish(self, worker: Worker) -> None:
        """The cgroup is empty: end the worker, and every message that it still held."""
        assert worker.ending and worker.reason
        ending, reason = worker.ending, worker.reason
        with self.changing(worker):
            messages = self.store.open_messages(worker.run_id)
            if ending is not State.STOPPED and not any(each.mailbox == worker.manager_mailbox for each in messages):
                news = f"it is {ending}: {reason.message}"
                self.write(worker.manager_mailbox, worker.id, "failure", news, f"{worker.run_id}-ended")
            for message in messages:
                if message.state is Delivery.QUEUED:
                    self.note(worker, "undelivered", message.sender, self.shown_body(message))
                cut_short = ending is State.STOPPED and message.state is Delivery.SEEN
                self.close(worker, message, Delivery.INTERRUPTED if cut_short else Delivery.FAILED, reason)
            worker.state, worker.ended_at, worker.tools, worker.question = ending, time.time(), {}, None
            self.note(worker, "state" if ending is State.STOPPED else "error", ending, reason.message)

    def _wake(self, watched: str) -> None:
        for waiter in self._waiters.get(watched, ()):
            waiter.set()
