"""Prepares the runs of workers, and keeps a run waiting while a settings file that it needs cannot be read."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sqlite3
from collections.abc import Awaitable, Callable, Sequence

from fleet import upgrade_guard
from fleet.accepted_work import Postponed
from fleet.background import in_the_background
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.runner.interface import Runner, RunSpec
from fleet.workers import lifecycle
from fleet.workers.core import Core

BeforeRun = Callable[[Core, Worker], Awaitable[None]]


class Preparer:
    """Prepares each run once, in a task of its own. After a crash, the next daemon prepares the run again."""

    def __init__(self, core: Core, runner: Runner, before_run: Sequence[BeforeRun] = ()) -> None:
        self._core = core
        self._runner = runner
        self._before_run = before_run
        self._records = core.records
        self._tasks_by_run: dict[str, asyncio.Task[RunSpec]] = {}
        self._postponed_runs: set[str] = set()
        self._runs_getting_files: set[str] = set()

    def preparation_of(self, worker: Worker) -> asyncio.Task[RunSpec]:
        """Return the task that prepares a worker's current run, and start it if there is none yet."""
        if worker.run_id not in self._tasks_by_run:
            task = asyncio.create_task(self._prepare(worker))
            task.add_done_callback(functools.partial(self._on_done, worker.run_id))
            self._tasks_by_run[worker.run_id] = task
        return self._tasks_by_run[worker.run_id]

    def is_postponed(self, worker: Worker) -> bool:
        """Return whether a worker's run is waiting for a settings file, or for its files to reach its host."""
        return worker.run_id in self._postponed_runs or worker.run_id in self._runs_getting_files

    def forget(self, worker: Worker) -> None:
        """Drop the preparation of a run that has ended. A task that is still at work cleans up after itself."""
        self._tasks_by_run.pop(worker.run_id, None)

    def cancel_all(self) -> None:
        """Cancel every preparation, because the link to their host has ended. The next link prepares them again."""
        for task in self._tasks_by_run.values():
            task.cancel()

    def _on_done(self, run_id: str, task: asyncio.Task[RunSpec]) -> None:
        if task.cancelled():
            return
        task.exception()  # If the worker is stopped first, nobody else asks for the error, which asyncio would log.
        if run_id not in self._tasks_by_run:
            # A stop does not wait for the task, which may have made the folders again.
            in_the_background(self._runner.delete_run(run_id))
        self._records.changes.needs_reconcile.set()

    async def _prepare(self, worker: Worker) -> RunSpec:
        if self._before_run:
            await self._bring_files(worker)
            # Those steps give the run its watchdog, and may give it a new session.
            worker = lifecycle.still_starting(self._records, worker) or worker
        has_namespaces = True
        if worker.launch.may_fall_back and worker.launch.hardened:
            # The host is asked. A failed start proves nothing, since a worker might bring that about.
            has_namespaces = await self._runner.has_namespaces(worker.run_id)
        try:
            return await self._core.config_cache.carry_out(
                functools.partial(self._try_once, worker, has_namespaces), functools.partial(self._on_wait, worker)
            )
        except Exception:
            upgrade_guard.exit_if_replaced(thoroughly=True)
            raise
        finally:
            if self.is_postponed(worker):
                self._postponed_runs.discard(worker.run_id)
                with contextlib.suppress(sqlite3.Error):
                    lifecycle.resume_start(self._records, worker)

    async def _bring_files(self, worker: Worker) -> None:
        """Put a remote worker's files on its host. However long that takes, it does not count against the handshake."""
        self._runs_getting_files.add(worker.run_id)
        try:
            for step in self._before_run:
                await step(self._core, self._records.workers.current(worker))
        finally:
            self._runs_getting_files.discard(worker.run_id)
        lifecycle.resume_start(self._records, worker)

    async def _try_once(self, worker: Worker, has_namespaces: bool) -> RunSpec:
        if self.is_postponed(worker) and lifecycle.still_starting(self._records, worker) is None:
            raise FleetError(ErrorCode.STOPPED, "it was stopped before it started")
        # Any other start has a caller that is still there, and that gets the error at once.
        may_wait = bool(worker.became_ready or worker.launch.job or worker.spawn_id in self._core.callers.may_wait)
        try:
            return await self._runner.prepare_run(worker, has_namespaces=has_namespaces, may_wait=may_wait)
        except Postponed:
            self._postponed_runs.add(worker.run_id)
            raise

    def _on_wait(self, worker: Worker, reason: str) -> None:
        with contextlib.suppress(sqlite3.Error):  # Whoever calls is told of a broken database.
            lifecycle.postpone_start(self._records, worker, reason)
