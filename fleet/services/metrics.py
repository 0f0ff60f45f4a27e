"""Reports the fleet's workers, queues, tokens, cost and failures as metrics."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Literal

from fleet.model.states import ENDED, OPEN, State
from fleet.model.usage import Usage
from fleet.results.metrics import MetricsResult, MetricView, SampleView
from fleet.services.request import RequestContext
from fleet.settings.cache import max_workers
from fleet.store.counts import Sample
from fleet.workers import allowances
from fleet.workers.core import Core

_DAY_SECONDS = 86400

_UsageByModel = dict[tuple[str, str], Usage]


class MetricsService:
    """Gathers the metrics from the database, so that a counter keeps its value when the daemon restarts."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = core.records.store
        # Scrapes are frequent, so the usage before a moment at least a day ago is added up only once.
        self._old_usage: tuple[float, _UsageByModel] = (0, {})

    async def read(self, request: RequestContext) -> MetricsResult:
        """Return every metric."""
        request.require_command("metrics")
        await self._core.accounting.catch_up()
        return MetricsResult(metrics=[*self._of_work(), *self._of_outcomes(), *self._of_usage(), *self._of_budget()])

    def _of_work(self) -> Iterator[MetricView]:
        counts, config = self._store.counts, self._core.config_cache.config
        workers = counts.current("workers")
        by_state = _with_zeros(workers, sorted(set(State) - ENDED))
        yield _metric("workers", "gauge", "Workers that have not ended.", by_state)
        yield _metric("workers_by_harness", "gauge", "Workers that have not ended, for each harness.", workers)
        yield _metric("max_workers", "gauge", "The most workers that may run at once.", [({}, max_workers(config))])
        waited = max(0, time.time() - (counts.oldest_queued() or time.time()))
        yield _metric(
            "longest_queue_wait_seconds", "gauge", "How long the oldest queued worker has waited.", [({}, waited)]
        )
        messages = _with_zeros(counts.current("messages"), sorted(OPEN))
        yield _metric("messages", "gauge", "Messages that have no outcome yet.", messages)
        yield _metric(
            "jobs", "gauge", "Pipeline runs, drains and landings that have not ended.", counts.current("jobs")
        )
        tasks = _with_zeros(counts.current("tasks"), ["failed", "open"])
        yield _metric("tasks", "gauge", "Tasks that are not closed, on all boards.", tasks)

    def _of_outcomes(self) -> Iterator[MetricView]:
        for name, text in (
            ("turns", "Turns that have ended. The code says why, unless they were answered."),
            ("workers_ended", "Workers that have ended. The code says why the worker ended, not how its turns did."),
            ("jobs_ended", "Jobs that have ended. The code says why, unless they succeeded."),
        ):
            yield _metric(f"{name}_total", "counter", text, self._store.counts.counter(name))

    def _of_usage(self) -> Iterator[MetricView]:
        usage = [({"harness": harness, "model": model}, used) for (harness, model), used in self._usage().items()]
        tokens = [
            ({**labels, "type": kind}, count)
            for labels, used in usage
            for kind, count in (
                ("input", max(0, used.input_tokens - used.cached_tokens - used.cache_write_tokens)),
                ("cache_read", used.cached_tokens),
                ("cache_write", used.cache_write_tokens),
                ("output", used.output_tokens),
            )
        ]
        yield _metric("tokens_total", "counter", "Tokens used. The types do not overlap.", tokens)
        costs = [(labels, used.cost_usd) for labels, used in usage if used.cost_usd is not None]
        yield _metric("cost_usd_total", "counter", "The cost in US dollars of the tokens that have a price.", costs)
        unpriced = [(labels, used.unpriced_tokens) for labels, used in usage]
        yield _metric("unpriced_tokens", "gauge", "Tokens that the cost leaves out.", unpriced)

    def _of_budget(self) -> Iterator[MetricView]:
        limits = allowances.daily_limits(self._store, self._core.config_cache.config)
        set_limits = [({"unit": each["unit"]}, each["limit"]) for each in limits]
        yield _metric("daily_budget", "gauge", "The daily budget, in dollars or tokens.", set_limits)
        spent = [({"unit": each["unit"]}, each["spent"]) for each in limits]
        yield _metric("daily_budget_used", "gauge", "What today has used of the daily budget.", spent)

    def _usage(self) -> _UsageByModel:
        spending = self._store.spending
        # Old rows are merged under the earliest time of their day, so this moment must stay recent.
        if time.time() - self._old_usage[0] > 2 * _DAY_SECONDS:
            moment = time.time() - _DAY_SECONDS
            self._old_usage = (moment, spending.by_harness_and_model(since=0, before=moment))
        moment, old = self._old_usage
        new = spending.by_harness_and_model(since=moment, before=float("inf"))
        return {key: old.get(key, Usage()) + new.get(key, Usage()) for key in sorted({*old, *new})}


def _with_zeros(samples: list[Sample], states: Iterable[str]) -> list[Sample]:
    """Return the total for each state. A state with no records is 0, since a missing sample would break an alert."""
    return [({"state": state}, sum(count for labels, count in samples if labels["state"] == state)) for state in states]


def _metric(name: str, kind: Literal["counter", "gauge"], text: str, samples: Iterable[Sample]) -> MetricView:
    views = [SampleView(labels=labels, value=value) for labels, value in samples]
    return MetricView(name=f"agent_fleet_{name}", type=kind, help=text, samples=views)
