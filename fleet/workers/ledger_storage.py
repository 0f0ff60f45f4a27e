"""Stores the records of one machine's ledger, and charges the workers for them.

The position in the ledger is saved in the same transaction as the records up to that position. A daemon that is killed
at any point therefore neither loses a record nor counts one twice.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Collection
from typing import NamedTuple, TypedDict

from fleet.errors import ErrorCode
from fleet.metering import ledger, prices
from fleet.metering.calls import CallRecord, RefusalRecord, tokens_of
from fleet.model.reason import Reason
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.runner.interface import HomeRunner
from fleet.settings.cache import ConfigCache
from fleet.store.spending import Labels
from fleet.workers import budgets, charges
from fleet.workers.records import Records

OnCall = Callable[[Worker, CallRecord, Usage], None]


class _FileProgress(TypedDict):
    """Says how far one file of the ledger is stored, and which of its calls have begun without ending."""

    position: int
    begun: dict[str, CallRecord]


class _PricedCall(NamedTuple):
    call: CallRecord
    cost: float | None


class LedgerStorage:
    """Keeps how far the ledger of the home, or of one other host, has been stored. Prices are always the home's."""

    def __init__(
        self, records: Records, host: str | None, *, config_cache: ConfigCache, runner: HomeRunner, on_call: OnCall
    ) -> None:
        self._records = records
        self._store = records.store
        self._host = host
        self._setting = f"ledger of {host}" if host else "ledger"
        self._config_cache = config_cache
        self._runner = runner
        self._on_call = on_call
        # Whoever changes the positions holds this lock.
        self.lock = asyncio.Lock()

    def positions(self) -> dict[str, int]:
        """Return how many bytes of each file have been stored."""
        return {name: file["position"] for name, file in self._progress().items()}

    def open_calls(self) -> list[CallRecord]:
        """Return the calls that have begun and not ended, as far as the ledger is stored."""
        return [call for file in self._progress().values() for call in file["begun"].values()]

    async def store(self, excerpt: ledger.Excerpt) -> None:
        """Store the next records of one file, together with the new position in it."""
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
            self._store.save_setting(self._setting, json.dumps(progress))

    def forget_files(self, names: Collection[str]) -> None:
        """Drop the positions of files that have been deleted."""
        remaining = {name: file for name, file in self._progress().items() if name not in names}
        self._store.save_setting(self._setting, json.dumps(remaining))

    def _progress(self) -> dict[str, _FileProgress]:
        return dict(json.loads(self._store.setting(self._setting) or "{}"))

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
            self._on_call(worker, call, used)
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
        worker = self._store.worker_of_spawn(refusal["spawn"])
        if worker and worker.runs_on in (None, self._host):  # A worker that has moved was not refused where it is now.
            with self._records.workers.changing(worker, needs_reconcile=False):
                worker.metering.refused_at = refusal["at"]
                worker.metering.refusal = Reason(
                    code=ErrorCode.BUDGET, message=refusal["message"], hint=refusal["hint"]
                )
