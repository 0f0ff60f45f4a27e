"""Messages between a manager and its workers, and among those."""

from __future__ import annotations

import time
from collections import defaultdict, deque

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.inbox import InboxItem
from fleet.model.message import Message, Question
from fleet.model.principal import Principal
from fleet.model.states import OPEN
from fleet.model.worker import Worker
from fleet.workers import authorization
from fleet.workers.records import Records

MANAGER = "manager"
# From one worker to one recipient. Two that answer each other for ever run into it.
_WINDOW_SECONDS, _TO_A_TEAMMATE, _UP_OR_DOWN = 3600, 30, 120
_HANDED_CHARS = 20_000
_KEPT_QUESTIONS = 20


class Messaging:
    def __init__(self, records: Records) -> None:
        self._records, self._store, self._mail = records, records.store, records.store.mail
        self._sent: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)
        # Which worker each is blocked on, by request.
        self.blocked: dict[str, tuple[str, str]] = {}

    def team(self, caller: Principal) -> list[Worker]:
        """The live workers that the caller may message."""
        return [worker for worker in self._store.live_workers() if self._may_message(caller, worker)]

    def recipient(self, caller: Principal, name: str) -> Worker | None:
        """None is the caller's manager, under its name or any that it had before."""
        me = caller.worker
        if me and name.lower() in map(str.lower, (MANAGER, me.manager, *me.earlier_managers)):
            return None
        worker = self._store.worker(name)
        if me and not (worker and self._may_message(caller, worker)):
            raise unknown("teammate", name, [MANAGER, *(each.id for each in self.team(caller))])
        worker = worker or self._records.workers.find(name)
        if not me:
            authorization.check_manages(self._store, caller, worker, "message")
        return worker

    def to_worker(
        self, caller: Principal, request_id: str, worker: Worker, text: str, *, steer: bool = False, asks: bool = False
    ) -> Message:
        if posted := self._store.message(request_id) or (asks and self._still_asked(caller, worker, text)):
            return posted
        from_team = not authorization.manages(self._store, caller, worker)
        self._count(caller, worker.id, _TO_A_TEAMMATE if from_team else _UP_OR_DOWN)
        message = Message(
            id=request_id,
            worker=worker.id,
            spawn_id=worker.spawn_id,
            sender=caller.name,
            mailbox=caller.mailbox,
            from_team=from_team,
            asked=asks,
            steer=steer,
            created_at=time.time(),
        )
        superseded = worker.question if not from_team and worker.question and not worker.question.options else None
        with self._store.transaction():
            if superseded:  # The worker will take this message for the answer, and so does a job that waits for one.
                worker.question = None
                marker = InboxItem(
                    f"{request_id}-superseded", worker.mailbox, caller.name, "superseded", "", superseded.id
                )
                self._mail.add(marker._replace(at=time.time(), read_by=request_id))
            if asks and caller.worker:
                self._record_question(caller.worker, Question(id=request_id, text="", options=[]))
            return self._records.messages.enqueue(worker, message, text)

    def echo_of_task(self, caller: Principal, request_id: str, worker: Worker, text: str) -> Message | None:
        """Some prompts send the task again after the spawn. The model gets it once."""
        task = self._store.last_message(worker.spawn_id)
        if not task or task.id != worker.spawn_id or task.mailbox != caller.mailbox or task.reason:
            return None
        if task.echoed_by not in (None, request_id) or self._store.body(task.id).strip() != text.strip():
            return None
        task.echoed_by = request_id
        self._store.save_message(task)
        return task

    def to_manager(self, me: Worker, request_id: str, text: str) -> None:
        if not self._mail.item(request_id):
            self._count(Principal(me.id, me), MANAGER, _UP_OR_DOWN)
            with self._records.workers.changing(me):
                self._records.inboxes.tell_manager(me, "message", self._records.redactor.redact(me, text), request_id)

    def put_question(self, me: Worker, request_id: str, text: str, options: list[str]) -> str:
        """To its manager or, with options, to a person. Returns the question's id."""
        text, options = (
            self._records.redactor.redact(me, text),
            [self._records.redactor.redact(me, option) for option in options],
        )
        if self._mail.item(request_id):
            return request_id
        last = me.last_question
        if last and (last.text, last.options) == (text, options) and (me.question or self._is_unread_answer(last.id)):
            self._record_question(me, last)
            return last.id
        if me.tethered and not options:
            # `run` tells its caller of the question, since the reply may be a guess.
            self._record_question(me, Question(id=request_id, text=text, options=options))
            message = "your manager is waiting for your reply alone, and can't answer"
            raise FleetError(
                ErrorCode.UNSUPPORTED, message, "decide for yourself, and say in your reply what you assumed"
            )
        self._count(Principal(me.id, me), MANAGER, _UP_OR_DOWN)
        shown = text + "".join(f"\n{number}. {option}" for number, option in enumerate(options, 1))
        top = [me, *authorization.controllers_of(self._store, me)][-1] if options else me
        with self._records.workers.changing(me):
            me.question = me.last_question = Question(id=request_id, text=text, options=options)
            self._record_question(me, me.question)
            self._records.inboxes.add_to_inbox(
                me, InboxItem(request_id, top.manager_mailbox, me.id, "choice" if options else "question", shown)
            )
            self._records.history.append_transcript(me, "question", "", shown)
        return request_id

    def asking(self, caller: Principal) -> list[Worker]:
        """Return the workers with an open question that the caller may message.

        A job goes on waiting for an answer after its worker has ended, so such a worker is included.
        """
        found = {worker.id: worker for worker in self.team(caller) if worker.question}
        for question in (each for job in self._store.jobs.open() for each in job.questions):
            worker = self._store.worker(question.worker)
            if worker and self._may_message(caller, worker) and not self._mail.answer_to(question.id):
                worker.question = Question(id=question.id, text=question.text, options=question.options)
                found.setdefault(worker.id, worker)
        return list(found.values())

    def current_turn(self, worker: Worker) -> list[Message]:
        """Return the messages that a worker is answering now. There are several if it was steered."""
        messages = self._store.open_messages(worker.spawn_id)
        return [message for message in messages if message.state != "queued" and message.kind == "text"]

    def answer_question(self, caller: Principal, request_id: str, worker: Worker, text: str) -> None:
        assert worker.question
        asked = worker.question.id
        with self._records.workers.changing(worker):
            worker.question = None
            self._records.inboxes.add_to_inbox(
                worker, InboxItem(request_id, worker.mailbox, caller.name, "answer", text, asked)
            )
            self._records.history.append_transcript(
                worker, "answer", caller.name, self._records.redactor.redact(worker, text)
            )
            if item := self._mail.item(asked):
                self._mail.mark_read(item.mailbox, [asked], request_id)

    def would_deadlock(self, asker: str, asked: str) -> bool:
        waited_on = [asked]
        for worker_id in waited_on:
            waited_on += [on for who, on in self.blocked.values() if who == worker_id and on not in waited_on]
        return asker in waited_on

    def deliver_inbox(self, worker: Worker) -> None:
        """Turn an idle worker's unread letters into a message. Its reply is for its manager."""
        if not (letters := self._mail.unread(worker.mailbox, 20)):
            return
        message = Message(
            id=f"{letters[0].id}-handed",
            worker=worker.id,
            spawn_id=worker.spawn_id,
            sender="agent-fleet",
            mailbox=worker.manager_mailbox,
            created_at=time.time(),
        )
        body = "\n\n".join(f"[{each.kind.title()} from {each.sender}]\n{self._start_of(each)}" for each in letters)
        with self._records.workers.changing(worker):
            self._mail.mark_read(worker.mailbox, (item.id for item in letters), message.id)
            self._store.add_message(message, body)

    def text_of(self, item: InboxItem) -> str:
        return item.text if item.text is not None else self._store.reply(item.id) or ""

    def _record_question(self, asker: Worker, question: Question) -> None:
        """Note a question on the asker's turn, so that a job does not take that turn's end for the end of the work."""
        for message in self.current_turn(asker):
            earlier = [each for each in message.questions if each.id != question.id]
            message.questions = [*earlier, question][-_KEPT_QUESTIONS:]
            self._store.save_message(message)

    def _start_of(self, item: InboxItem) -> str:
        text = self.text_of(item)
        more = f"\n[Cut. For the rest: agent_fleet inbox read {item.id} --offset {_HANDED_CHARS}]"
        return text[:_HANDED_CHARS] + (more if len(text) > _HANDED_CHARS else "")

    def _may_message(self, caller: Principal, worker: Worker) -> bool:
        is_teammate = caller.worker is not None and authorization.are_teammates(caller.worker, worker)
        return is_teammate or authorization.manages(self._store, caller, worker)

    def _still_asked(self, caller: Principal, worker: Worker, text: str) -> Message | None:
        """A caller whose client gave up asks again, and must get the first answer and not a second turn."""
        message = self._store.last_asked(worker.spawn_id, caller.mailbox)
        is_pending = message and (message.state in OPEN or (not message.reason and self._is_unread_answer(message.id)))
        return message if message and is_pending and self._store.body(message.id) == text else None

    def _is_unread_answer(self, asked: str) -> bool:
        return (item := self._mail.answer_to(asked)) is not None and item.read_by is None

    def _count(self, caller: Principal, recipient: str, limit: int) -> None:
        if (me := caller.worker) is None:
            return
        now = time.monotonic()
        for pair in [pair for pair, times in self._sent.items() if not times or times[-1] < now - _WINDOW_SECONDS]:
            del self._sent[pair]
        times = self._sent[me.mailbox, recipient]
        while times and times[0] < now - _WINDOW_SECONDS:
            times.popleft()
        if len(times) >= limit:
            problem = f"{me.id} has sent {recipient} {limit} messages in an hour, which is the rate limit"
            self._records.inboxes.add_to_inbox(
                me, InboxItem(f"{me.spawn_id}-rate-{recipient}", me.manager_mailbox, me.id, "notice", problem)
            )
            raise FleetError(
                ErrorCode.TOO_MANY_MESSAGES, problem, "send no more: end your turn, and report to your manager"
            )
        times.append(now)
