"""The durable engine. A job is an async function, which each new daemon runs again from its start.

Its steps are rows, and one that has finished gives its result again without running. What a step does is named by
the step's token, so that a step which was cut short finds its own worker or message, and makes no second one.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import importlib
import json
import sqlite3
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import FleetError
from fleet.paths import write_atomically
from fleet.store.jobs import Job, OpenQuestion, Step
from fleet.store.mail import Letter, is_a_worker_s
from fleet.store.records import Reason
from fleet.store.states import State
from fleet.wire import Json
from fleet.workers import code
from fleet.workers.authority import Caller

if TYPE_CHECKING:
    from fleet.workers.supervisor import Supervisor

# Each has `async def carry_out(run) -> Json`, whose `summary` is for the caller's inbox. Loaded when first needed.
_MODULES = {"landing": "fleet.workspaces.landing", "pipeline": "fleet.teams.running", "drain": "fleet.teams.drain"}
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
    code.exit_if_replaced(thoroughly=True)  # If an upgrade is the cause, the next daemon runs the job again.
    if isinstance(error, OSError):
        return FleetError("system", str(error), "check that path, its permissions and the disk's space")
    traceback.print_exception(error)
    return FleetError("internal", repr(error), "this is a bug in agent-fleet; the daemon's log has the details")


def token_of(*parts: object) -> str:
    """An id for a request, a spawn or a message, which is the same each time."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Run:
    """What a job's function is given."""

    def __init__(self, fleet: Supervisor, job: Job, env: Mapping[str, str]) -> None:
        self.fleet, self.job, self.env, self.store = fleet, job, env, fleet.ledger.store

    @property
    def caller(self) -> Caller:
        if not is_a_worker_s(self.job.mailbox):
            return Caller(self.job.manager)
        if (worker := self.store.worker_of_mailbox(self.job.mailbox)) is None or worker.ended_at:
            raise FleetError("not_running", f"{self.job.manager}, who asked for this, has ended")
        return Caller(worker.id, worker)

    def warn(self, text: str) -> None:
        """Store a warning, which goes to whoever follows the job and into the mail at its end."""
        job = self.store.jobs[self.job.id]
        if text not in job.warnings and len(job.warnings) < _MOST_WARNINGS:
            with self.store.transaction():
                self.store.jobs.update(job.id, warnings=[*job.warnings, text])
                self.fleet.ledger.record_job(job, "warning", text)

    async def step(self, key: str, do: Callable[[str], Awaitable[Json]]) -> Json:
        """`do` gets the step's token."""
        steps, ledger = self.store.steps, self.fleet.ledger
        row = steps.get(f"{self.job.id} {key}")
        if row and row.state == "done":
            return row.result
        if row is None or row.state == "failed":
            attempt = row.attempt + 1 if row else 0
            row = Step(id=f"{self.job.id} {key}", job=self.job.id, key=key, attempt=attempt, started_at=ledger.now())
            with self.store.transaction():
                ledger.record_job(self.job, "step", f"{steps.save(row).key}: running")
        result = await do(token_of(row.id, row.attempt))
        with self.store.transaction():
            steps.update(row.id, state="done", result=result, ended_at=ledger.now())
            ledger.record_job(self.job, "step", f"{key}: done")
        return result


class Jobs:
    def __init__(self, fleet: Supervisor) -> None:
        self._fleet, self._ledger, self._store = fleet, fleet.ledger, fleet.ledger.store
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
            self._ledger.record_job(self._store.jobs.save(job), "state", "active")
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
        return await self._ledger.until([job_id], lambda: jobs[job_id] if self.is_at_rest(jobs[job_id]) else None)

    def cancel(self, job: Job, why: str) -> None:
        if self._store.jobs[job.id].is_open:
            self._end(job.id, "cancelled", {}, Reason(code="cancelled", message=why))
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
        jobs, ledger = self._store.jobs, self._ledger

        def is_still_paused() -> bool:
            job = jobs.get(paused.id)
            return job is not None and (job.state, job.ended_at) == ("waiting", paused.ended_at)

        def has_news() -> bool | None:
            return not is_still_paused() or any(map(self._is_settled, paused.questions)) or None

        watched = [name for question in paused.questions for name in (question.worker, question.job or "")]
        await ledger.until([paused.id, *watched], has_news)
        while is_still_paused():
            # The time that it waited does not count against its --max-minutes.
            waited = ledger.now() - (paused.ended_at or 0)
            since = (paused.resumed_at or paused.started_at) + waited
            try:
                with self._store.transaction():
                    job = jobs.update(
                        paused.id, state="active", reason=None, ended_at=None, questions=[], resumed_at=since
                    )
                    ledger.record_job(job, "state", "active")
            except sqlite3.Error:  # As on a full disk.
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._launch(job)

    async def _drive(self, job: Job) -> None:
        """Run a job until it ends or waits. Running it again after a passing fault is safe."""

        def tell_of_wait(reason: str) -> None:
            text = f"it waits, and goes on by itself once this is mended: {reason}"
            letter_id = token_of(job.parent or job.id, text)  # A drain's tasks share one notice.
            with self._store.transaction():
                self._ledger.record_job(job, "notice", text, notable=not is_a_worker_s(job.mailbox))
                self._ledger.deliver(Letter(letter_id, job.mailbox, job.id, "notice", text, None, self._ledger.now()))

        while True:
            with contextlib.suppress(sqlite3.Error):  # As on a full disk. Whoever calls meanwhile is told of it.
                return await self._fleet.policy.carry_out(lambda: self._run(self._store.jobs[job.id]), tell_of_wait)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run(self, job: Job) -> None:
        try:
            run = Run(self._fleet, job, json.loads(self._environment(job.id).read_bytes()))
            self._end(job.id, "done", await importlib.import_module(_MODULES[job.kind]).carry_out(run), None)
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
            reason = Reason(code="question", message=str(pause), hint=hint)
        with self._store.transaction():
            job = self._store.jobs.update(
                job_id,
                state="waiting",
                result={"summary": str(pause)},
                reason=reason,
                questions=questions,
                ended_at=self._ledger.now(),
            )
            if self.is_at_rest(job):
                self._announce(job)
        if questions:
            self._launch(job)
        else:  # Whoever decides brings their own variables.
            self._environment(job.id).unlink(missing_ok=True)

    def _end(self, job_id: str, state: str, result: Json, reason: Reason | None) -> None:
        ledger, store, now = self._ledger, self._store, self._ledger.now()
        with store.transaction():
            job = store.jobs.update(job_id, state=state, result=result, reason=reason, ended_at=now, questions=[])
            for step in store.steps.of(job.id, only_open=True):
                store.steps.update(step.id, state="failed", ended_at=now)
            self._announce(job)
            for child in store.jobs.of(job.id, only_open=True):
                self.cancel(child, f"{job.id} has ended")
            for worker in (each for each in store.live_workers() if each.launch.job == job.id):
                ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=f"{job.id} has ended"))
        self._environment(job.id).unlink(missing_ok=True)

    def _announce(self, job: Job) -> None:
        """Log that a job has ended or waits, and mail its caller unless another job started it."""
        ledger, reason, now = self._ledger, job.reason, self._ledger.now()
        text = f"{reason.message}\n{reason.hint}".strip() if reason else job.result["summary"]
        is_news = not job.parent and job.state != "cancelled"
        ledger.record_job(job, "state", f"{job.state}: {text}", notable=is_news and not is_a_worker_s(job.mailbox))
        if is_news:
            lines = [text, *(f"warning: {warning}" for warning in job.warnings)]
            if not reason and (reply := job.result.get("reply")):
                lines.append(f"Its last worker said: {reply[:_MAILED_REPLY_CHARS]}")
            kind = "failure" if job.state == "failed" else "notice"
            ledger.deliver(Letter(token_of(job.id, now), job.mailbox, job.id, kind, "\n".join(lines), job.id, now))

    def _environment(self, job_id: str) -> Path:
        """The caller's variables, which may be secret."""
        return self._fleet.home.state / "jobs" / f"{job_id}.json"
