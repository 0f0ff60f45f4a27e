"""Runs the reconcile rules whenever something changes, and has their actions carried out."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sqlite3
import time
from typing import NoReturn

from fleet.reconcile.rules import reconcile
from fleet.runner.interface import Runner
from fleet.supervisor import recovery
from fleet.supervisor.executor import ActionExecutor
from fleet.supervisor.facts import FactGatherer
from fleet.supervisor.preparation import Preparer
from fleet.supervisor.unit_cache import UnitCache
from fleet.workers.core import Core

# The loop waits this long after a pass that could not write the database.
_RETRY_SECONDS = 2


class Supervisor:
    """Makes passes over the workers of one host. Each pass gathers the facts, decides, and acts.

    The home's supervisor has `host` None, and also has the remote workers that no host has room reserved for. Another
    host has a supervisor only while it is connected, so nothing is decided about workers that cannot be seen.
    """

    def __init__(self, core: Core, preparer: Preparer, runner: Runner, *, host: str | None = None) -> None:
        self._core = core
        self._needs_reconcile = core.records.changes.needs_reconcile.event_of(host)
        self._units = UnitCache(runner, self._needs_reconcile.set)
        self._gatherer = FactGatherer(core, runner, self._units, preparer, host=host)
        self._executor = ActionExecutor(core, runner, self._units, preparer)
        # The next pass is due at this time on the monotonic clock, even if nothing changes.
        self._deadline: float | None = None

    async def watch_units(self) -> None:
        """Have each change to the host's units ask for a pass, and ask for the first one."""
        await self._units.watch()
        self._needs_reconcile.set()

    async def start(self) -> None:
        """Catch up with all that happened at home while no daemon ran."""
        await self.watch_units()
        await recovery.recover(self._core)
        while self._needs_reconcile.is_set():
            await self._make_pass(changed_topics=None)

    async def run(self) -> NoReturn:
        """Make a pass after each change, and at each deadline."""
        with self._core.records.changes.listening() as (changed_topics, _):
            await self._make_passes(changed_topics)

    async def _make_passes(self, changed_topics: set[str]) -> NoReturn:
        while True:
            seconds_left = None if self._deadline is None else self._deadline - time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds_left):
                    await self._needs_reconcile.wait()
            try:
                await self._make_pass(changed_topics)
            except sqlite3.Error:  # Whoever calls meanwhile is told. The shims keep their events.
                await asyncio.sleep(_RETRY_SECONDS)
                self._deadline = time.monotonic()

    async def _make_pass(self, changed_topics: set[str] | None) -> None:
        """Gather, decide and act once. Idle workers are left out of later passes only if changes are being followed."""
        self._needs_reconcile.clear()
        facts = await self._gatherer.gather(set() if changed_topics is None else changed_topics)
        actions, deadline = reconcile(facts.workers, facts.units, facts.now, facts.fleet)
        for action in actions:
            await self._executor.carry_out(action)
        quiet = self._gatherer.quiet
        if not actions and changed_topics is not None:
            quiet.add(facts.workers, facts.units)
        due = min(quiet.deadline, math.inf if deadline is None else facts.fleet.tick + deadline - facts.now)
        self._deadline = None if due == math.inf else due
