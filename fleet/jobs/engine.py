"""Runs jobs, which outlive a daemon. A job is an async function, which each new daemon runs again from its start.

A job's steps are stored, and a step that has finished returns its result again without running. Whatever a step
creates is named after the id of its attempt, so a step that was cut short finds its own worker or message, and does
not make a second one.
"""

from __future__ import annotations

import asyncio
import hashlib
import sqlite3
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence

import tenacity

from fleet import upgrade_guard
from fleet.credentials.saved_environments import SavedEnvironments, SyncedEnvironment
from fleet.errors import ErrorCode, FleetError
from fleet.model.inbox import InboxItem, is_worker_mailbox
from fleet.model.job import Job, OpenQuestion, Step
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.wire import Json
from fleet.workers.core import Core

_MOST_WARNINGS = 50
_MORE_WARNINGS = "there were more warnings, which are left out here; a task's notes have those about its work"
_MAILED_REPLY_CHARS = 2000

# A write fails while the disk is full, for example. Whoever calls the daemon meanwhile is told of that fault.
_retry_until_database_works = tenacity.retry(
    retry=tenacity.retry_if_exception_type(sqlite3.Error), wait=tenacity.wait_fixed(2)
)


class Pause(Exception):
    """Makes a job wait until one of `questions` is answered or, if there are none, until the job is resumed."""

    def __init__(self, summary: str, questions: Sequence[OpenQuestion] = ()) -> None:
        super().__init__(summary)
        self.questions = list(questions)


def raise_failure_or_pause(outcomes: Sequence[object]) -> None:
    """Raise the first error among the outcomes of parallel work, or else one `Pause` with all of their questions."""
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, Pause):
            raise outcome
    if pauses := [outcome for outcome in outcomes if isinstance(outcome, Pause)]:
        raise Pause("\n".join(map(str, pauses)), [question for pause in pauses for question in pause.questions])


def as_fleet_error(error: Exception) -> FleetError:
    """Return the error to report for any exception that ends a job. An unexpected exception is also logged."""
    if isinstance(error, FleetError):
        return error
    upgrade_guard.exit_if_replaced(thoroughly=True)  # If an upgrade is the cause, the next daemon runs the job again.
    if isinstance(error, OSError):
        return FleetError(ErrorCode.SYSTEM, str(error), "check that path, its permissions and the disk's space")
    traceback.print_exception(error)
    return FleetError(ErrorCode.INTERNAL, repr(error), "this is a bug in agent-fleet; the daemon's log has the details")


def stable_id(*parts: object) -> str:
    """Return an id for a request, a spawn or a message, which is always the same for the same parts."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class JobContext:
    """Gives a job's function its record, its caller's variables, and a way to run steps."""

    def __init__(self, engine: JobEngine, job: Job, env: Mapping[str, str]) -> None:
        self.engine = engine
        self.core = engine.core
        self.store = engine.core.records.store
        self.job = job
        self.env = env

    @property
    def caller(self) -> Principal:
        """Return the principal that started the job. Raise an error if that is a worker which has ended."""
        if not is_worker_mailbox(self.job.mailbox):
            return Principal(self.job.manager)
        worker = self.store.worker_of_mailbox(self.job.mailbox)
        if worker is None or worker.ended_at:
            raise FleetError(ErrorCode.NOT_RUNNING, f"{self.job.manager}, who asked for this, has ended")
        return Principal(worker.id, worker)

    def warn(self, text: str) -> None:
        """Store a warning, which goes to whoever follows the job and into the mail at its end."""
        job = self.store.jobs[self.job.id]
        if text not in job.warnings and len(job.warnings) >= _MOST_WARNINGS:
            text = _MORE_WARNINGS
        if text not in job.warnings:
            with self.store.transaction():
                self.store.jobs.update(job.id, warnings=[*job.warnings, text])
                self.core.records.history.log_job_event(job, "warning", text)

    async def step(self, key: str, do: Callable[[str], Awaitable[Json]]) -> Json:
        """Run a step and store its result, or return the stored result if the step has finished before.

        `do` gets the id of this attempt, which stays the same when a new daemon picks the step up. The result
        is always returned as it was stored, so a tuple is a list even the first time. Each step of a job needs its
        own `key`: a key that is used again returns the first result, and the second `do` never runs.
        """
        history = self.core.records.history
        step_id = Step.id_for(self.job.id, key)
        step = self.store.steps.get(step_id)
        if step and step.state == "done":
            return step.result
        if step is None or step.state == "failed":
            attempt = step.attempt + 1 if step else 0
            step = Step(id=step_id, job=self.job.id, key=key, attempt=attempt, started_at=time.time())
            with self.store.transaction():
                self.store.steps.save(step)
                history.log_job_event(self.job, "step", f"{key}: running")
        result = await do(stable_id(step.id, step.attempt))
        with self.store.transaction():
            self.store.steps.update(step.id, state="done", result=result, ended_at=time.time())
            history.log_job_event(self.job, "step", f"{key}: done")
        return self.store.steps[step.id].result

    def result_of(self, key: str) -> Json | None:
        """Return the result of a step, or None if the step has not finished."""
        step = self.store.steps.get(Step.id_for(self.job.id, key))
        return step.result if step and step.state == "done" else None

    def store_result(self, key: str, result: Json) -> None:
        """Record a step as finished, when another job has done its work. `step` then returns this result."""
        now = time.time()
        step = Step(id=Step.id_for(self.job.id, key), job=self.job.id, key=key, started_at=now)
        with self.store.transaction():
            self.store.steps.save(step.model_copy(update={"state": "done", "result": result, "ended_at": now}))
            self.core.records.history.log_job_event(self.job, "step", f"{key}: done")


# Runs one kind of job. If its result has a `summary`, that is what the caller's inbox gets.
JobFunction = Callable[[JobContext], Awaitable[Json]]


class JobEngine:
    """Starts, resumes, pauses and ends jobs, and tells each job's caller how it went."""

    def __init__(self, core: Core, kinds: Mapping[str, JobFunction]) -> None:
        self.core = core
        self._kinds = kinds
        self._records = core.records
        self._store = core.records.store
        self._environments = SavedEnvironments.of_jobs(core.paths)
        self.running: dict[str, asyncio.Task[None]] = {}
        # These are apart from `running`, because the daemon need not stay for a job that waits for an answer.
        self._awaiting_answers: set[asyncio.Task[None]] = set()

    def start(self, job: Job, env: SyncedEnvironment) -> Job:
        """Store a new job and run it. A repeated request gets the job that it started before."""
        if job.kind not in self._kinds:
            problem = f"there is no kind of job {job.kind!r}, only {', '.join(self._kinds)}"
            raise FleetError(ErrorCode.INTERNAL, problem, "this is a bug in agent-fleet: add the kind to JOB_KINDS")
        return self._store.jobs.get(job.id) or self.resume(job, env)

    def resume(self, job: Job, env: SyncedEnvironment) -> Job:
        """Store a job as active, and run it with these variables. Its finished steps are not repeated."""
        self._environments.save(job.id, env)
        job = job.model_copy(update={"state": "active", "reason": None, "ended_at": None, "questions": []})
        with self._store.transaction():
            self._store.jobs.save(job)
            self._records.history.log_job_event(job, "state", "active")
        self._launch(job)
        return job

    def pick_up(self) -> None:
        """Continue the unfinished jobs of the previous daemon."""
        unfinished = {job.id: job for job in self._store.jobs.open() if not job.awaits_decision}
        self._environments.keep_only(unfinished)
        for job in unfinished.values():
            self._launch(job)

    def is_at_rest(self, job: Job) -> bool:
        """Return whether a job has ended or waits. A job whose answer has just come is about to go on."""
        return job.state != "active" and not any(map(self._is_settled, job.questions))

    async def until_at_rest(self, job_id: str) -> Job:
        """Wait until a job has ended, or waits for a person."""

        def job_at_rest() -> Job | None:
            job = self._store.jobs[job_id]
            return job if self.is_at_rest(job) else None

        return await self._records.changes.until([job_id], job_at_rest)

    def cancel(self, job: Job, why: str) -> None:
        """End a job that is still open, with the jobs and the workers that it started."""
        if self._store.jobs[job.id].is_open:
            self._end(job.id, "cancelled", result={}, reason=Reason(code=ErrorCode.CANCELLED, message=why))
            if task := self.running.pop(job.id, None):
                task.cancel()

    def _launch(self, job: Job) -> None:
        """Start the asyncio task that runs a job, or that waits for an answer to one of the job's questions."""
        if job.questions:
            waiting = asyncio.create_task(self._resume_when_answered(job))
            self._awaiting_answers.add(waiting)
            waiting.add_done_callback(self._awaiting_answers.discard)
            return

        def forget(finished: asyncio.Task[None]) -> None:
            if self.running.get(job.id) is finished:  # A resume may have started another task since.
                del self.running[job.id]

        self.running[job.id] = asyncio.create_task(self._drive(job))
        self.running[job.id].add_done_callback(forget)

    def _is_settled(self, question: OpenQuestion) -> bool:
        """Return whether a question has its answer, or needs none because its job or its worker is gone."""
        asked_in = self._store.jobs.get(question.job or "")
        if asked_in is None or not asked_in.is_open:
            return True
        return self._store.mail.answer_to(question.id) is not None or self._store.worker(question.worker) is None

    def _is_still_paused(self, paused: Job) -> bool:
        """Return whether a job is still in the same pause. A later pause has another time."""
        job = self._store.jobs.get(paused.id)
        return job is not None and job.state == "waiting" and job.ended_at == paused.ended_at

    async def _resume_when_answered(self, paused: Job) -> None:
        def has_news() -> bool | None:
            is_answered = any(map(self._is_settled, paused.questions))
            return True if is_answered or not self._is_still_paused(paused) else None

        watched = [name for question in paused.questions for name in (question.worker, question.job or "")]
        await self._records.changes.until([paused.id, *watched], has_news)
        await self._end_pause(paused)

    @_retry_until_database_works
    async def _end_pause(self, paused: Job) -> None:
        """Let a paused job go on, unless it has been resumed or cancelled meanwhile."""
        if not self._is_still_paused(paused):
            return
        # The time that it waited does not count against its --max-minutes.
        waited = time.time() - (paused.ended_at or 0)
        resumed_at = (paused.resumed_at or paused.started_at) + waited
        with self._store.transaction():
            job = self._store.jobs.update(
                paused.id, state="active", reason=None, ended_at=None, questions=[], resumed_at=resumed_at
            )
            self._records.history.log_job_event(job, "state", "active")
        self._launch(job)

    @_retry_until_database_works
    async def _drive(self, job: Job) -> None:
        """Run a job until it ends or waits. Running it again after a passing fault is safe."""

        def tell_of_wait(reason: str) -> None:
            text = f"it waits, and goes on by itself once this problem is fixed: {reason}"
            item_id = stable_id(job.parent or job.id, text)  # A drain's tasks share one notice.
            item = InboxItem(id=item_id, mailbox=job.mailbox, sender=job.id, kind="notice", text=text, at=time.time())
            with self._store.transaction():
                self._records.history.log_job_event(job, "notice", text, notable=not is_worker_mailbox(job.mailbox))
                self._records.inboxes.add_system_notice(item)

        await self.core.config_cache.carry_out(lambda: self._run(self._store.jobs[job.id]), tell_of_wait)

    async def _run(self, job: Job) -> None:
        """Call a job's function once, and store how it ended."""
        try:
            context = JobContext(self, job, self._environments.load(job.id))
            result = await self._kinds[job.kind](context)
            self._end(job.id, "done", result=result, reason=None)
        except Pause as pause:
            self._pause(job.id, pause)
        except sqlite3.Error:
            raise
        except Exception as error:
            failure = as_fleet_error(error)
            self._end(job.id, "failed", result=failure.details, reason=Reason.of(failure))

    def _pause(self, job_id: str, pause: Pause) -> None:
        """Let a job wait. Its workers, its steps and the jobs that it started stay as they are."""
        reason = None
        if pause.questions:
            hint = f"answer, and it goes on by itself: {pause.questions[0].command}"
            reason = Reason(code=ErrorCode.QUESTION, message=str(pause), hint=hint)
        with self._store.transaction():
            job = self._store.jobs.update(
                job_id,
                state="waiting",
                result={"summary": str(pause)},
                reason=reason,
                questions=pause.questions,
                ended_at=time.time(),
            )
            if self.is_at_rest(job):
                self._announce(job)
        if pause.questions:
            self._launch(job)
        else:  # The person who approves or rejects the proof supplies new variables.
            self._environments.delete(job.id)

    def _end(self, job_id: str, state: str, *, result: Json, reason: Reason | None) -> None:
        """Store a job's end, cancel the jobs that it started, and stop its workers."""
        store = self._store
        now = time.time()
        stopped = Reason(code=ErrorCode.STOPPED, message=f"{job_id} has ended")
        with store.transaction():
            job = store.jobs.update(job_id, state=state, result=result, reason=reason, ended_at=now, questions=[])
            for step in store.steps.of(job.id, only_open=True):
                store.steps.update(step.id, state="failed", ended_at=now)
            self._announce(job)
            for child in store.jobs.of(job.id, only_open=True):
                self.cancel(child, stopped.message)
            for worker in store.live_workers():
                if worker.launch.job == job.id:
                    self._records.workers.begin_stop(worker, State.STOPPED, stopped)
        self._environments.delete(job.id)

    def _announce(self, job: Job) -> None:
        """Log that a job has ended or waits, and mail its caller unless another job started it."""
        summary = job.result.get("summary", f"{job.id} is {job.state}")
        text = f"{job.reason.message}\n{job.reason.hint}".strip() if job.reason else summary
        is_news = not job.parent and job.state != "cancelled"
        is_notable = is_news and not is_worker_mailbox(job.mailbox)
        self._records.history.log_job_event(job, "state", f"{job.state}: {text}", notable=is_notable)
        if not is_news:
            return
        lines = [text, *(f"warning: {warning}" for warning in job.warnings)]
        reply = job.result.get("reply")
        if reply and not job.reason:
            lines.append(f"Its last worker said: {reply[:_MAILED_REPLY_CHARS]}")
        now = time.time()
        item = InboxItem(
            id=stable_id(job.id, now),
            mailbox=job.mailbox,
            sender=job.id,
            kind="failure" if job.state == "failed" else "notice",
            text="\n".join(lines),
            about=job.id,
            at=now,
        )
        self._records.inboxes.add_system_notice(item)
