"""Puts a worker's questions to its manager or to a person, and takes a person's answers."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.inbox import InboxItem
from fleet.model.message import Question
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.results.intercom import ChoiceAnswerResult, ChoiceResult, OpenChoicesResult, OpenChoiceView
from fleet.results.messaging import IntercomAskResult
from fleet.services.access import Access
from fleet.services.grants import GrantDecisions
from fleet.services.inputs import check_text
from fleet.services.request import RequestContext, check_timeout, no_answer_yet
from fleet.workers import grant_requests
from fleet.workers.messaging import Messaging
from fleet.workers.records import Records

_FEWEST_CHOICES, _MOST_CHOICES = 2, 10
_CHOICE_CHARS = 4000


class QuestionService:
    """Lets a worker ask a question and wait for the answer.

    A plain question goes to the worker's manager, and a question with choices goes to a person.
    """

    def __init__(self, records: Records, access: Access, messaging: Messaging, *, grants: GrantDecisions) -> None:
        self._records = records
        self._mail = records.store.mail
        self._access = access
        self._messaging = messaging
        self._grants = grants

    async def ask_manager(self, request: RequestContext, text: str, *, timeout: float | None) -> IntercomAskResult:
        """Put the calling worker's question to its manager, and wait for the answer."""
        request.require_command("intercom ask")
        answer = await self._ask(request, text, choices=[], timeout=timeout)
        return IntercomAskResult(reply=answer.text)

    async def present(
        self, request: RequestContext, text: str, choices: list[str], *, timeout: float | None = None
    ) -> ChoiceResult:
        """Put the calling worker's question to a person, and wait until one of the choices is picked."""
        request.require_command("choices present")
        check_text("question", text)
        check_timeout(timeout)
        are_distinct = len(set(choices)) == len(choices)
        are_short = all(len(each) <= _CHOICE_CHARS for each in (text, *choices))
        if not (are_distinct and are_short and _FEWEST_CHOICES <= len(choices) <= _MOST_CHOICES):
            hint = f"give {_FEWEST_CHOICES} to {_MOST_CHOICES} different choices, of up to {_CHOICE_CHARS:,} characters"
            raise FleetError(ErrorCode.USAGE, "cannot present those choices", hint)
        answer = await self._ask(request, text, choices=choices, timeout=timeout)
        return ChoiceResult(choice=answer.text or "", answered_by=answer.sender)

    def open_choices(self, request: RequestContext) -> OpenChoicesResult:
        """Return the questions of the caller's workers that wait for a person."""
        request.require_command("choices list")
        return OpenChoicesResult(
            questions=[
                OpenChoiceView(worker=worker.id, id=question.id, text=question.text, choices=question.options)
                for worker, question in self._with_choices(request.principal)
            ]
        )

    async def answer(self, request: RequestContext, question_or_worker: str, choice: str) -> ChoiceAnswerResult:
        """Answer a worker's multiple-choice question.

        `question_or_worker` is the id of the question or of the worker. `choice` is a choice's text or its number.
        """
        request.require_command("choices answer")
        if repeated := self._mail.item(request.id):
            return ChoiceAnswerResult(to=question_or_worker, choice=repeated.text or "")
        waiting = {
            name: (worker, question)
            for worker, question in self._with_choices(request.principal)
            for name in (worker.id, question.id)
        }
        if question_or_worker not in waiting:
            raise unknown("question", question_or_worker, waiting, "see `agent_fleet choices list`")
        worker, question = waiting[question_or_worker]
        by_number = {str(number): option for number, option in enumerate(question.options, 1)}
        chosen = choice if choice in question.options else by_number.get(choice)
        if chosen is None:
            raise unknown("choice", choice, question.options)
        if grant_requests.open_request(worker):
            approve = chosen == grant_requests.APPROVE
            if approve and question_or_worker != question.id:
                self._grants.check_is_unmistakable(request, worker)
            await self._decide_request(request, worker, approve=approve)
        else:
            self._messaging.answer_question(request.principal, request.id, worker, chosen)
        return ChoiceAnswerResult(to=worker.id, choice=chosen)

    async def _decide_request(self, request: RequestContext, worker: Worker, *, approve: bool) -> None:
        outcome = await self._grants.decide(request, worker, approve=approve)
        if outcome.flags:
            when = ", which it has after a restart between turns" if outcome.worker.pending_grant else ""
            request.inform(f"granted {worker.id} {' '.join(outcome.flags)}{when}")

    def _with_choices(self, principal: Principal) -> list[tuple[Worker, Question]]:
        asking = self._messaging.asking(principal)
        return [(worker, worker.question) for worker in asking if worker.question and worker.question.options]

    async def _ask(self, request: RequestContext, text: str, *, choices: list[str], timeout: float | None) -> InboxItem:
        worker = self._access.own_worker(request.principal)
        question_id = self._messaging.put_question(worker, request.id, text, choices)

        def find_answer() -> InboxItem | None:
            answer = self._mail.answer_to(question_id)
            if answer:
                is_superseded = answer.kind == "superseded"
            else:
                question = self._records.workers.current(worker).question
                is_superseded = question is None or question.id != question_id
            if is_superseded:
                problem = "your manager sent you a message instead"
                raise FleetError(ErrorCode.SUPERSEDED, problem, "end your turn, and you will receive that message")
            return answer

        answer = await request.within(timeout, self._records.changes.until([worker.id], find_answer), no_answer_yet)
        self._mail.mark_read(worker.mailbox, [answer.id], request.id)
        return answer
