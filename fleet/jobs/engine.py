"""The durable engine. A job is an async function, which each new daemon runs again from its start.

Its steps are rows, and one that has finished gives its result again without running. What a step does is named by
the step's token, so that a step which was cut short finds its own worker or message, and makes no second one.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import sqlite3
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from fleet import upgrade_guard
from fleet.errors import ErrorCode, FleetError
from fleet.model.inbox import InboxItem, is_worker_mailbox
from fleet.model.job import Job, OpenQuestion, Step
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.paths import write_atomically
from fleet.wire import Json
from fleet.workers.core import Core

_RETRY_SECONDS = 2
_MOST_WARNINGS, _MAILED_REPLY_CHARS = 50, 2000


class Pause(Exception):
    """The job waits. It goes on when one of `questions` is answered or, if there are none, when it is resumed."""

    def __init__(self, summary: str, questions: Sequence[OpenQuestion] = ()) -> None:
        super().__init__(summary)
        self.questions = list(questions)


def as_fleet_error(error: Exception) -> FleetError:
    """Return the error to report for any exception that ends a job. One that we did not expect is also logged."""
    if isinstance(error, FleetError):
        return error
    upgrade_guard.exit_if_replaced(thoroughly=True)  # If an upgrade is the cause, the next daemon runs the job again.
    if isinstance(error, OSError):
        return FleetError(ErrorCode.SYSTEM, str(error), "check that path, its permissions and the disk's space")
    traceback.print_exception(error)
    return FleetError(ErrorCode.INTERNAL, repr(error), "this is a bug in agent-fleet; the daemon's log has the details")


def stable_id(*parts: object) -> str:
    """An id for a request, a spawn or a message, which is the same each time."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class JobContext:
    """What a job's function is given."""

    def __init__(self, engine: JobEngine, job: Job, env: Mapping[str, str]) -> None:
        self.engine, core = engine, engine.core
        self.core, self.job, self.env, self.store = core, job, env, core.records.store

    @property
    def caller(self) -> Principal:
        if not is_worker_mailbox(self.job.mailbox):
            return Principal(self.job.manager)
        if (worker := self.store.worker_of_mailbox(self.job.mailbox)) is None or worker.ended_at:
            raise FleetError(ErrorCode.NOT_RUNNING, f"{self.job.manager}, who asked for this, has ended")
        return Principal(worker.id, worker)

    def warn(self, text: str) -> None:
        """Store a warning, which goes to whoever follows the job and into the mail at its end."""
        job = self.store.jobs[self.job.id]
        if text not in job.warnings and len(job.warnings) < _MOST_WARNINGS:
            with self.store.transaction():
                self.store.jobs.update(job.id, warnings=[*job.warnings, text])
                self.core.records.history.log_job_event(job, "warning", text)

    async def step(self, key: str, do: Callable[[str], Awaitable[Json]]) -> Json:
        """`do` gets the step's token."""
        steps, records = self.store.steps, self.core.records
        row = steps.get(f"{self.job.id} {key}")
        if row and row.state == "done":
            return row.result
        if row is None or row.state == "failed":
            attempt = row.attempt + 1 if row else 0
            row = Step(id=f"{self.job.id} {key}", job=self.job.id, key=key, attempt=attempt, started_at=time.time())
            with self.store.transaction():
                records.history.log_job_event(self.job, "step", f"{steps.save(row).key}: running")
        result = await do(stable_id(row.id, row.attempt))
        with self.store.transaction():
            steps.update(row.id, state="done", result=result, ended_at=time.time())
            records.history.log_job_event(self.job, "step", f"{key}: done")
        return result


# Runs one kind of job. The `summary` in its result is for the caller's inbox.
JobFunction = Callable[[JobContext], Awaitable[Json]]


class JobEngine:
    def __init__(self, core: Core, kinds: Mapping[str, JobFunction]) -> None:
        self._kinds = kinds
        self.core, self._records, self._store = core, core.records, core.records.store
        self.running: dict[str, asyncio.Task[None]] = {}
        # These are apart from `running`, because the daemon need not stay for a job that waits for an answer.
        self._awaiting_answers: set[asyncio.Task[None]] = set()

    def start(self, job: Job, env: Mapping[str, str]) -> Job:
        """A request that is repeated gets the job that it has already."""
        return self._store.jobs.get(job.id) or self.resume(job, env)

    def resume(self, job: Job, env: Mapping[str, str]) -> Job:
        write_atomically(self._environment(job.id), json.dumps(dict(env)))
        job = job.model_copy(update={"state": "active", "reason": None, "ended_at": None, "questions": []})
        with self._store.transaction():
            self._records.history.log_job_event(self._store.jobs.save(job), "state", "active")
        self._launch(job)
        return job

    def pick_up(self) -> None:
        """Go on with the jobs that the last daemon left."""
        unfinished = {job.id: job for job in self._store.jobs.open() if not job.awaits_decision}
        for path in self._environment("").parent.glob("*.json"):
            if path.stem not in unfinished:
                path.unlink()
        for job in unfinished.values():
            self._launch(job)

    def is_at_rest(self, job: Job) -> bool:
        """Return whether a job has ended or waits. One whose answer has just come is about to go on."""
        return job.state != "active" and not any(map(self._is_settled, job.questions))

    async def until_at_rest(self, job_id: str) -> Job:
        """Wait until a job has ended, or waits for a person."""
        jobs = self._store.jobs
        return await self._records.changes.until(
            [job_id], lambda: jobs[job_id] if self.is_at_rest(jobs[job_id]) else None
        )

    def cancel(self, job: Job, why: str) -> None:
        if self._store.jobs[job.id].is_open:
            self._end(job.id, "cancelled", {}, Reason(code=ErrorCode.CANCELLED, message=why))
            if task := self.running.pop(job.id, None):
                task.cancel()

    def _launch(self, job: Job) -> None:
        if job.questions:
            self._awaiting_answers.add(waiting := asyncio.create_task(self._resume_when_answered(job)))
            waiting.add_done_callback(self._awaiting_answers.discard)
            return
        self.running[job.id] = task = asyncio.create_task(self._drive(job))
        task.add_done_callback(lambda _: self.running.get(job.id) is task and self.running.pop(job.id))

    def _is_settled(self, question: OpenQuestion) -> bool:
        """Return whether a question has its answer, or needs none because its job or its worker is gone."""
        asked_in = self._store.jobs.get(question.job or "")
        if asked_in is None or not asked_in.is_open:
            return True
        return self._store.mail.answer_to(question.id) is not None or self._store.worker(question.worker) is None

    async def _resume_when_answered(self, paused: Job) -> None:
        jobs, records = self._store.jobs, self._records

        def is_still_paused() -> bool:
            job = jobs.get(paused.id)
            return job is not None and (job.state, job.ended_at) == ("waiting", paused.ended_at)

        def has_news() -> bool | None:
            return not is_still_paused() or any(map(self._is_settled, paused.questions)) or None

        watched = [name for question in paused.questions for name in (question.worker, question.job or "")]
        await records.changes.until([paused.id, *watched], has_news)
        while is_still_paused():
            # The time that it waited does not count against its --max-minutes.
            waited = time.time() - (paused.ended_at or 0)
            since = (paused.resumed_at or paused.started_at) + waited
            try:
                with self._store.transaction():
                    job = jobs.update(
                        paused.id, state="active", reason=None, ended_at=None, questions=[], resumed_at=since
                    )
                    records.history.log_job_event(job, "state", "active")
            except sqlite3.Error:  # As on a full disk.
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._launch(job)

    async def _drive(self, job: Job) -> None:
        """Run a job until it ends or waits. Running it again after a passing fault is safe."""

        def tell_of_wait(reason: str) -> None:
            text = f"it waits, and goes on by itself once this is mended: {reason}"
            letter_id = stable_id(job.parent or job.id, text)  # A drain's tasks share one notice.
            with self._store.transaction():
                self._records.history.log_job_event(job, "notice", text, notable=not is_worker_mailbox(job.mailbox))
                self._records.inboxes.add_system_notice(
                    InboxItem(letter_id, job.mailbox, job.id, "notice", text, None, time.time())
                )

        while True:
            with contextlib.suppress(sqlite3.Error):  # As on a full disk. Whoever calls meanwhile is told of it.
                return await self.core.config_cache.carry_out(lambda: self._run(self._store.jobs[job.id]), tell_of_wait)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run(self, job: Job) -> None:
        try:
            context = JobContext(self, job, json.loads(self._environment(job.id).read_bytes()))
            self._end(job.id, "done", await self._kinds[job.kind](context), None)
        except Pause as pause:
            self._pause(job.id, pause)
        except sqlite3.Error:
            raise
        except Exception as error:
            failure = as_fleet_error(error)
            self._end(job.id, "failed", failure.details, Reason.of(failure))

    def _pause(self, job_id: str, pause: Pause) -> None:
        """Let a job wait. Its workers, its steps and the jobs that it started stay as they are."""
        questions, reason = pause.questions, None
        if questions:
            hint = f"answer, and it goes on by itself: {questions[0].command}"
            reason = Reason(code=ErrorCode.QUESTION, message=str(pause), hint=hint)
        with self._store.transaction():
            job = self._store.jobs.update(
                job_id,
                state="waiting",
                result={"summary": str(pause)},
                reason=reason,
                questions=questions,
                ended_at=time.time(),
            )
            if self.is_at_rest(job):
                self._announce(job)
        if questions:
            self._launch(job)
        else:  # Whoever decides brings their own variables.
            self._environment(job.id).unlink(missing_ok=True)

    def _end(self, job_id: str, state: str, result: Json, reason: Reason | None) -> None:
        records, store, now = self._records, self._store, time.time()
        with store.transaction():
            job = store.jobs.update(job_id, state=state, result=result, reason=reason, ended_at=now, questions=[])
            for step in store.steps.of(job.id, only_open=True):
                store.steps.update(step.id, state="failed", ended_at=now)
            self._announce(job)
            for child in store.jobs.of(job.id, only_open=True):
                self.cancel(child, f"{job.id} has ended")
            for worker in (each for each in store.live_workers() if each.launch.job == job.id):
                records.workers.begin_stop(
                    worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=f"{job.id} has ended")
                )
        self._environment(job.id).unlink(missing_ok=True)

    def _announce(self, job: Job) -> None:
        """Log that a job has ended or waits, and mail its caller unless another job started it."""
        records, reason, now = self._records, job.reason, time.time()
        text = f"{reason.message}\n{reason.hint}".strip() if reason else job.result["summary"]
        is_news = not job.parent and job.state != "cancelled"
        records.history.log_job_event(
            job, "state", f"{job.state}: {text}", notable=is_news and not is_worker_mailbox(job.mailbox)
        )
        if is_news:
            lines = [text, *(f"warning: {warning}" for warning in job.warnings)]
            if not reason and (reply := job.result.get("reply")):
                lines.append(f"Its last worker said: {reply[:_MAILED_REPLY_CHARS]}")
            kind = "failure" if job.state == "failed" else "notice"
            records.inboxes.add_system_notice(
                InboxItem(stable_id(job.id, now), job.mailbox, job.id, kind, "\n".join(lines), job.id, now)
            )

    def _environment(self, job_id: str) -> Path:
        """The caller's variables, which may be secret."""
        return self.core.paths.state / "jobs" / f"{job_id}.json"
