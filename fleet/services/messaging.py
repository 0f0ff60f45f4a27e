"""Sends messages to workers, waits for the reply to one, and interrupts a turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import stable_id
from fleet.model.attachment import Attachment
from fleet.model.inbox import InboxItem
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.states import Delivery
from fleet.model.worker import Worker
from fleet.results.messaging import AskResult, BroadcastResult, InterruptResult, SendResult, SkippedWorker
from fleet.results.views import MemberView
from fleet.services import views
from fleet.services.access import Access
from fleet.services.attachments import read_attachments
from fleet.services.inputs import check_text
from fleet.services.output_schema import OutputSchema
from fleet.services.request import RequestContext, check_timeout
from fleet.services.unreachable import UnreachableHosts
from fleet.workers.core import Core
from fleet.workers.records import Records
from fleet.workers.worker_records import switched_copy_id

_INTERRUPT_SECONDS = 30


class MessagingService:
    """Carries a manager's messages to the workers that it manages."""

    def __init__(self, core: Core, access: Access, sender: MessageSender) -> None:
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._messaging = core.messaging
        self._shims = core.shims
        self._unreachable = UnreachableHosts(core)
        self._sender = sender

    def send(
        self,
        request: RequestContext,
        worker_id: str,
        text: str,
        *,
        steer: bool = False,
        attach: Sequence[str] | None = None,
    ) -> SendResult:
        """Queue a message for a worker. Its reply goes to the caller's inbox."""
        request.require_command("send")
        check_text("message", text)
        worker = self._access.find_managed(request.principal, worker_id, "message")
        attachments = read_attachments(request, self._records.redactor, attach)
        return self._sender.send(request, worker, text, steer=steer, attachments=attachments)

    async def ask(
        self,
        request: RequestContext,
        worker_id: str,
        text: str,
        *,
        steer: bool = False,
        attach: Sequence[str] | None = None,
        timeout: float | None = None,
        output_schema: str | None = None,
    ) -> AskResult:
        """Queue a message for a worker, and wait for its reply. One that misses `output_schema` is sent back once."""
        request.require_command("ask")
        check_text("message", text)
        check_timeout(timeout)
        schema = await OutputSchema.load(output_schema)
        text = schema.added_to(text) if schema else text
        worker = self._access.find_managed(request.principal, worker_id, "message")
        attachments = read_attachments(request, self._records.redactor, attach)
        message = self._sender.post(request, worker, text, steer=steer, asks=True, attachments=attachments)
        result = await self._sender.until_answered(request, worker, message, timeout)
        if schema is None:
            return result
        if correction := await schema.correction_for(result.reply):
            first_usage = (self._store.message(message.id) or message).usage
            again = dataclasses.replace(request, id=stable_id(request.id, "correction"))
            worker = self._records.workers.current(worker)
            message = self._sender.post(again, worker, correction, asks=True)
            result = await self._sender.until_answered(again, worker, message, timeout)
            result.usage = views.usage_view(first_usage + (self._store.message(message.id) or message).usage)
        result.output = await schema.value_of(result.reply, worker_id=worker.id, result=result)
        return result

    def broadcast(self, request: RequestContext, text: str, *, steer: bool = False) -> BroadcastResult:
        """Queue a message for each live worker that the caller manages directly. It answers nobody's question."""
        request.require_command("broadcast")
        principal = request.principal
        check_text("message", text)
        sent, skipped = [], []
        for worker in self._store.live_workers():
            if worker.manager_mailbox != principal.mailbox:
                continue
            message_id = f"{request.id}-{worker.spawn_id}"
            steers = steer and worker.launch.capabilities.steer
            try:
                self._messaging.to_worker(principal, message_id, worker, text, steer=steers)
            except FleetError as error:
                skipped.append(SkippedWorker(id=worker.id, reason=error.message))
                continue
            sent.append(worker.id)
            self._unreachable.warn(request, worker)
            if steers:
                _warn_if_switched(self._records, request, worker)
            if worker.question:
                command = _answer_command(worker.id, has_choices=bool(worker.question.options))
                request.warn(f"a broadcast does not answer {worker.id}'s question; answer it with `{command}`")
        return BroadcastResult(sent=sent, skipped=skipped)

    async def interrupt(self, request: RequestContext, worker_id: str) -> InterruptResult:
        """End a worker's current turn, and wait until it has ended."""
        request.require_command("interrupt")
        worker = self._access.find_managed(request.principal, worker_id, "interrupt")
        # A request that is repeated after a crash must not hit the next turn.
        target = self._store.message_interrupted_by(worker.spawn_id, request.id)
        if target is None:
            texts = [message for message in self._store.open_messages(worker.spawn_id) if message.kind == "text"]
            # A turn that the harness started by itself can be newer than a queued message.
            target = min(texts, key=lambda message: message.state is Delivery.QUEUED, default=None)
            if target:
                self._shims.interrupt(worker, target, request.id)

        def timed_out() -> FleetError:
            problem = f"{worker.id} did not end its turn in {_INTERRUPT_SECONDS} s"
            return FleetError(ErrorCode.TIMEOUT, problem, f"stop it: agent_fleet stop {worker.id}")

        interrupted = False
        if target:
            closing = self._records.messages.until_closed(worker, target.id)
            problem = f"the interrupt is recorded, but {worker.id} cannot get it yet"
            unless_cut_off = self._unreachable.unless_cut_off(worker, closing, problem)
            closed = await request.within(_INTERRUPT_SECONDS, unless_cut_off, timed_out)
            interrupted = closed.state is Delivery.INTERRUPTED
        self._access.dismiss(request, worker.id, "interrupted")
        view = views.worker_view(self._store, self._records.workers.current(worker))
        return InterruptResult(worker=view, interrupted=interrupted)


class MessageSender:
    """Sends a message to one worker, and waits for its reply. The service that uses this has checked authority."""

    def __init__(self, core: Core, access: Access) -> None:
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._messaging = core.messaging
        self._unreachable = UnreachableHosts(core)

    def send(
        self,
        request: RequestContext,
        worker: Worker,
        text: str,
        *,
        steer: bool = False,
        attachments: Sequence[Attachment] = (),
    ) -> SendResult:
        """Queue a message, unless it only repeats the worker's task."""
        task = self._messaging.repeated_task(request.principal, request.id, worker, text, attachments)
        message = task or self.post(request, worker, text, steer=steer, attachments=attachments)
        return SendResult(
            worker=self._view(request.principal, worker),
            message=views.message_view(message),
            duplicate=task is not None,
        )

    def post(
        self,
        request: RequestContext,
        worker: Worker,
        text: str,
        *,
        steer: bool = False,
        asks: bool = False,
        attachments: Sequence[Attachment] = (),
    ) -> Message:
        """Queue a message. One from a manager counts as the answer to the worker's open question."""
        had_question = worker.question is not None
        message = self._messaging.to_worker(
            request.principal, request.id, worker, text, steer=steer, asks=asks, answers=True, attachments=attachments
        )
        if had_question and worker.question is None and worker.launch.job:
            request.warn(f"this message counts as the answer to {worker.id}'s question, so its job goes on")
        if steer:
            _warn_if_switched(self._records, request, worker)
        self._unreachable.warn(request, worker)
        return message

    async def until_answered(
        self, request: RequestContext, worker: Worker, message: Message, timeout: float | None
    ) -> AskResult:
        """Wait for the reply to a message. Raise an error if the worker first asks the caller something, or fails."""
        principal = request.principal
        known_warnings = set(worker.warnings)

        def find_answer() -> InboxItem | None:
            answer = self._store.mail.answer_to(message.id)
            if answer is None:
                self._check_asks_nothing(request, self._records.workers.current(worker))
            return answer

        if principal.worker and self._messaging.would_deadlock(principal.worker.id, worker.id) and not find_answer():
            problem = f"{worker.id} is itself waiting for an answer that depends on you"
            hint = "end your turn, and you will get that question. Yours stands, and its answer will come as a message"
            raise FleetError(ErrorCode.DEADLOCK, problem, hint)
        with (
            self._messaging.waiting(principal, request.id, worker),
            self._unreachable.warning_meanwhile(request, [worker]),
        ):
            waiting = self._records.changes.until([worker.id], find_answer)
            answer = await request.within(timeout, waiting, lambda: self._timeout_error(principal, worker, timeout))
        self._store.mail.mark_read(principal.mailbox, [answer.id], request.id)

        worker = self._records.workers.current(worker)
        if self._access.manages(principal, worker):
            for warning in worker.warnings:
                if warning not in known_warnings:
                    request.warn(warning)
        return self._result(principal, worker, self._store.message(message.id) or message, answer)

    def _result(self, principal: Principal, worker: Worker, message: Message, answer: InboxItem) -> AskResult:
        result = AskResult(
            worker=self._view(principal, worker),
            message=views.message_view(message),
            reply=None,
            usage=views.usage_view(message.usage),
        )
        if answer.kind == "answer":  # The worker gave it with `intercom reply`, before its turn ended.
            result.message.id = answer.id
            result.reply = answer.text
        else:
            result.reply = self._store.reply(message.id)
            views.check_answered(message, result)
        return result

    def _check_asks_nothing(self, request: RequestContext, worker: Worker) -> None:
        """Raise an error with the worker's question, if it has one that the caller has not seen."""
        question = self._messaging.unseen_question(request.principal, request.id, worker)
        if question is None:
            return
        self._store.mail.mark_read(request.principal.mailbox, [question.id], request.id)
        command = _answer_command(worker.id, has_choices=question.kind == "choice")
        raise FleetError(
            ErrorCode.QUESTION,
            f"{worker.id} first asks: {question.text}",
            f"answer with `{command}`, then ask the same again",
            worker=self._view(request.principal, worker).to_json(),
        )

    def _timeout_error(self, principal: Principal, worker: Worker, timeout: float | None) -> FleetError:
        if principal.worker:
            otherwise = "end your turn, and the answer will come as a message"
        else:
            otherwise = f"run `agent_fleet wait {worker.id}`"
        hint = f"the message still stands; to go on waiting, ask the same again, or {otherwise}"
        shown = self._view(principal, self._records.workers.current(worker)).to_json()
        if error := self._unreachable.error(worker, f"{worker.id} did not answer in {timeout:g} s"):
            return FleetError(error.code, error.message, hint, worker=shown)
        if limit_resets_at := shown.get("limitResetsAt"):
            problem = f"{worker.id} is held by a usage limit until {limit_resets_at}"
            return FleetError(ErrorCode.RATE_LIMIT, problem, hint, worker=shown)
        queued = f", and is queued: {shown['queuedBecause']}" if shown.get("queuedBecause") else ""
        return FleetError(ErrorCode.TIMEOUT, f"{worker.id} did not answer in {timeout:g} s{queued}", hint, worker=shown)

    def _view(self, principal: Principal, worker: Worker) -> MemberView:
        if self._access.manages(principal, worker):
            return views.worker_view(self._store, worker)
        return views.member_view(worker)


def _warn_if_switched(records: Records, request: RequestContext, worker: Worker) -> None:
    """Warn the sender of a steer that it will not join the current turn, if a stand-in has that turn."""
    if not any(message.switch == "under_way" for message in records.store.open_messages(worker.spawn_id)):
        return
    text = f"{worker.id} is not steered, because a stand-in has its turn; the message is delivered after that turn"
    for other in records.store.live_workers():
        copy = records.store.message(switched_copy_id(other.spawn_id))
        if copy and copy.switched_from == worker.id and other.launch.capabilities.steer:
            text += f". To steer the stand-in: agent_fleet send {other.id} --steer TEXT"
    request.warn(text)


def _answer_command(worker_id: str, *, has_choices: bool) -> str:
    if has_choices:
        return f"agent_fleet choices answer {worker_id} CHOICE"
    return f"agent_fleet intercom reply --to {worker_id} TEXT"
