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
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import FleetError
from fleet.paths import write_atomically
from fleet.store.jobs import Job, Step
from fleet.store.mail import Letter, is_a_worker_s
from fleet.store.records import Reason
from fleet.store.states import State
from fleet.wire import Json
from fleet.workers.authority import Caller

if TYPE_CHECKING:
    from fleet.workers.supervisor import Supervisor

# Each has `async def carry_out(run) -> Json`, whose `summary` is for the caller's inbox. Loaded when first needed.
_MODULES = {"landing": "fleet.workspaces.landing", "pipeline": "fleet.teams.running", "drain": "fleet.teams.drain"}
_RETRY_SECONDS = 2


class Pause(Exception):
    """The job waits for a decision, and goes on when it is started again."""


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

    def start(self, job: Job, env: Mapping[str, str]) -> Job:
        """A request that is repeated gets the job that it has already."""
        return self._store.jobs.get(job.id) or self.resume(job, env)

    def resume(self, job: Job, env: Mapping[str, str]) -> Job:
        write_atomically(self._environment(job.id), json.dumps(dict(env)))
        job = job.model_copy(update={"state": "active", "reason": None, "ended_at": None})
        with self._store.transaction():
            self._ledger.record_job(self._store.jobs.save(job), "state", "active")
        self._launch(job)
        return job

    def pick_up(self) -> None:
        """At the daemon's start."""
        active = {job.id: job for job in self._store.jobs.open() if job.state == "active"}
        for path in self._environment("").parent.glob("*.json"):
            if path.stem not in active:
                path.unlink()
        for job in active.values():
            self._launch(job)

    async def until_at_rest(self, job_id: str) -> Job:
        jobs = self._store.jobs
        return await self._ledger.until([job_id], lambda: None if jobs[job_id].state == "active" else jobs[job_id])

    def cancel(self, job: Job, why: str) -> None:
        if self._store.jobs[job.id].is_open:
            self._end(job.id, "cancelled", {}, Reason(code="cancelled", message=why))
            if task := self.running.pop(job.id, None):
                task.cancel()

    def _launch(self, job: Job) -> None:
        self.running[job.id] = task = asyncio.create_task(self._drive(job))
        task.add_done_callback(lambda _: self.running.get(job.id) is task and self.running.pop(job.id))

    async def _drive(self, job: Job) -> None:
        while True:
            with contextlib.suppress(sqlite3.Error):  # As on a full disk. Running it again is safe.
                return await self._run(job)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run(self, job: Job) -> None:
        try:
            run = Run(self._fleet, job, json.loads(self._environment(job.id).read_bytes()))
            self._end(job.id, "done", await importlib.import_module(_MODULES[job.kind]).carry_out(run), None)
        except Pause as pause:
            self._end(job.id, "waiting", {"summary": str(pause)}, None)
        except FleetError as error:
            self._end(job.id, "failed", error.details, Reason.of(error))
        except OSError as error:
            self._end(job.id, "failed", {}, Reason(code="system", message=str(error), hint="check that path"))
        except sqlite3.Error:
            raise
        except Exception as error:
            traceback.print_exc()
            self._end(job.id, "failed", {}, Reason(code="internal", message=repr(error)))

    def _end(self, job_id: str, state: str, result: Json, reason: Reason | None) -> None:
        ledger, store, now = self._ledger, self._store, self._ledger.now()
        with store.transaction():
            job = store.jobs.update(job_id, state=state, result=result, reason=reason, ended_at=now)
            for step in store.steps.of(job.id, only_open=True):
                store.steps.update(step.id, state="failed", ended_at=now)
            text = f"{reason.message}\n{reason.hint}".strip() if reason else result["summary"]
            is_news = not job.parent and state != "cancelled"
            ledger.record_job(job, "state", f"{state}: {text}", notable=is_news and not is_a_worker_s(job.mailbox))
            if is_news:
                kind = "failure" if reason else "notice"
                ledger.deliver(Letter(token_of(job.id, now), job.mailbox, job.id, kind, text, job.id, now))
            if state != "waiting":
                for child in store.jobs.of(job.id, only_open=True):
                    self.cancel(child, f"{job.id} has ended")
                for worker in (each for each in store.live_workers() if each.launch.job == job.id):
                    ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=f"{job.id} has ended"))
        self._environment(job.id).unlink(missing_ok=True)

    def _environment(self, job_id: str) -> Path:
        """The caller's variables, which may be secret."""
        return self._fleet.home.state / "jobs" / f"{job_id}.json"
