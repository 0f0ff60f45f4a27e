"""Prepares the runs of workers, and keeps a run waiting while a settings file that it needs cannot be read."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from pathlib import Path

from fleet.accepted import Postponed, settings_loader
from fleet.errors import FleetError
from fleet.paths import Home
from fleet.store.records import Worker
from fleet.store.states import State
from fleet.workers import code, keepsakes
from fleet.workers.ledger import Ledger
from fleet.workers.policy import Policy
from fleet.workers.prepare import Prepared, prepare


class Preparer:
    def __init__(self, home: Home, runtime: Path, ledger: Ledger, policy: Policy) -> None:
        self._home, self._runtime, self._ledger, self._policy = home, runtime, ledger, policy
        # The spawns whose first start may wait, because they were queued or belong to a job.
        self.may_wait: set[str] = set()
        # The runs that are waiting now.
        self.postponed: set[str] = set()

    async def prepare(self, worker: Worker, *, has_namespaces: bool) -> Prepared:
        try:
            return await self._policy.carry_out(
                lambda: self._try_once(worker, has_namespaces), lambda reason: self._tell_of_wait(worker, reason)
            )
        except Exception:
            code.exit_if_replaced(thoroughly=True)
            raise
        finally:
            if worker.run_id in self.postponed:
                self.postponed.discard(worker.run_id)
                self._end_wait(worker)

    async def _try_once(self, worker: Worker, has_namespaces: bool) -> Prepared:
        if worker.run_id in self.postponed and self._still_starting(worker) is None:
            raise FleetError("stopped", "it was stopped before it started")
        try:
            env = keepsakes.saved_environment(self._home, worker.spawn_id)
            known = self._policy.settings_for(env, needs_roles=False)
            if not (worker.became_ready or worker.launch.job or worker.spawn_id in self.may_wait):
                settings_loader.set(None)  # Its caller is still there, and gets the error.
            return await asyncio.to_thread(
                prepare, worker, self._home, self._runtime, has_namespaces=has_namespaces, known=known
            )
        except Postponed:
            self.postponed.add(worker.run_id)
            raise
        except OSError as error:
            raise FleetError("cannot_start", f"cannot prepare the run: {error}") from error

    def _still_starting(self, worker: Worker) -> Worker | None:
        now = self._ledger.current(worker)
        return now if now.state is State.STARTING and now.run_id == worker.run_id else None

    def _tell_of_wait(self, worker: Worker, reason: str) -> None:
        with contextlib.suppress(sqlite3.Error):  # Whoever calls is told of a broken database.
            if now := self._still_starting(worker):
                with self._ledger.changing(now):
                    now.held_by = reason
                    text = f"its start waits, and goes on by itself once this is mended: {reason}"
                    self._ledger.tell_manager(now, "notice", text)

    def _end_wait(self, worker: Worker) -> None:
        """Give a start that was postponed its full time for the handshake."""
        with contextlib.suppress(sqlite3.Error):
            if now := self._still_starting(worker):
                with self._ledger.changing(now):
                    now.held_by, now.clock.started = None, self._ledger.tick()
