"""Finds and follows pipeline runs and drains, for the pipeline, drain, schedule and Boss services."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job, Step
from fleet.model.principal import Principal
from fleet.results.times import duration
from fleet.services import landing_progress
from fleet.services.access import Access
from fleet.services.reading import Reading, Shown
from fleet.services.request import RequestContext, check_timeout
from fleet.services.team_views import stage_view
from fleet.store.database import Store
from fleet.teams import board
from fleet.teams.job_params import TeamJobParams, handle_of
from fleet.workers.changes import JOBS
from fleet.workers.records import Records


class JobTracker:
    """Looks up runs for a caller, and waits for them. The services that use it check the caller's scope."""

    def __init__(self, records: Records, engine: JobEngine, access: Access) -> None:
        self._records = records
        self._store = records.store
        self._engine = engine
        self._access = access

    def find(self, name: str) -> Job:
        """Return the pipeline's run or the drain that has this id or handle."""
        jobs = self._store.jobs
        job = jobs.get(name) or next((each for each in jobs.all() if handle_of(each) == name), None)
        if job is None or not job.is_pipeline_or_drain:
            known = (handle_of(each) for each in jobs.all() if each.is_pipeline_or_drain)
            raise unknown("run", name, known, "see `agent_fleet pipeline list`")
        return job

    def find_own(self, principal: Principal, name: str, verb: str) -> Job:
        """Return a run that the principal started. `verb` names the refused action in the error."""
        job = self.find(name)
        _check_started_by(principal, job, f"{verb} {name}")
        return job

    def find_to_cancel(self, principal: Principal, name: str) -> Job:
        """Return the run or standalone landing to cancel. Only its own manager and the operator may cancel it."""
        job = self._store.jobs.get(name)
        if job is None or job.parent:
            job = self.find(name)
        if not principal.is_operator:
            _check_started_by(principal, job, f"cancel {name}")
        return job

    def find_same(self, request: RequestContext, kind: str, params: TeamJobParams) -> Job | None:
        """Return the caller's open job that does what `params` ask for.

        A caller whose client gave up calls again, and must get the first run and not a second.
        """
        for job in self._store.jobs.open():
            is_candidate = job.kind == kind and job.mailbox == request.principal.mailbox
            if is_candidate and params.asks_the_same_as(type(params).of(job)):
                if job.started_at < request.sent_at:
                    request.inform(f"{job.id} is already doing the same")
                return job
        return None

    async def cancel(self, request: RequestContext, job: Job) -> Job:
        """Cancel a job, and return it once its workers have ended."""
        self._engine.cancel(job, f"cancelled by {request.principal.name}")
        return await self.until_stopped(request, job)

    async def until_stopped(self, request: RequestContext, job: Job) -> Job:
        """Wait until the workers of a job that has ended have ended too, and return the job's latest record."""
        notices = await self._until_workers_ended(request, job)
        self._store.mail.mark_read(request.principal.mailbox, notices, request.id)
        return self._store.jobs[job.id]

    async def follow(
        self, request: RequestContext, job: Job, show: Callable[[Job], Shown], *, detach: bool, timeout: float | None
    ) -> Shown:
        """Watch a job, mark the caller's mail about it as read, and return the result or raise the job's failure."""
        reading = await self.watch(request, job, show, detach=detach, timeout=timeout)
        return reading.acknowledge(self._store, request)

    async def watch(
        self, request: RequestContext, job: Job, show: Callable[[Job], Shown], *, detach: bool, timeout: float | None
    ) -> Reading[Shown]:
        """Wait until a job has ended or waits, with a line of progress for each change. This changes nothing.

        The reading's result is `show(job)`, and it has a failure if the job failed or waits for an answer. If the job
        outlasts the timeout, raise an error that carries the result. With `detach`, return at once.
        """
        check_timeout(timeout)
        if detach:
            return Reading(show(job))
        job_id = job.id
        request.note_job(job_id)
        progress = _Progress(self._store, request)

        def job_at_rest() -> Job | None:
            current = self._store.jobs[job_id]
            progress.report(current)
            return current if self._engine.is_at_rest(current) else None

        def timed_out() -> FleetError:
            hint = f"go on waiting: agent_fleet pipeline status {job_id} --wait"
            return FleetError(ErrorCode.TIMEOUT, f"{job_id} goes on", hint, **show(self._store.jobs[job_id]).to_json())

        job = await request.within(timeout, self._records.changes.until([JOBS], job_at_rest), timed_out)
        notices = self._access.unread_from(request.principal, job.id, "notice", "failure")
        if not job.is_open:
            notices += await self._until_workers_ended(request, job)
            job = self._store.jobs[job_id]
        result = show(job)
        if reason := job.reason:
            failure = FleetError(reason.code, f"{job.id}: {reason.message}", reason.hint, **result.to_json())
            return Reading(result, notices, failure)
        return Reading(result, notices)

    async def _until_workers_ended(self, request: RequestContext, job: Job) -> list[str]:
        """Wait until a job's workers have ended, and return the ids of the caller's inbox items about their end."""
        job_ids = {job.id}
        for _ in range(2):  # A drain's pipelines, and their landings.
            job_ids |= {child.id for parent in job_ids for child in self._store.jobs.of(parent)}
        notices = []
        for worker in [each for each in self._store.live_workers() if each.launch.job in job_ids]:
            await self._records.workers.until_ended(worker)
            notices += self._access.unread_from(request.principal, worker.id, "interrupted", "failure")
        return notices


class _Progress:
    """Tells a caller what has happened in a job since its request was sent, each line once."""

    def __init__(self, store: Store, request: RequestContext) -> None:
        self._store = store
        self._request = request
        self._sent: set[str] = set()
        # The runs that have ended, and whose steps need not be read again.
        self._finished_jobs: set[str] = set()

    def report(self, job: Job) -> None:
        """Send the lines and the warnings that are new."""
        children = self._store.jobs.of(job.id)
        for pipeline_run in children if job.kind == "drain" else [job]:
            if pipeline_run.id not in self._finished_jobs:
                self._send_new(
                    self._request.inform, self._lines_about(pipeline_run, with_reason=pipeline_run.id != job.id)
                )
            if not pipeline_run.is_open:
                self._finished_jobs.add(pipeline_run.id)
        if job.state == "active":  # A notice from an active job says why it is held up.
            senders = {job.id, *(child.id for child in children)}
            notices = [
                item.text or ""
                for item in self._store.mail.unread(job.mailbox)
                if item.kind == "notice" and item.sender in senders and item.at > self._request.sent_at
            ]
            self._send_new(self._request.warn, notices)
        self._send_new(self._request.warn, job.warnings)

    def _lines_about(self, pipeline_run: Job, *, with_reason: bool) -> list[str]:
        store = self._store
        since = self._request.sent_at
        recent_steps = (step for step in store.steps.of(pipeline_run.id) if not step.ended_at or step.ended_at > since)
        task = board.held_by_job(store, pipeline_run.params.get("board_task"), pipeline_run.id)
        if task and task.was_interrupted:  # A drain's limit is no failure of the task.
            return [f"{handle_of(pipeline_run)} stopped at the drain's limit, and its task stays ready"]
        lines = [_step_line(step) for step in recent_steps]
        for landing in store.jobs.of(pipeline_run.id):
            reasons = landing_progress.send_backs(store.steps.of(landing.id)).values()
            for number, reason in enumerate(reasons, 1):
                # The number keeps a repeat for the same reason from being taken for a line that was already sent.
                again = f" (time {number})" if number > 1 else ""
                lines.append(f"land: the work goes back to its worker{again}: {reason}")
        if with_reason and pipeline_run.reason and (pipeline_run.ended_at or 0) > since:
            lines.append(f"{pipeline_run.state}: {_one_line(pipeline_run.reason.message)}")
        handle = handle_of(pipeline_run)
        return [f"{handle} {line}" for line in lines]

    def _send_new(self, send: Callable[[str], None], lines: list[str]) -> None:
        for line in lines:
            if line not in self._sent:
                self._sent.add(line)
                send(line)


def _check_started_by(principal: Principal, job: Job, action: str) -> None:
    if job.mailbox != principal.mailbox:
        hint = f"to act as that manager, repeat the command with --manager {shlex.quote(job.manager)}"
        raise FleetError(ErrorCode.NOT_YOURS, f"cannot {action}: it was started by {job.manager}", hint)


def _step_line(step: Step) -> str:
    stage = stage_view(step)
    line = f"{stage.name}: {stage.state}"
    return f"{line} in {duration(stage.seconds)}" if step.ended_at else line


def _one_line(message: str) -> str:
    return " ".join(message[:200].split())
