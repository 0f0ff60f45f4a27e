"""Prepares the runs of workers, and keeps a run waiting while a settings file that it needs cannot be read."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import time
from pathlib import Path

from fleet import upgrade_guard
from fleet.accepted_work import Postponed, settings_loader
from fleet.credentials import environment
from fleet.errors import ErrorCode, FleetError
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.runner.run_spec import RunSpec, prepare
from fleet.settings.cache import ConfigCache
from fleet.workers.callers import Callers
from fleet.workers.records import Records


class Preparer:
    def __init__(
        self, paths: FleetPaths, runtime: Path, records: Records, config_cache: ConfigCache, callers: Callers
    ) -> None:
        self._paths, self._runtime, self._records, self._config_cache = paths, runtime, records, config_cache
        self._callers = callers
        # The runs that are waiting now.
        self.postponed: set[str] = set()

    async def prepare(self, worker: Worker, *, has_namespaces: bool) -> RunSpec:
        try:
            return await self._config_cache.carry_out(
                lambda: self._try_once(worker, has_namespaces), lambda reason: self._tell_of_wait(worker, reason)
            )
        except Exception:
            upgrade_guard.exit_if_replaced(thoroughly=True)
            raise
        finally:
            if worker.run_id in self.postponed:
                self.postponed.discard(worker.run_id)
                self._end_wait(worker)

    async def _try_once(self, worker: Worker, has_namespaces: bool) -> RunSpec:
        if worker.run_id in self.postponed and self._still_starting(worker) is None:
            raise FleetError(ErrorCode.STOPPED, "it was stopped before it started")
        try:
            env = environment.saved_environment(self._paths, worker.spawn_id)
            known = self._config_cache.settings_for(env, needs_roles=False)
            if not (worker.became_ready or worker.launch.job or worker.spawn_id in self._callers.may_wait):
                settings_loader.set(None)  # Its caller is still there, and gets the error.
            return await asyncio.to_thread(
                prepare, worker, self._paths, self._runtime, has_namespaces=has_namespaces, known=known
            )
        except Postponed:
            self.postponed.add(worker.run_id)
            raise
        except OSError as error:
            raise FleetError(ErrorCode.CANNOT_START, f"cannot prepare the run: {error}") from error

    def _still_starting(self, worker: Worker) -> Worker | None:
        now = self._records.workers.current(worker)
        return now if now.state is State.STARTING and now.run_id == worker.run_id else None

    def _tell_of_wait(self, worker: Worker, reason: str) -> None:
        with contextlib.suppress(sqlite3.Error):  # Whoever calls is told of a broken database.
            if now := self._still_starting(worker):
                with self._records.workers.changing(now):
                    now.held_by = reason
                    text = f"its start waits, and goes on by itself once this is mended: {reason}"
                    self._records.inboxes.tell_manager(now, "notice", text)

    def _end_wait(self, worker: Worker) -> None:
        """Give a start that was postponed its full time for the handshake."""
        with contextlib.suppress(sqlite3.Error):
            if now := self._still_starting(worker):
                with self._records.workers.changing(now):
                    now.held_by, now.clock.started = None, time.monotonic()
