"""Routes the messages and questions between a manager and its workers, and among the workers of one team."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.attachment import Attachment, fingerprints
from fleet.model.inbox import InboxItem
from fleet.model.message import Message, Question
from fleet.model.principal import Principal
from fleet.model.states import OPEN, Delivery
from fleet.model.worker import Worker
from fleet.workers import authorization
from fleet.workers.records import Records

# A worker can always reach its manager under this name.
MANAGER = "manager"
# The sender of a message that carries a worker's inbox.
SYSTEM_SENDER = "agent-fleet"

# These limit the messages from one worker to one recipient, which stops two workers that answer each other forever.
_RATE_WINDOW_SECONDS = 3600
_MOST_TO_A_TEAMMATE = 30
_MOST_TO_A_MANAGER_OR_CHILD = 120

_DELIVERED_ITEMS = 20
_DELIVERED_CHARS = 20_000
_KEPT_QUESTIONS = 20


class _Wait(NamedTuple):
    """Says that one worker waits for the reply of another."""

    asker: str
    asked: str


class Messaging:
    """Decides who may message whom, and keeps track of the questions that have no answer yet."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._store = records.store
        self._mail = records.store.mail
        # The times of the recent messages, by the sender's mailbox and the recipient.
        self._sent_at: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)
        # The waits that are under way, by the id of their request.
        self._waits: dict[str, _Wait] = {}

    def team(self, caller: Principal) -> list[Worker]:
        """Return the live workers that the caller may message."""
        return [worker for worker in self._store.live_workers() if self._may_message(caller, worker)]

    def recipient(self, caller: Principal, name: str) -> Worker | None:
        """Return the worker of this name if the caller may message it, or None if the name is the caller's manager.

        The name of an earlier manager leads to the present one.
        """
        if caller.worker is None:
            found = self._records.workers.find(name)
            authorization.check_manages(self._store, caller, found, "message")
            return found
        manager_names = (MANAGER, caller.worker.manager, *caller.worker.earlier_managers)
        if name.lower() in map(str.lower, manager_names):
            return None
        worker = self._store.worker(name)
        if worker is None or not self._may_message(caller, worker):
            raise unknown("teammate", name, [MANAGER, *(each.id for each in self.team(caller))])
        return worker

    def to_worker(
        self,
        caller: Principal,
        request_id: str,
        worker: Worker,
        text: str,
        *,
        steer: bool = False,
        asks: bool = False,
        answers: bool = False,
        attachments: Sequence[Attachment] = (),
    ) -> Message:
        """Queue a message for a worker. `asks` says that the caller waits for the reply.

        With `answers`, a manager's message takes the place of the answer to the worker's open question. That is only
        for a message which somebody wrote for this one worker, because a job goes on once the question is settled.
        """
        if posted := self._store.message(request_id):
            return posted
        pending = self._pending_ask(caller, worker, text) if asks else None
        if pending and pending.attachments == fingerprints(attachments):
            return pending
        from_team = not authorization.manages(self._store, caller, worker)
        if caller.worker:
            limit = _MOST_TO_A_TEAMMATE if from_team else _MOST_TO_A_MANAGER_OR_CHILD
            self._count_message(caller.worker, worker.id, limit)
        message = Message.to(
            worker, request_id, sender=caller.name, mailbox=caller.mailbox, from_team=from_team, asked=asks, steer=steer
        )
        with self._store.transaction():
            if answers and not from_team:
                self._supersede_question(worker, message)
            if asks and caller.worker:
                self._record_question(caller.worker, Question(id=request_id, text="", options=[]))
            return self._records.messages.enqueue(worker, message, text, attachments)

    def repeated_task(
        self, caller: Principal, request_id: str, worker: Worker, text: str, attachments: Sequence[Attachment] = ()
    ) -> Message | None:
        """Return a worker's task if this text repeats it for the first time, and note that it was repeated.

        Some prompts tell a manager to send the task again after the spawn, and the model should get it only once.
        """
        task = self._store.last_message(worker.spawn_id)
        if not task or task.id != worker.spawn_id or task.mailbox != caller.mailbox or task.reason:
            return None
        if task.echoed_by not in (None, request_id) or self._store.body(task.id).strip() != text.strip():
            return None
        if attachments and fingerprints(attachments) != task.attachments:
            return None
        task.echoed_by = request_id
        self._store.save_message(task)
        return task

    def to_manager(self, sender: Worker, request_id: str, text: str) -> None:
        """Put a worker's message in its manager's inbox."""
        if self._mail.item(request_id):
            return
        self._count_message(sender, MANAGER, _MOST_TO_A_MANAGER_OR_CHILD)
        redacted = self._records.redactor.redact(sender, text)
        with self._records.workers.changing(sender):
            self._records.inboxes.tell_manager(sender, "message", redacted, request_id)

    def put_question(self, asker: Worker, request_id: str, text: str, options: list[str]) -> str:
        """Put a worker's question to its manager or, if it has options, to a person. Return the question's id.

        A worker that asks the same again, as after a timeout, gets the id of its first question.
        """
        if self._mail.item(request_id):
            return request_id
        text = self._records.redactor.redact(asker, text)
        options = [self._records.redactor.redact(asker, option) for option in options]
        last = asker.last_question
        is_repeat = last is not None and (last.text, last.options) == (text, options)
        if last and is_repeat and (asker.question or self._has_unread_answer(last.id)):
            self._record_question(asker, last)
            return last.id
        if asker.tethered and not options:
            # `run` tells its caller of the question, since the reply may be a guess.
            self._record_question(asker, Question(id=request_id, text=text, options=options))
            problem = "your manager is waiting for your reply alone, and can't answer"
            hint = "decide for yourself, and say in your reply what you assumed"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, hint)
        self._count_message(asker, MANAGER, _MOST_TO_A_MANAGER_OR_CHILD)
        # A question for a person goes to the manager of the topmost controller.
        controllers = list(authorization.controllers_of(self._store, asker)) if options else []
        item = InboxItem(
            id=request_id,
            mailbox=(controllers[-1] if controllers else asker).manager_mailbox,
            sender=asker.id,
            kind="choice" if options else "question",
            text=text + "".join(f"\n{number}. {option}" for number, option in enumerate(options, 1)),
        )
        with self._records.workers.changing(asker):
            asker.question = asker.last_question = Question(id=request_id, text=text, options=options)
            self._record_question(asker, asker.question)
            self._records.inboxes.add_to_inbox(asker, item)
            self._records.history.append_transcript(asker, "question", "", item.text or "")
        return request_id

    def asking(self, caller: Principal) -> list[Worker]:
        """Return the workers with an open question that the caller may message.

        A job goes on waiting for an answer after its worker has ended, so such a worker is included.
        """
        found = {worker.id: worker for worker in self.team(caller) if worker.question}
        for job in self._store.jobs.open():
            for question in job.questions:
                worker = self._store.worker(question.worker)
                if worker and self._may_message(caller, worker) and not self._mail.answer_to(question.id):
                    worker.question = Question(id=question.id, text=question.text, options=question.options)
                    found.setdefault(worker.id, worker)
        return list(found.values())

    def unseen_question(self, caller: Principal, request_id: str, worker: Worker) -> InboxItem | None:
        """Return a worker's open question if it is in the caller's inbox, and no other request has read it."""
        item = self._mail.item(worker.question.id) if worker.question else None
        return item if item and item.mailbox == caller.mailbox and item.read_by in (None, request_id) else None

    def current_turn(self, worker: Worker) -> list[Message]:
        """Return the messages that a worker is answering now. There are several if it was steered."""
        messages = self._store.open_messages(worker.spawn_id)
        return [message for message in messages if message.state is not Delivery.QUEUED and message.kind == "text"]

    def answer_question(self, caller: Principal, request_id: str, worker: Worker, text: str) -> None:
        """Put the answer to a worker's open question in the worker's inbox, and close the question."""
        assert worker.question
        question_id = worker.question.id
        answer = InboxItem(
            id=request_id, mailbox=worker.mailbox, sender=caller.name, kind="answer", text=text, about=question_id
        )
        redacted = self._records.redactor.redact(worker, text)
        with self._records.workers.changing(worker):
            worker.question = None
            self._records.inboxes.add_to_inbox(worker, answer)
            self._records.history.append_transcript(worker, "answer", caller.name, redacted)
            if question := self._mail.item(question_id):
                self._mail.mark_read(question.mailbox, [question_id], request_id)

    def answer_message(self, worker: Worker, request_id: str, message: Message, text: str) -> None:
        """Give the sender of a message a worker's answer now, before the worker's turn has ended."""
        assert message.mailbox
        answer = InboxItem(
            id=request_id,
            mailbox=message.mailbox,
            sender=worker.id,
            kind="answer",
            text=self._records.redactor.redact(worker, text),
            about=message.id,
        )
        with self._records.workers.changing(worker):
            self._records.inboxes.add_to_inbox(worker, answer)

    @contextlib.contextmanager
    def waiting(self, caller: Principal, request_id: str, worker: Worker) -> Iterator[None]:
        """Note that the caller waits for a worker's reply, for as long as the block lasts."""
        if caller.worker:
            self._waits[request_id] = _Wait(asker=caller.worker.id, asked=worker.id)
        self._records.changes.needs_reconcile.set()
        try:
            yield
        finally:
            self._waits.pop(request_id, None)

    def awaited_workers(self) -> set[str]:
        """Return the ids of the workers whose reply another worker is waiting for."""
        return {wait.asked for wait in self._waits.values()}

    def would_deadlock(self, asker: str, asked: str) -> bool:
        """Return whether the asked worker is waiting for the asker, either itself or through other workers."""
        reached = [asked]
        for worker_id in reached:  # The list grows while it is read.
            for wait in self._waits.values():
                if wait.asker == worker_id and wait.asked not in reached:
                    reached.append(wait.asked)
        return asker in reached

    def deliver_inbox(self, worker: Worker) -> None:
        """Send an idle worker its unread inbox as one message. The reply goes to its manager."""
        items = self._mail.unread(worker.mailbox, _DELIVERED_ITEMS)
        if not items:
            return
        message = Message.to(worker, f"{items[0].id}-handed", sender=SYSTEM_SENDER, mailbox=worker.manager_mailbox)
        body = "\n\n".join(f"[{item.kind.title()} from {item.sender}]\n{self._shortened(item)}" for item in items)
        with self._records.workers.changing(worker):
            self._mail.mark_read(worker.mailbox, (item.id for item in items), message.id)
            self._store.add_message(message, body)

    def text_of(self, item: InboxItem) -> str:
        """Return an inbox item's text. A reply's text is stored with the message that it answers."""
        return item.text if item.text is not None else self._store.reply(item.id) or ""

    def _supersede_question(self, worker: Worker, message: Message) -> None:
        """Close a worker's open question in favour of a message. A question with choices needs one of its choices."""
        question = worker.question
        if question is None or question.options:
            return
        worker.question = None
        marker = InboxItem(
            id=f"{message.id}-superseded",
            mailbox=worker.mailbox,
            sender=message.sender,
            kind="superseded",
            text="",
            about=question.id,
            at=time.time(),
            read_by=message.id,
        )
        self._mail.add(marker)

    def _record_question(self, asker: Worker, question: Question) -> None:
        """Note a question on the asker's turn, so that a job does not take that turn's end for the end of the work."""
        for message in self.current_turn(asker):
            earlier = [each for each in message.questions if each.id != question.id]
            message.questions = [*earlier, question][-_KEPT_QUESTIONS:]
            self._store.save_message(message)

    def _shortened(self, item: InboxItem) -> str:
        text = self.text_of(item)
        if len(text) <= _DELIVERED_CHARS:
            return text
        rest = f"agent_fleet inbox read {item.id} --offset {_DELIVERED_CHARS}"
        return f"{text[:_DELIVERED_CHARS]}\n[Cut. For the rest: {rest}]"

    def _may_message(self, caller: Principal, worker: Worker) -> bool:
        is_teammate = caller.worker is not None and authorization.are_teammates(caller.worker, worker)
        return is_teammate or authorization.manages(self._store, caller, worker)

    def _pending_ask(self, caller: Principal, worker: Worker, text: str) -> Message | None:
        """Return the caller's last ask if it has this text, and the caller has yet to read its answer.

        A caller whose client gave up asks again, and must get the first answer and not a second turn.
        """
        message = self._store.last_asked(worker.spawn_id, caller.mailbox)
        if message is None:
            return None
        is_pending = message.state in OPEN or (not message.reason and self._has_unread_answer(message.id))
        return message if is_pending and self._store.body(message.id) == text else None

    def _has_unread_answer(self, asked_id: str) -> bool:
        answer = self._mail.answer_to(asked_id)
        return answer is not None and answer.read_by is None

    def _count_message(self, sender: Worker, recipient: str, limit: int) -> None:
        """Count a message against the rate limit. At the limit, tell the sender's manager and refuse the message."""
        now = time.monotonic()
        window_start = now - _RATE_WINDOW_SECONDS
        for pair, times in list(self._sent_at.items()):
            if not times or times[-1] < window_start:
                del self._sent_at[pair]
        times = self._sent_at[sender.mailbox, recipient]
        while times and times[0] < window_start:
            times.popleft()
        if len(times) >= limit:
            problem = f"{sender.id} has sent {recipient} {limit} messages in an hour, which is the rate limit"
            notice = InboxItem(
                id=f"{sender.spawn_id}-rate-{recipient}",
                mailbox=sender.manager_mailbox,
                sender=sender.id,
                kind="notice",
                text=problem,
            )
            self._records.inboxes.add_to_inbox(sender, notice)
            hint = "send no more: end your turn, and report to your manager"
            raise FleetError(ErrorCode.TOO_MANY_MESSAGES, problem, hint)
        times.append(now)
