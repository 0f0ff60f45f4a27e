"""Carries the messages of a team: between teammates, and between a worker and its manager."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.states import Delivery
from fleet.results.intercom import ReplyResult, StatusLineResult, TargetsResult, TeamResult
from fleet.results.messaging import IntercomAskResult, IntercomSendResult
from fleet.results.views import MessageReceipt
from fleet.services import views
from fleet.services.access import Access
from fleet.services.inputs import check_text
from fleet.services.messaging import MessageSender
from fleet.services.questions import QuestionService
from fleet.services.request import RequestContext, check_timeout
from fleet.workers.messaging import MANAGER, SYSTEM_SENDER, Messaging
from fleet.workers.records import Records

_STATUS_CHARS = 200


class IntercomService:
    """Lets any caller message its team. `Messaging.recipient` refuses a name that is outside the caller's team."""

    def __init__(
        self,
        records: Records,
        access: Access,
        *,
        messaging: Messaging,
        sender: MessageSender,
        questions: QuestionService,
    ) -> None:
        self._records = records
        self._store = records.store
        self._access = access
        self._messaging = messaging
        self._sender = sender
        self._questions = questions

    def send(self, request: RequestContext, to: str, text: str) -> IntercomSendResult:
        """Send a teammate, one of the caller's workers or its manager a message, without waiting."""
        request.require_command("intercom send")
        check_text("message", text)
        return self._send(request, to, text)

    async def ask(
        self, request: RequestContext, to: str, text: str, *, timeout: float | None = None
    ) -> IntercomAskResult:
        """Ask a teammate, one of the caller's workers or its manager, and wait for the answer."""
        request.require_command("intercom ask")
        check_text("message", text)
        check_timeout(timeout)
        worker = self._messaging.recipient(request.principal, to)
        if worker is None:
            return await self._questions.ask_manager(request, text, timeout=timeout)
        task = self._messaging.repeated_task(request.principal, request.id, worker, text)
        message = task or self._sender.post(request, worker, text, asks=True)
        answered = await self._sender.until_answered(request, worker, message, timeout)
        return IntercomAskResult(
            worker=answered.worker, message=answered.message, reply=answered.reply, usage=answered.usage
        )

    def reply(self, request: RequestContext, text: str, *, to: str | None = None) -> ReplyResult:
        """Answer a question that the caller was asked. A recipient that has asked nothing gets a plain message."""
        request.require_command("intercom reply")
        check_text("message", text)
        if repeated := self._store.mail.item(request.id):
            return ReplyResult(to=to or repeated.mailbox)
        principal, caller = request.principal, request.principal.worker
        asking_workers = {
            worker.id: worker
            for worker in self._messaging.asking(principal)
            if worker.question and not worker.question.options and self._access.manages(principal, worker)
        }
        received = self._received(principal)
        unanswered = {each.sender: each for each in received if each.mailbox and not self._is_answered(each)}
        waiting_senders = {sender: message for sender, message in unanswered.items() if message.asked}
        if caller and to == MANAGER:
            to = caller.manager
        if not to and not asking_workers and not received:
            self._refuse_if_a_choice_is_open(principal)
        if not to:
            to = _only_candidate([*asking_workers, *waiting_senders] or [each.sender for each in received])

        if to in asking_workers:
            self._messaging.answer_question(principal, request.id, asking_workers[to], text)
        elif caller and to in waiting_senders:
            self._messaging.answer_message(caller, request.id, waiting_senders[to], text)
        else:
            self._send(request, MANAGER if to == SYSTEM_SENDER else to, text)
            if not caller and asking_workers:
                others = " and ".join(asking_workers)
                request.warn(f"{to} has asked nothing, so it got a plain message. You have not answered {others}")
        return ReplyResult(to=to)

    def team(self, request: RequestContext) -> TeamResult:
        """Return who the caller is, who its manager is, and what each member of its team is doing."""
        request.require_command("intercom team")
        principal = request.principal
        return TeamResult(
            caller=principal.name,
            manager=principal.worker.manager if principal.worker else None,
            team=[views.member_view(worker) for worker in self._messaging.team(principal)],
        )

    def targets(self, request: RequestContext) -> TargetsResult:
        """Return the names that the caller can send to."""
        request.require_command("intercom list")
        worker_ids = [worker.id for worker in self._messaging.team(request.principal)]
        return TargetsResult(targets=[MANAGER, *worker_ids] if request.principal.worker else worker_ids)

    def set_status_line(self, request: RequestContext, text: str) -> StatusLineResult:
        """Store what the calling worker says that it is doing, as one short line."""
        request.require_command("intercom status")
        worker = self._access.own_worker(request.principal)
        words = self._records.redactor.redact(worker, text).split()
        with self._records.workers.changing(worker, needs_reconcile=False):
            worker.status_line = " ".join(words)[:_STATUS_CHARS]
        return StatusLineResult(status=worker.status_line)

    def _send(self, request: RequestContext, to: str, text: str) -> IntercomSendResult:
        if worker := self._messaging.recipient(request.principal, to):
            return IntercomSendResult(**dict(self._sender.send(request, worker, text)))
        self._messaging.to_manager(self._access.own_worker(request.principal), request.id, text)
        return IntercomSendResult(message=MessageReceipt(id=request.id, state=Delivery.QUEUED), duplicate=False)

    def _received(self, principal: Principal) -> list[Message]:
        """Return the open messages that the caller's harness has been given. Only a worker has any."""
        if principal.worker is None:
            return []
        messages = self._store.open_messages(principal.worker.spawn_id)
        return [message for message in messages if message.state is not Delivery.QUEUED]

    def _refuse_if_a_choice_is_open(self, principal: Principal) -> None:
        """Point a caller to `choices answer` if one of its workers has asked it to choose."""
        for worker in self._messaging.asking(principal):
            if worker.question and worker.question.options and self._access.manages(principal, worker):
                problem = f"{worker.id} has asked you to pick one of its choices, and not for a text"
                raise FleetError(
                    ErrorCode.USAGE, problem, f"answer with: agent_fleet choices answer {worker.id} NUMBER"
                )

    def _is_answered(self, message: Message) -> bool:
        return self._store.mail.answer_to(message.id) is not None


def _only_candidate(names: list[str]) -> str:
    """Return the recipient of a reply that names none. Raise an error unless there is exactly one candidate."""
    if len(names) != 1:
        problem = f"{' and '.join(names)} have asked" if names else "nobody has asked you anything"
        raise FleetError(ErrorCode.USAGE, f"cannot tell whom to answer: {problem}", "name the recipient with --to")
    return names[0]
