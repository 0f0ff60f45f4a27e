"""Runs the reconcile rules whenever something changes, and has their actions carried out."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import time
from typing import NoReturn

from fleet.reconcile.rules import reconcile
from fleet.supervisor import recovery
from fleet.supervisor.executor import ActionExecutor
from fleet.supervisor.facts import FactGatherer
from fleet.supervisor.preparation import Preparer
from fleet.supervisor.unit_cache import UnitCache
from fleet.workers.core import Core

# The loop waits this long after a pass that could not write the database.
_RETRY_SECONDS = 2


class Supervisor:
    """Loops for as long as the daemon lives. Each pass gathers the facts, decides, and acts."""

    def __init__(self, core: Core, preparer: Preparer) -> None:
        self._core = core
        self._needs_reconcile = core.records.changes.needs_reconcile
        self._units = UnitCache(core.runner, self._needs_reconcile.set)
        self._gatherer = FactGatherer(core, self._units, preparer)
        self._executor = ActionExecutor(core, self._units, preparer)
        # The next pass is due at this time on the monotonic clock, even if nothing changes.
        self._deadline: float | None = None

    async def start(self) -> None:
        """Catch up with all that happened while no daemon ran."""
        await self._units.watch()
        await recovery.recover(self._core)
        self._needs_reconcile.set()
        while self._needs_reconcile.is_set():
            await self._make_pass()

    async def run(self) -> NoReturn:
        """Make a pass after each change, and at each deadline."""
        while True:
            seconds_left = None if self._deadline is None else self._deadline - time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds_left):
                    await self._needs_reconcile.wait()
            try:
                await self._make_pass()
            except sqlite3.Error:  # Whoever calls meanwhile is told. The shims keep their events.
                await asyncio.sleep(_RETRY_SECONDS)
                self._deadline = time.monotonic()

    async def _make_pass(self) -> None:
        self._needs_reconcile.clear()
        facts = await self._gatherer.gather()
        actions, deadline = reconcile(facts.workers, facts.units, facts.now, facts.fleet)
        for action in actions:
            await self._executor.carry_out(action)
        self._deadline = None if deadline is None else facts.fleet.tick + deadline - facts.now
