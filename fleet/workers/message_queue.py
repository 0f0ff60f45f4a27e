"""Moves a message through a worker's queue: it is queued, offered to the harness, and then closed."""

from __future__ import annotations

import time
from collections.abc import Sequence

from fleet.credentials.redactor import Redactor
from fleet.errors import ErrorCode, FleetError
from fleet.model.attachment import Attachment
from fleet.model.inbox import InboxItem
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import OPEN, READY, Delivery, State
from fleet.model.worker import Worker
from fleet.reconcile import reasons
from fleet.store.database import Store
from fleet.workers.changes import ChangeNotifier
from fleet.workers.history import History
from fleet.workers.inboxes import Inboxes
from fleet.workers.worker_records import WorkerRecords

_MOST_QUEUED = 200
_QUOTED_BODY_CHARS = 200
_INCOMPLETE_REPLY_CHARS = 20_000
_ITEM_KINDS = {Delivery.ANSWERED: "reply", Delivery.INTERRUPTED: "interrupted"}


class MessageQueue:
    """Changes the states of the messages that workers are sent."""

    def __init__(
        self,
        store: Store,
        changes: ChangeNotifier,
        *,
        workers: WorkerRecords,
        inboxes: Inboxes,
        history: History,
        redactor: Redactor,
    ) -> None:
        self._store = store
        self._changes = changes
        self._workers = workers
        self._inboxes = inboxes
        self._history = history
        self._redactor = redactor

    def enqueue(self, worker: Worker, message: Message, body: str, attachments: Sequence[Attachment] = ()) -> Message:
        """Accept a message for a worker. A request that is repeated after a crash gets the message that it queued."""
        if queued := self._store.message(message.id):
            return queued
        self._check_can_take(worker, message)
        if attachments and worker.state in READY and not worker.takes_attachments:
            problem = f"cannot attach files for {worker.id}: an earlier release of agent-fleet started it"
            hint = f"run `agent_fleet hibernate {worker.id}` when it is idle, and send the message again"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, hint)
        with self._workers.changing(worker):
            self._store.add_message(message, body, attachments)
            self._history.log_event(worker, "sent", f"{message.id} from {message.sender}")
        return message

    def offer(self, worker: Worker, message_id: str) -> Message:
        """Record that a queued message is being given to the worker's harness, and return it."""
        message = self._store.message(message_id)
        assert message
        with self._workers.changing(worker):
            worker.state = State.WORKING
            worker.clock.offered = time.monotonic()
            worker.limited_until = None
            message.state = Delivery.OFFERED
            message.token = worker.token
            message.offered_at = time.time()
            if message.mailbox and not message.from_team and not message.is_nudge:
                worker.nudged = []
            if message.kind == "text" and worker.notice:
                message.notice, worker.notice = worker.notice, ""
            self._store.save_message(message)
            kind = "message" if message.kind == "text" else "check"
            attached = "".join(f"\n[Attached: {name}]" for name in message.attachments)
            self._history.append_transcript(worker, kind, message.sender, self.shown_body(message) + attached)
        return message

    def close(
        self, worker: Worker, message: Message, state: Delivery, reason: Reason | None, reply: str | None = None
    ) -> None:
        """End a message with its reply or the reason why it has none, and tell its sender."""
        message.state, message.reason = state, reason
        self._store.save_message(message, reply)
        self._workers.note_closed(worker, message)
        if message.mailbox and self._sender_is_told(worker, message):
            item = InboxItem(
                message.id,
                message.mailbox,
                worker.id,
                _ITEM_KINDS.get(state, "failure"),
                self._describe_failure(message, reason, reply) if reason else None,
                message.id,
            )
            self._inboxes.add_to_inbox(worker, item, reply or "")
        elif message.kind == "text":
            self._history.log_event(worker, "closed", f"{message.id}: {state}")

    def requeue(self, message: Message, after: str) -> None:
        """Put a message back in the queue, to be repeated. `after` tells the model what came in between."""
        message.state = Delivery.QUEUED
        message.repeats += 1
        message.repeated_after = after
        self._store.save_message(message)

    async def until_closed(self, worker: Worker, message_id: str) -> Message:
        """Wait until a message is answered, interrupted or failed, and return it."""

        def find_closed() -> Message | None:
            message = self._store.message(message_id)
            return None if message is None or message.state in OPEN else message

        return await self._changes.until([worker.id], find_closed)

    def shown_body(self, message: Message) -> str:
        """Return a message's text without secrets, for a log or a status. The worker gets the text as it was sent."""
        return self._redactor.redact_for_spawn(message.spawn_id, self._store.body(message.id))

    def _check_can_take(self, worker: Worker, message: Message) -> None:
        self._workers.check_is_live(worker, "send to")
        if self._store.count_open_messages(worker.spawn_id) >= _MOST_QUEUED:
            problem = f"cannot send to {worker.id}: {_MOST_QUEUED} messages are waiting for it"
            raise FleetError(ErrorCode.TOO_MANY_MESSAGES, problem, f"let it catch up: agent_fleet wait {worker.id}")
        if worker.over_budget and message.kind == "text":
            reason = reasons.over_budget(worker)
            raise FleetError(reason.code, f"cannot send to {worker.id}: {reason.message}", reason.hint)
        if worker.launch.one_shot and message.kind == "text" and not message.steer:
            problem = f"cannot send to {worker.id}: it does one task, and then stops"
            hint = f"when it has ended, resume it with the next task: agent_fleet run --id {worker.id} TASK"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, hint)
        if message.steer and not worker.launch.capabilities.steer:
            hint = "send it without --steer, after `agent_fleet interrupt` if it can't wait"
            raise FleetError(ErrorCode.UNSUPPORTED, f"{worker.launch.title} cannot take a message during a turn", hint)

    def _sender_is_told(self, worker: Worker, message: Message) -> bool:
        if not message.from_team:
            return True
        # A teammate gets only the replies that it asked for, or two workers would answer each other forever.
        is_wanted = message.asked or message.reason is not None or not worker.launch.has_tools
        return is_wanted and not self._store.mail.answer_to(message.id)

    def _describe_failure(self, message: Message, reason: Reason, reply: str | None) -> str:
        text = f"{reason.message} ({reason.code}). It was sent: {self.shown_body(message)[:_QUOTED_BODY_CHARS]}"
        if reply:
            text += f"\n\nIts incomplete reply:\n{reply[:_INCOMPLETE_REPLY_CHARS]}"
        return text
