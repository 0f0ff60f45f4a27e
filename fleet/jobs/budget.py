"""Counts what a job's workers spend, and holds them together to the job's `--max-cost` and `--max-minutes`.

The workers share one total. None gets a fixed part of it, so a cheap stage leaves more for a costly one beside it.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from pydantic import BaseModel

from fleet.errors import ErrorCode, FleetError
from fleet.model.job import Job
from fleet.model.message import Message
from fleet.model.states import OPEN
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.records import Records


def total(store: Store, job: Job) -> Usage:
    """Return all that a job's workers have used, including turns that failed or are still running."""
    if not job.spending:  # Release 0.1.0 recorded usage only in finished steps.
        return sum((Usage(**step.result.get("usage", {})) for step in store.steps.of(job.id)), Usage())
    return sum(_by_spawn(store, job).values(), Usage())


class _Limits(BaseModel):
    """Holds the part of any job's parameters that sets its budget."""

    max_cost: float | None = None
    max_minutes: float | None = None


class JobBudget:
    """Holds a job's turns to its budget. A pipeline's landing uses the pipeline's budget."""

    def __init__(self, records: Records, job: Job) -> None:
        self._records = records
        self._store = records.store
        payer = self._store.jobs[job.parent] if job.kind == "landing" and job.parent else job
        limits = _Limits.model_validate(payer.params)
        self._job_id = payer.id
        self._max_cost = limits.max_cost
        self._max_minutes = limits.max_minutes

    def left(self) -> float | None:
        """Return the dollars that are left, or None if there is no limit."""
        if self._max_cost is None:
            return None
        return self._max_cost - (total(self._store, self._store.jobs[self._job_id]).cost_usd or 0)

    def is_used_up(self) -> bool:
        """Return whether the job has a limit, and has reached it."""
        left = self.left()
        return left is not None and left <= 0

    def check(self) -> None:
        """Raise the error `budget` if nothing is left."""
        if self.is_used_up():
            hint = f"to go on with a larger budget: agent_fleet pipeline resume {self._job_id} --max-cost USD"
            raise FleetError(ErrorCode.BUDGET, f"it has used up its budget of ${self._max_cost:g}", hint)

    @contextlib.asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        """Cancel the block, and raise the error `budget`, when the job has used up its minutes."""
        job = self._store.jobs[self._job_id]
        minutes = self._max_minutes
        seconds_left = None
        if minutes:
            # The clock of a job that waits stands still, and its landing may get the answer a moment before it does.
            now = job.ended_at or time.time()
            seconds_left = (job.resumed_at or job.started_at) + 60 * minutes - now
        try:
            async with asyncio.timeout(seconds_left) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise FleetError(ErrorCode.BUDGET, f"it has used up its budget of {minutes:g} minutes", "") from None

    def record(self, spawn_id: str | None = None) -> None:
        """Store what each spawn has used, and start counting `spawn_id`. A resume replaces a worker's own figures."""
        job = self._store.jobs[self._job_id]
        spending = _by_spawn(self._store, job) or {"earlier": total(self._store, job)}
        if spawn_id:
            spending.setdefault(spawn_id, Usage())
        self._store.jobs.update(job.id, spending=spending)

    async def until_closed(self, message_id: str, worker_id: str) -> Message:
        """Wait for a turn to end. If the total is reached meanwhile, interrupt all of the job's workers."""

        def closed() -> Message | None:
            message = self._store.message(message_id)
            if message is None:
                raise FleetError(ErrorCode.NOT_RUNNING, f"{worker_id} was forgotten before its turn was read", "")
            if message.state not in OPEN:
                return message
            if self.is_used_up():
                self._interrupt_workers()
            return None

        watched = [worker_id, *(worker.id for worker in self._live_workers())]
        return await self._records.changes.until(watched, closed)

    def _live_workers(self) -> list[Worker]:
        spawns = map(self._store.worker_of_spawn, self._store.jobs[self._job_id].spending)
        return [worker for worker in spawns if worker and worker.ended_at is None]

    def _interrupt_workers(self) -> None:
        for worker in self._live_workers():
            if not worker.over_budget:
                with self._records.workers.changing(worker):
                    worker.over_budget = f"--max-cost {self._max_cost:g}"


def _by_spawn(store: Store, job: Job) -> dict[str, Usage]:
    """Return what each of a job's spawns has used. The figure is the latest one while the worker has a record."""
    spending = dict(job.spending)
    for worker in filter(None, map(store.worker_of_spawn, job.spending)):
        spending[worker.spawn_id] = worker.spent + worker.spent_by_children
    return spending
