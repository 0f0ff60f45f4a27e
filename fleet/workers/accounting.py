"""Stores the usage in each gateway's ledger, and tells each gateway what is left of the budgets."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from fleet.errors import ErrorCode
from fleet.metering.allowances import NO_LIMITS, Allowance, Allowances
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.runner.interface import HomeRunner
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.ledger_calls import SentExcerpt
from fleet.settings.cache import ConfigCache
from fleet.workers import allowances, budgets, charges
from fleet.workers.changes import JOURNAL
from fleet.workers.host_ledger import HostLedger
from fleet.workers.ledger_storage import LedgerStorage, OnCall
from fleet.workers.records import Records

# The ledger is read this often during a turn. Between turns, only a process that a worker has left can make calls.
_BUSY_SECONDS = 1
_IDLE_SECONDS = 10
# The gateway needs a moment to notice that a harness has hung up on a call.
_HANG_UP_SECONDS = 1
_HANG_UP_POLL_SECONDS = 0.02


class Accounting:
    """Connects the stored usage and budgets with the gateways. No method but `follow_host` waits for another host."""

    def __init__(self, records: Records, *, config_cache: ConfigCache, runner: HomeRunner) -> None:
        self._records = records
        self._store = records.store
        self._config_cache = config_cache
        self._runner = runner
        self._published: Allowances | None = None
        # This is called with each call that has been stored for a worker.
        self.on_call: OnCall = lambda *_: None
        # The key None stands for the home.
        self._storages: dict[str | None, LedgerStorage] = {}
        self._connected: dict[str, HostLedger] = {}

    async def follow_forever(self) -> NoReturn:
        """Keep the stored usage current, for the calls that no event of a harness follows."""

        def any_working() -> bool | None:
            return bool(self._records.workers.awake_cache.matching(_is_working)) or None

        while True:
            with contextlib.suppress(sqlite3.Error, TimeoutError):  # After an error, the ledger keeps its records.
                await self._read_own_ledger()
                await self.publish()
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._records.changes.until([JOURNAL], any_working)
            await asyncio.sleep(_BUSY_SECONDS)

    async def follow_host(self, connection: HostConnection) -> NoReturn:
        """Keep the stored usage current with another host's ledger, and its budgets too, until the connection ends."""
        name = connection.host.name
        self._connected[name] = host = HostLedger(self._records, self._storage_of(name), connection)
        try:
            await self.publish()
            await host.follow_forever(self.publish)
        finally:
            if self._connected.get(name) is host:
                del self._connected[name]

    def receive(self, host: str, excerpt: SentExcerpt) -> None:
        """Take records that a host has sent from its ledger."""
        if ledger := self._connected.get(host):
            ledger.receive(excerpt)

    async def catch_up(self) -> None:
        """Store all that the home's gateway has recorded and the hosts have sent, and publish the new figures."""
        await self._read_own_ledger()
        for host in list(self._connected.values()):
            await host.catch_up()
        await self.publish()

    async def catch_up_with(self, worker: Worker) -> None:
        """Store the calls that a worker has made before its latest event, and publish the new figures."""
        if worker.runs_on is None:
            await self._read_own_ledger()
        elif host := self._connected.get(worker.runs_on):
            await host.catch_up()
        await self.publish()

    async def until_calls_end(self, spawn_id: str) -> None:
        """Catch up, and wait briefly for the estimates of the calls that a spawn has just abandoned."""
        worker = self._store.worker_of_spawn(spawn_id)
        deadline = time.monotonic() + _HANG_UP_SECONDS
        while worker:
            await self.catch_up_with(worker)
            open_calls = self._storage_of(worker.runs_on).open_calls()
            if all(call["spawn"] != spawn_id for call in open_calls) or time.monotonic() > deadline:
                return
            await asyncio.sleep(_HANG_UP_POLL_SECONDS)

    async def publish(self) -> None:
        """Give each gateway the current budgets and what is spent of them, if either has changed."""
        try:
            await self._publish()
        except OSError as error:
            print(f"cannot give the gateway the budgets: {error}", file=sys.stderr, flush=True)

    def end_run(self, worker: Worker) -> None:
        """Price the calls that a run's harness can no longer report, as after a crash."""
        stored = self._store.worker_of_spawn(worker.spawn_id)
        if stored and stored.metering.unpriced_calls:
            with self._records.workers.changing(stored):
                charges.Charges(self._records, stored, self._config_cache.config).end_turn()
                budgets.check(self._records, stored)

    def daily_refusal(self) -> Reason | None:
        """Return the reason if the fleet has used up its daily budget, and otherwise None."""
        for limit in allowances.daily_limits(self._store, self._config_cache.config):
            if limit["spent"] >= limit["limit"]:
                return Reason(code=ErrorCode.BUDGET, message=limit["message"], hint=limit["hint"])
        return None

    def _storage_of(self, host: str | None) -> LedgerStorage:
        if host not in self._storages:
            self._storages[host] = LedgerStorage(
                self._records,
                host,
                config_cache=self._config_cache,
                runner=self._runner,
                on_call=lambda *arguments: self.on_call(*arguments),
            )
        return self._storages[host]

    async def _read_own_ledger(self) -> None:
        storage = self._storage_of(None)
        async with storage.lock:
            try:
                while excerpts := await self._runner.read_ledger(storage.positions()):
                    for excerpt in excerpts:
                        await storage.store(excerpt)
                    if finished := [excerpt.file for excerpt in excerpts if excerpt.is_finished]:
                        await self._publish()  # The gateway's figures must include a file's calls before it is gone.
                        await self._runner.delete_ledger_files(finished)
                        storage.forget_files(finished)
                    await asyncio.sleep(0)  # Other requests are served, even after a long time without a daemon.
            except OSError as error:
                print(f"cannot use the gateway's ledger: {error}", file=sys.stderr, flush=True)

    async def _publish(self) -> None:
        # Nothing is awaited until the figures are complete, so that they agree with the positions.
        limits = allowances.all_limits(self._records, self._config_cache.config)
        awake = self._records.workers.awake() if limits or self._connected else []
        for name, host in self._connected.items():
            workers = [each for each in awake if each.runs_on == name and not each.launch.is_utility]
            host.admit_spawns(workers)
            host.publish(self._figures(allowances.limits_for(workers, limits), workers, host.storage))
        figures = self._figures(limits, awake, self._storage_of(None))
        if figures == self._published:
            return
        if any(limit["spawns"] is None and limit["spent"] >= limit["limit"] for limit in limits):
            self._records.changes.needs_reconcile.set()  # The rules interrupt the turns that are under way.
        await self._runner.publish_allowances(figures)
        self._published = figures

    def _figures(self, limits: list[Allowance], workers: Sequence[Worker], storage: LedgerStorage) -> Allowances:
        """Return what one machine's gateway needs in order to check the calls of these workers."""
        if not limits:
            return NO_LIMITS
        return {
            "limits": limits,
            "positions": storage.positions(),
            "prices": charges.configured_prices(self._config_cache.config),
            "spawns": {each.spawn_id: allowances.pricing_of(each) for each in workers},
        }


def _is_working(worker: Worker) -> bool:
    return worker.state is State.WORKING
