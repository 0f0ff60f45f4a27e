"""Holds a job's workers to the job's `--max-cost`, `--max-tokens` and `--max-minutes`, and to its parents' budgets.

The workers share one total. None gets a fixed part of it, so a cheap stage leaves more for a costly one beside it.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from fleet.errors import ErrorCode, FleetError
from fleet.model.job import Job
from fleet.model.launch import Budget
from fleet.model.message import Message
from fleet.model.states import OPEN
from fleet.model.usage import Usage
from fleet.reconcile.budgets import flag_of
from fleet.workers import job_budgets
from fleet.workers.job_budgets import JobLimit, JobLimits
from fleet.workers.job_budgets import total as total
from fleet.workers.records import Records


class JobBudget:
    """Holds a job's turns to its budget. A pipeline's landing uses the pipeline's budget."""

    def __init__(self, records: Records, job: Job) -> None:
        self._records = records
        self._store = records.store
        payer = self._store.jobs[job.parent] if job.kind == "landing" and job.parent else job
        # The fixes of a followed pull request count against the run that opened it, but not against its minutes.
        self._job_id = (self._store.jobs.get(payer.params.get("paid_by") or "") or payer).id
        self._max_minutes = JobLimits.model_validate(payer.params).max_minutes

    def left(self) -> Budget:
        """Return the dollars and tokens that the job may still use, under its own limits and those of its parents."""
        limits = self._limits()
        cost = min((each.left for each in limits if each.unit == "cost"), default=None)
        tokens = min((int(each.left) for each in limits if each.unit == "tokens"), default=None)
        return Budget(cost=cost, tokens=tokens)

    def is_used_up(self) -> bool:
        """Return whether the job or one of its parents has reached a limit on cost or tokens."""
        return self._reached_limit() is not None

    def check(self) -> None:
        """Raise the error `budget` if a limit on cost or tokens is reached."""
        if limit := self._reached_limit():
            reason = limit.reason(subject="it" if limit.job.id == self._job_id else None)
            raise FleetError(reason.code, reason.message, reason.hint)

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
        timer = None
        try:
            async with asyncio.timeout(None) as limit:
                if seconds_left is not None:
                    timer = asyncio.create_task(self._expire_later(limit, seconds_left, job.seconds_cut_off))
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise FleetError(ErrorCode.BUDGET, f"it has used up its budget of {minutes:g} minutes", "") from None
        finally:
            if timer:
                timer.cancel()

    async def _expire_later(self, limit: asyncio.Timeout, seconds: float, counted_seconds: float) -> None:
        """End a time limit after these seconds, and after as many more as the job's host was unreachable meanwhile."""
        while seconds > 0:
            await asyncio.sleep(seconds)
            seconds = self._store.jobs[self._job_id].seconds_cut_off - counted_seconds
            counted_seconds += seconds
        limit.reschedule(0)

    def record(self, spawn_id: str | None = None) -> None:
        """Store what each spawn has used, and start counting `spawn_id`. A resume replaces a worker's own figures."""
        job = self._store.jobs[self._job_id]
        spending = job_budgets.by_spawn(self._store, job) or {"earlier": job_budgets.own_total(self._store, job)}
        if spawn_id:
            spending.setdefault(spawn_id, Usage())
        self._store.jobs.update(job.id, spending=spending)
        self._store.spending.of_ended_jobs.pop(job.id, None)

    async def until_closed(self, message_id: str, worker_id: str) -> Message:
        """Wait for a turn to end. If a limit is reached meanwhile, interrupt all the workers that share the limit."""
        checked_at: Usage | None = None

        def closed() -> Message | None:
            nonlocal checked_at
            message = self._store.message(message_id)
            if message is None:
                raise FleetError(ErrorCode.NOT_RUNNING, f"{worker_id} was forgotten before its turn was read", "")
            if message.state not in OPEN:
                return message
            # A drain's total takes long to add up, so a pipeline checks it only when the pipeline's usage has changed.
            used = job_budgets.own_total(self._store, self._store.jobs[self._job_id])
            if used != checked_at and (limit := self._reached_limit()):
                self._interrupt_workers(limit)
            checked_at = used
            return None

        team = job_budgets.live_workers(self._store, self._store.jobs[self._job_id])
        return await self._records.changes.until([worker_id, *(worker.id for worker in team)], closed)

    def _limits(self) -> list[JobLimit]:
        jobs = job_budgets.with_ancestors(self._store, self._store.jobs[self._job_id])
        return [limit for job in jobs for limit in job_budgets.limits_of(self._store, job)]

    def _reached_limit(self) -> JobLimit | None:
        return next((limit for limit in self._limits() if limit.left <= 0), None)

    def _interrupt_workers(self, limit: JobLimit) -> None:
        for worker in job_budgets.live_workers(self._store, limit.job):
            if not worker.over_budget:
                with self._records.workers.changing(worker):
                    worker.over_budget = flag_of(limit.unit, limit.limit)
