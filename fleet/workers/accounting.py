"""Stores each record of the gateway's ledger exactly once, and tells the gateway what is left of each budget.

The position in the ledger is saved in the same transaction as the records up to that position. A daemon that is killed
at any point therefore neither loses a record nor counts one twice.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, TypedDict

from fleet.errors import ErrorCode
from fleet.metering import ledger, prices
from fleet.metering.allowances import NO_LIMITS, Allowances
from fleet.metering.calls import CallRecord, RefusalRecord, tokens_of
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.runner.interface import HomeRunner
from fleet.settings.cache import ConfigCache
from fleet.store.spending import Labels
from fleet.workers import allowances, budgets, charges
from fleet.workers.changes import JOURNAL
from fleet.workers.records import Records

_SETTING = "ledger"
# The ledger is read this often during a turn. Between turns, only a process that a worker has left can make calls.
_BUSY_SECONDS = 1
_IDLE_SECONDS = 10
# The gateway needs a moment to notice that a harness has hung up on a call.
_HANG_UP_SECONDS = 1
_HANG_UP_POLL_SECONDS = 0.02


class _FileProgress(TypedDict):
    """Says how far one file of the ledger is stored, and which of its calls have begun without ending."""

    position: int
    begun: dict[str, CallRecord]


class _PricedCall(NamedTuple):
    call: CallRecord
    cost: float | None


class Accounting:
    """Connects the stored usage and budgets with the gateway, which it reaches only through files."""

    def __init__(self, records: Records, *, config_cache: ConfigCache, runner: HomeRunner) -> None:
        self._records = records
        self._store = records.store
        self._config_cache = config_cache
        self._runner = runner
        self._reading = asyncio.Lock()
        self._published: Allowances | None = None
        # This is called with each call that has been stored for a worker.
        self.on_call: Callable[[Worker, CallRecord, Usage], None] = lambda *_: None

    async def follow_forever(self) -> NoReturn:
        """Keep the stored usage current, for the calls that no event of a harness follows."""

        def any_working() -> bool | None:
            return any(worker.state is State.WORKING for worker in self._records.workers.awake()) or None

        while True:
            with contextlib.suppress(sqlite3.Error, TimeoutError):  # After an error, the ledger keeps its records.
                await self.catch_up()
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._records.changes.until([JOURNAL], any_working)
            await asyncio.sleep(_BUSY_SECONDS)

    async def catch_up(self) -> None:
        """Store all that the gateway has recorded so far, and give the gateway the new figures."""
        async with self._reading:
            try:
                while excerpts := await self._runner.read_ledger(_positions(self._progress())):
                    for excerpt in excerpts:
                        await self._store_excerpt(excerpt)
                    await self._delete_files([excerpt.file for excerpt in excerpts if excerpt.is_finished])
                    await asyncio.sleep(0)  # Other requests are served, even after a long time without a daemon.
            except OSError as error:
                print(f"cannot use the gateway's ledger: {error}", file=sys.stderr, flush=True)
            await self.publish()

    async def until_calls_end(self, spawn_id: str) -> None:
        """Catch up, and wait briefly for the estimates of the calls that a spawn has just abandoned."""
        deadline = time.monotonic() + _HANG_UP_SECONDS
        while True:
            await self.catch_up()
            open_calls = (call for file in self._progress().values() for call in file["begun"].values())
            if all(call["spawn"] != spawn_id for call in open_calls) or time.monotonic() > deadline:
                return
            await asyncio.sleep(_HANG_UP_POLL_SECONDS)

    async def publish(self) -> None:
        """Give the gateway the current budgets and what is spent of them, if either has changed."""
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

    async def _publish(self) -> None:
        # Nothing is awaited until the figures are complete, so that they agree with the positions.
        config = self._config_cache.config
        figures = NO_LIMITS
        if limits := allowances.all_limits(self._records, config):
            figures = {
                "limits": limits,
                "positions": _positions(self._progress()),
                "prices": charges.configured_prices(config),
                "spawns": {each.spawn_id: allowances.pricing_of(each) for each in self._records.workers.awake()},
            }
        if figures == self._published:
            return
        if any(limit["spawns"] is None and limit["spent"] >= limit["limit"] for limit in limits):
            self._records.changes.needs_reconcile.set()  # The rules interrupt the turns that are under way.
        await self._runner.publish_allowances(figures)
        self._published = figures

    def _progress(self) -> dict[str, _FileProgress]:
        return dict(json.loads(self._store.setting(_SETTING) or "{}"))

    async def _store_excerpt(self, excerpt: ledger.Excerpt) -> None:
        progress = self._progress()
        file = progress.setdefault(excerpt.file, {"position": 0, "begun": {}})
        file["position"] = excerpt.position
        calls = [await self._priced(call) for call in ledger.calls_to_count(excerpt, file["begun"])]
        with self._store.transaction():
            for call, cost in calls:
                self._store_call(call, cost)
            for record in excerpt.records:
                if record["kind"] == "refused":
                    self._store_refusal(record)
            for spawn_id in {call["spawn"] for call in file["begun"].values()}:
                self._note_open_call(spawn_id)
            self._store.save_setting(_SETTING, json.dumps(progress))

    async def _delete_files(self, names: list[str]) -> None:
        if not names:
            return
        await self._publish()  # The gateway's figures must include a file's calls before the file is gone.
        await self._runner.delete_ledger_files(names)
        remaining = {name: file for name, file in self._progress().items() if name not in names}
        self._store.save_setting(_SETTING, json.dumps(remaining))

    async def _priced(self, call: CallRecord) -> _PricedCall:
        if not call["model"] and (worker := self._store.worker_of_spawn(call["spawn"])):
            call["model"] = charges.model_of(worker)
        configured = charges.configured_prices(self._config_cache.config)
        cost = prices.given_cost(call, configured)
        if cost is None and (rates := await self._runner.listed_rates(call)) is not None:
            cost = prices.cost_of(tokens_of(call), rates)
        return _PricedCall(call, cost)

    def _store_call(self, call: CallRecord, cost: float | None) -> None:
        used = charges.usage_of(tokens_of(call), cost, is_estimate=call["isEstimate"])
        worker = self._store.worker_of_spawn(call["spawn"])
        if worker:
            with self._records.workers.changing(worker, needs_reconcile=False):
                charges.Charges(self._records, worker, self._config_cache.config).add_call(call, cost)
                budgets.check(self._records, worker)
            self.on_call(worker, call, used)
            return
        # The worker has been deleted or spawned again since the call. The fleet's totals still count the call.
        successor = self._store.worker(call["worker"])
        labels = Labels(worker=call["worker"], model=call["model"])
        if successor:
            labels = charges.labels_of(self._store, successor, call["model"])._replace(task="", job="")
        self._store.spending.add(labels, used, at=call["at"])

    def _note_open_call(self, spawn_id: str) -> None:
        """Record that a run uses the gateway. Its harness may report an interrupted call before the gateway does."""
        worker = self._store.worker_of_spawn(spawn_id)
        if worker and not worker.metering.has_calls:
            with self._records.workers.changing(worker, needs_reconcile=False):
                worker.metering.has_calls = True

    def _store_refusal(self, refusal: RefusalRecord) -> None:
        if worker := self._store.worker_of_spawn(refusal["spawn"]):
            with self._records.workers.changing(worker, needs_reconcile=False):
                worker.metering.refused_at = refusal["at"]
                worker.metering.refusal = Reason(
                    code=ErrorCode.BUDGET, message=refusal["message"], hint=refusal["hint"]
                )


def _positions(progress: Mapping[str, _FileProgress]) -> dict[str, int]:
    return {name: file["position"] for name, file in progress.items()}
