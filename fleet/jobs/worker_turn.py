"""Gives a worker a turn on behalf of a job, and follows it until the worker has really finished.

A turn may take several messages: the answer to a question starts another, and so does a reply that was cut.
Each message's id follows from the step's attempt or from the answer, so a job that runs again finds the same ones.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.budget import JobBudget
from fleet.jobs.engine import JobContext, Pause, stable_id
from fleet.model.inbox import InboxItem
from fleet.model.job import OpenQuestion
from fleet.model.launch import Budget
from fleet.model.message import Message, Question, Statement, Verdict
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.usage import Usage
from fleet.routing.options import SpawnOptions
from fleet.workers import admission
from fleet.workers.changes import WORKSPACES

_GO_ON = "Your reply was cut at the token limit. Go on from where it stopped, and be brief."
_DO_AGAIN = (
    "Your host was lost before the files of your last turn were saved, so those changes are gone. Check the files, do "
    "the missing work again, and finish as you did before. This was your task:\n\n{}"
)
_QUOTED_CHARS = 2000


class Turn(NamedTuple):
    """Holds what a worker said in the end. What it said before an answer reached it was a guess, and is left out."""

    reply: str
    statement: Statement | None
    verdict: Verdict | None
    usage: Usage


async def take_turn(
    context: JobContext, attempt_id: str, worker_id: str, spawn_options: SpawnOptions, text: str, *, keep: bool = False
) -> Turn:
    """Send a worker a text, and return its outcome.

    A worker that isn't live is spawned or resumed for it and, unless it is to be kept, stopped afterwards.
    This raises `Pause` while the worker's question has no answer. It raises `FleetError` if the worker fails, is
    blocked, or has ended its turn after a refused `complete`.
    """
    exchange = _Exchange(context, worker_id, spawn_options)
    turn = await exchange.finish(attempt_id, text)
    worker = context.core.records.workers.find(worker_id)
    for warning in worker.warnings if worker.launch.job else []:
        context.warn(warning)
    if worker.spawn_id in exchange.sent and not keep:
        reason = Reason(code=ErrorCode.STOPPED, message="its task ended")
        context.core.records.workers.begin_stop(worker, State.STOPPED, reason)
        await context.core.records.workers.until_ended(worker)
    if turn.statement and turn.statement.kind == "blocked":
        raise FleetError(ErrorCode.BLOCKED, f"{worker_id} is blocked, and said: {turn.statement.summary}", "")
    if turn.statement and turn.statement.kind == "refused":
        problem = f"{worker_id} may be blocked: its last call of `complete` was refused ({turn.statement.summary})"
        reply = turn.reply.strip()[-_QUOTED_CHARS:]
        raise FleetError(ErrorCode.BLOCKED, f"{problem}, and it said: {reply}" if reply else problem, "")
    return turn


class _Exchange:
    """Follows the messages that make up one turn."""

    def __init__(self, context: JobContext, worker_id: str, spawn_options: SpawnOptions) -> None:
        self.context = context
        self.worker_id = worker_id
        self.spawn_options = spawn_options
        self.records = context.core.records
        self.store = context.store
        self.budget = JobBudget(self.records, context.job)
        # The ids of the messages that the job has sent itself.
        self.sent: list[str] = []

    async def finish(self, attempt_id: str, text: str) -> Turn:
        """Send the first message, and follow each one that it leads to."""
        usage = Usage()
        seen: set[str] = set()
        questions: list[Question] = []
        cut: Message | None = None
        next_id: str | None = await self._send(attempt_id, text)
        while next_id:
            message = await self._until_closed(next_id)
            usage += message.usage
            seen.add(message.id)
            questions = self._still_relevant([*questions, *self._questions_of(message)])
            if message.is_cut and cut is None:
                cut = message
                next_id = await self._send(stable_id(message.id, "go on"), _GO_ON)
                continue
            # A worker that is told to end its turn, after a question or `complete`, may do so without a word.
            is_silent = message.reason is not None and message.reason.code == ErrorCode.EMPTY
            if not is_silent:
                self._check_answered(message)
            next_id = None
            while questions and next_id is None:
                follow_up = await self._message_with_answer(questions.pop(0))
                next_id = None if follow_up in seen else follow_up
            if next_id is None and await self._is_work_lost(message):
                next_id = await self._send(stable_id(message.id, "do again"), _DO_AGAIN.format(text))
        if not (is_silent and message.statement):
            self._check_answered(message)
        parts = [cut, message] if cut and message.id == stable_id(cut.id, "go on") else [message]
        return Turn(
            reply="\n".join(self.store.reply(part.id) or "" for part in parts),
            statement=message.statement or parts[0].statement,
            verdict=message.verdict or parts[0].verdict,
            usage=usage,
        )

    async def _send(self, message_id: str, text: str) -> str:
        """Post a message unless it exists already, and return its id."""
        self.sent.append(message_id)
        if self.store.message(message_id) is None:
            await self._until_reachable()
            await self._post(message_id, text)
        return message_id

    async def _until_reachable(self) -> None:
        """Wait until the worker can take a message, or has ended and can be resumed."""
        worker = self.store.worker(self.worker_id)
        if worker and worker.launch.one_shot:
            await self.records.workers.until_ended(worker)
        elif worker:
            await self.records.workers.until_left(worker, [State.STOPPING])

    async def _post(self, message_id: str, text: str) -> None:
        """Queue a message for the worker if it is live, and otherwise spawn or resume the worker with it."""
        context = self.context
        spawn_options = self.spawn_options
        self.budget.check()
        worker = self.store.worker(self.worker_id)
        if worker and worker.ended_at is None:
            self.budget.record(worker.spawn_id)
            context.core.messaging.to_worker(context.caller, message_id, worker, text)
            return
        self.budget.record(message_id)
        left = self.budget.left()
        if left != Budget():
            spawn_options = replace(spawn_options, budget=left)
        if worker and worker.conversation.session_id:  # A conversation keeps its own harness and model.
            spawn_options = replace(spawn_options, harness=None, model=None, tier=None)
        spawn = admission.SpawnRequest(
            spawn_id=message_id,
            worker_id=self.worker_id,
            task=text,
            options=spawn_options,
            fresh=False,
            tethered=False,
            caller=context.caller,
            caller_cwd=spawn_options.cwd,
            env=context.env,
        )
        await admission.admit(context.core, spawn)

    async def _until_closed(self, message_id: str) -> Message:
        """Wait for a message to be answered or to fail, and record what it cost."""
        message = await self.budget.until_closed(message_id, self.worker_id)
        self.budget.record(message.spawn_id)
        # The job reports the outcome itself. Only the reply to a manager's own message stays in the inbox.
        if message.id in self.sent or message.sender == "agent-fleet":
            item_ids = [message.id, f"{message.spawn_id}-ended", f"{message.spawn_id}-budget"]
            self.store.mail.mark_read(message.mailbox or "", item_ids, message.id)
        return message

    async def _is_work_lost(self, message: Message) -> bool:
        """Wait until the home has the files of a remote worker's turn, and return whether its host was lost first."""
        worker = self.store.worker(self.worker_id)
        if not (worker and worker.launch.placement and worker.launch.writes):
            return False

        def find_outcome() -> bool | None:
            if (self.store.message(message.id) or message).is_work_lost:
                return True
            workspace = self.store.workspace_of(worker)
            return None if workspace and workspace.host and workspace.has_stale_snapshot else False

        return await self.records.changes.until([WORKSPACES], find_outcome)

    def _check_answered(self, message: Message) -> None:
        """Raise an error if a message has failed."""
        reason = message.reason
        if reason is None:
            return
        if reason.code == ErrorCode.BUDGET:
            self.budget.check()
        problem = f"{self.worker_id} did not answer ({reason.code}): {reason.message}"
        worker = self.store.worker(self.worker_id)
        # These hints say to spawn the worker again, which would take it out of its job. The job gives its own hint.
        has_wrong_hint = worker and worker.launch.job and "agent_fleet spawn --id" in reason.hint
        raise FleetError(reason.code, problem, "" if has_wrong_hint else reason.hint)

    def _questions_of(self, message: Message) -> list[Question]:
        """Return a turn's questions. Release 0.1.0 stored a question only on the worker, so that is copied here."""
        worker = self.store.worker_of_spawn(message.spawn_id)
        if worker and worker.question and not message.questions and not self.store.open_messages(worker.spawn_id):
            latest = self.store.last_message(worker.spawn_id)
            if latest and latest.id == message.id:
                message.questions = [worker.question]
                self.store.save_message(message)
        return message.questions

    def _still_relevant(self, questions: list[Question]) -> list[Question]:
        """Keep the questions to teammates, and the last to the manager, which replaces any earlier one."""
        to_teammates = [question for question in questions if self.store.message(question.id)]
        to_the_manager = [question for question in questions if self.store.mail.is_question(question.id)]
        return [*to_teammates, *to_the_manager[-1:]]

    async def _message_with_answer(self, question: Question) -> str | None:
        """Return the id of the message that brings the worker its answer, or None if it read that during a turn."""
        mail = self.store.mail
        if mail.answer_to(question.id) is None:
            to_teammate = self.store.message(question.id)
            if to_teammate is None:
                waiting = OpenQuestion(worker=self.worker_id, job=self.context.job.id, **dict(question))
                raise Pause(f"{self.worker_id} waits for an answer to: {question.text[:2000]}", [waiting])
            # A teammate's turn ends without a person, in a reply or a failure.
            await self.budget.until_closed(to_teammate.id, to_teammate.worker)
        await self._until_reachable()
        answer = mail.answer_to(question.id)
        if answer is None:
            return None
        own_id = stable_id(question.id, "answer")
        if answer.read_by in (None, own_id):
            # It is marked first, so that the worker's inbox is not handed over with the same answer.
            mail.mark_read(answer.mailbox, [answer.id], own_id)
            return await self._send(own_id, self._text_of(answer))
        carrier = self.store.message(answer.read_by or "")
        return carrier.id if carrier and carrier.worker == self.worker_id else None

    def _text_of(self, answer: InboxItem) -> str:
        return f"[{answer.kind.title()} from {answer.sender}]\n{self.context.core.messaging.text_of(answer)}"
