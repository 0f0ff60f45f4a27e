"""Serves `grant`, with which a manager widens a live worker's sandbox, and a worker's own requests for a grant."""

from __future__ import annotations

import time
from pathlib import Path

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.launch.widening import Widening
from fleet.model.grants import RequestedGrant
from fleet.model.inbox import InboxItem
from fleet.model.worker import Worker
from fleet.paths import user_home
from fleet.results.grants import GrantRequestResult, GrantResult
from fleet.services.access import Access
from fleet.services.request import RequestContext, check_timeout, no_answer_yet
from fleet.services.sandbox_views import server_views
from fleet.services.views import worker_view
from fleet.wire import OPERATOR
from fleet.workers import grant_notices, grant_requests
from fleet.workers.core import Core
from fleet.workers.grant_requests import APPROVE, CHOICES, DENY
from fleet.workers.granting import Granter, Outcome, can_restart, effect_of

_DENIED = "Your request for {} is denied. Do without it, or report what you could not do."
_AFTER_RESTART = (
    "Your request is approved, but it takes a restart of your sandbox. Stop any process that you have left running, "
    "and end your turn now. You will then get a message to go on."
)
# For this long after a worker has asked a question, an answer that names only the worker may be meant for it.
_RECENT_SECONDS = 24 * 3600


class GrantService:
    """Lets a manager grant a live worker more rights, and lets a worker ask for more rights."""

    def __init__(self, core: Core, access: Access, decisions: GrantDecisions) -> None:
        self._core = core
        self._records = core.records
        self._mail = core.records.store.mail
        self._access = access
        self._decisions = decisions

    async def grant(
        self, request: RequestContext, worker_id: str, asked: Widening, *, approve: bool, deny: bool
    ) -> GrantResult:
        """Widen a worker's sandbox, or answer its request. A grant that covers the request approves it too."""
        request.require_command("grant")
        worker = self._access.find_managed(request.principal, worker_id, "widen the sandbox of")
        has_flags = bool(asked.network or asked.ports or asked.grants.model_dump(exclude_defaults=True))
        if approve + deny + has_flags > 1:
            hint = "answer the request with one command, and grant anything else with another"
            raise FleetError(ErrorCode.USAGE, "--approve and --deny go with neither each other nor a grant", hint)
        if approve or deny:
            answer: str | None = APPROVE if approve else DENY
            outcome = await self._decide(request, worker, approve=approve, force=asked.force)
        elif has_flags or (asked.force and worker.pending_grant):
            outcome = await self._decisions.widen(request, worker, asked)
            answer = APPROVE if self._decisions.approve_if_met(request, worker) else None
        else:
            hint = "name what it may have, as with --read PATH or --allow-host HOST, or add --approve or --deny"
            raise FleetError(ErrorCode.USAGE, f"there is nothing to grant {worker.id}", hint)
        servers = await server_views(self._core, self._records.workers.current(worker))
        worker = self._records.workers.current(worker)
        return GrantResult(
            worker=worker_view(self._records.store, worker),
            granted=outcome.flags,
            takes_effect=effect_of(self._core, worker),
            request=answer,
            servers=servers,
        )

    async def request(
        self, request: RequestContext, kind: str, value: str, *, reason: str, timeout: float | None
    ) -> GrantRequestResult:
        """Ask a person to grant the calling worker one thing, and wait for the answer."""
        request.require_command("intercom request")
        check_timeout(timeout)
        worker, paths = self._access.own_worker(request.principal), self._core.paths
        host = self._core.hosts.all().get(worker.runs_on or "")
        own_home = paths.conversation_folder(worker.id, worker.conversation.id) / "home"
        requested = grant_requests.read_request(
            worker,
            kind,
            value,
            cwd=self._records.store.as_on_host(worker, request.cwd or worker.launch.cwd),
            user_home=Path(host.home) if host else user_home(saved_environment(paths, worker.spawn_id)),
            own_home=Path(self._records.store.as_on_host(worker, str(own_home))),
        )
        text = grant_requests.question_text(requested, reason)
        if self._mail.item(request.id):  # The request is repeated after a crash.
            question_id = request.id
        elif grant_requests.is_met(worker, requested):
            when = ", from the end of this turn" if _awaits_restart(worker, requested) else ""
            return GrantRequestResult(reply=f"You have been granted that already{when}.")
        else:
            question_id = self._put_question(request, worker, requested, text)
        answer = await self._until_answered(request, worker, question_id, timeout)
        worker = self._records.workers.current(worker)
        if _awaits_restart(worker, requested):
            # The answer stays unread, so that it starts the worker's next turn.
            return GrantRequestResult(reply=_AFTER_RESTART)
        self._mail.mark_read(worker.mailbox, [answer.id], request.id)
        return GrantRequestResult(reply=answer.text or "")

    async def _decide(self, request: RequestContext, worker: Worker, *, approve: bool, force: bool) -> Outcome:
        if self._mail.item(request.id):  # The request is repeated after a crash.
            return Outcome(worker, [], [])
        # A job goes on waiting for an answer after its worker has ended, and only this list has that question.
        asking = (each for each in self._core.messaging.asking(request.principal) if each.id == worker.id)
        worker = next(asking, worker)
        if grant_requests.open_request(worker) is None:
            hint = f"see what it has, and what it was refused: agent_fleet status {worker.id}"
            raise FleetError(ErrorCode.USAGE, f"{worker.id} has no open request for a grant", hint)
        if approve:
            self._decisions.check_is_unmistakable(request, worker, force=force)
        return await self._decisions.decide(request, worker, approve=approve, force=force)

    def _put_question(self, request: RequestContext, worker: Worker, requested: RequestedGrant, text: str) -> str:
        if self._records.redactor.find(worker, requested.value):
            raise FleetError(ErrorCode.USAGE, "cannot ask for that: its name holds a secret", "leave the secret out")
        if worker.tethered:
            self._core.messaging.put_question(worker, request.id, text, [])  # This tells `run`, and refuses.
        if grant_requests.takes_restart(requested) and not can_restart(worker):
            problem = "that grant takes a restart, after which you could not go on"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, "say in your reply what you need, and why")
        # A person answers by the worker's id, so what they have just read must not be swapped for something else.
        earlier = grant_requests.open_request(worker)
        if earlier and (earlier.kind, earlier.value) == (requested.kind, requested.value):
            return earlier.question
        if worker.question:
            hint = "end your turn, and the answer will come as a message. Then ask again"
            raise FleetError(ErrorCode.BUSY, "your last question has no answer yet", hint)
        with self._records.workers.changing(worker):
            requested.question = self._core.messaging.put_question(worker, request.id, text, CHOICES)
            worker.requested_grant = requested
        return requested.question

    async def _until_answered(
        self, request: RequestContext, worker: Worker, question_id: str, timeout: float | None
    ) -> InboxItem:
        def find_answer() -> InboxItem | None:
            answer, question = self._mail.answer_to(question_id), self._records.workers.current(worker).question
            if answer is None and (question is None or question.id != question_id):
                problem = "your later question has taken the place of this request"
                raise FleetError(ErrorCode.SUPERSEDED, problem, "ask again when that question is answered")
            return answer

        return await request.within(timeout, self._records.changes.until([worker.id], find_answer), no_answer_yet)


class GrantDecisions:
    """Applies a manager's grant, or its answer to a worker's request for a grant.

    The calling service must already have checked that the caller manages the worker.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._workers = core.records.workers
        self._granter = Granter(core)

    async def widen(self, request: RequestContext, worker: Worker, asked: Widening) -> Outcome:
        """Widen a worker's sandbox, and send the caller the warnings."""
        outcome = await self._granter.widen(request.principal, worker, asked, env=request.env, inform=request.inform)
        for warning in outcome.warnings:
            request.warn(warning)
        return outcome

    def check_is_unmistakable(self, request: RequestContext, worker: Worker, *, force: bool = False) -> None:
        """Refuse an approval that names only the worker, if the caller may have meant an earlier, unanswered question.

        A controller can close its worker's question, and the worker can then ask for more rights while a person is
        still reading the first request.
        """
        mail, requested = self._core.records.store.mail, grant_requests.open_request(worker)
        assert requested
        question = mail.item(requested.question)
        earlier = mail.last_other_choice(question) if question else None
        if request.principal.worker or earlier is None or earlier.at < time.time() - _RECENT_SECONDS:
            return
        answer = mail.answer_to(earlier.id)
        if answer and answer.sender in (OPERATOR, earlier.mailbox):
            return
        flags = grant_requests.flags_of(requested)
        problem = f"{worker.id} now asks for {flags}, in place of an earlier question that you did not answer"
        command = f"grant {worker.id} {flags} --force" if force else f"choices answer {requested.question} approve"
        raise FleetError(ErrorCode.SUPERSEDED, problem, f"if you mean this request: agent_fleet {command}")

    async def decide(self, request: RequestContext, worker: Worker, *, approve: bool, force: bool = False) -> Outcome:
        """Approve or deny a worker's open request for a grant.

        If the grant fails, the request stays open. The error goes to the caller and not to the worker.
        """
        requested = grant_requests.open_request(worker)
        assert requested
        if not approve:
            text = _DENIED.format(grant_requests.flags_of(requested))
            self._core.messaging.answer_question(request.principal, request.id, worker, text)
            return Outcome(worker, [], [])
        try:
            outcome = await self.widen(request, worker, grant_requests.widening_for(worker, requested, force=force))
        except FleetError as error:
            if error.code == ErrorCode.BUSY:
                error.hint = f"to end those processes: agent_fleet grant {worker.id} --approve --force"
            elif "--deny" not in error.hint:
                error.add_hint(f"the request stays open. To refuse it: agent_fleet grant {worker.id} --deny")
            raise
        self.approve_if_met(request, worker)
        return outcome

    def approve_if_met(self, request: RequestContext, worker: Worker) -> bool:
        """Approve a worker's open request if its grants now cover the request. Return whether it was approved."""
        worker = self._workers.current(worker)
        requested = grant_requests.open_request(worker)
        if requested is None or not grant_requests.is_met(worker, requested):
            return False
        text = grant_notices.APPROVED.format(grant_requests.flags_of(requested))
        self._core.messaging.answer_question(request.principal, request.id, worker, text)
        return True


def _awaits_restart(worker: Worker, requested: RequestedGrant) -> bool:
    """Return whether a worker's request has been granted, but takes effect only when the worker restarts."""
    if worker.pending_grant is None or not grant_requests.is_met(worker, requested):
        return False
    # Any host waits if an open network is what covers it, or if the run's proxy cannot take it.
    is_network_pending = any(flag.startswith(("--network", "--allow-host")) for flag in worker.pending_grant.flags)
    return is_network_pending or grant_requests.takes_restart(requested)
