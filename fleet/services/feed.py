"""Streams the state of every worker to `top` and to the web pages."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterable
from typing import NoReturn

from fleet.model.worker import Worker
from fleet.results.status import FeedUpdate, FeedWorker
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.status import lease_end, recent_workers
from fleet.services.views import fields_of, worker_view
from fleet.teams.job_params import PipelineParams
from fleet.workers import host_reads
from fleet.workers.core import Core

# The least time between two updates, and between two measurements of memory.
_UPDATE_SECONDS = 0.25
_MEMORY_SECONDS = 3
# An update waits this long for another host's measurement. A later answer is shown with the next measurement.
_HOST_SECONDS = 0.2


class FeedService:
    """Sends a caller every recent worker, and from then on the workers that change."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._access = access

    async def follow(self, request: RequestContext) -> NoReturn:
        """Send updates, a few times a second at most, until the caller hangs up."""
        request.require_command("feed")
        measured_at = 0.0
        meter = _MemoryMeter(self._core)
        with self._records.changes.listening() as (changed_topics, has_changes):
            update = self._update(recent_workers(self._store, self._core.config_cache.config), gone=[], is_all=True)
            while True:
                if time.monotonic() > measured_at + _MEMORY_SECONDS:
                    update.memory = await meter.measure()
                    measured_at = time.monotonic()
                request.send_progress({"entry": update.to_json()})
                await request.drain()
                await asyncio.sleep(_UPDATE_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(has_changes.wait(), _MEMORY_SECONDS)
                update = self._update_of(changed_topics)
                changed_topics.clear()
                has_changes.clear()

    def _update_of(self, changed_topics: set[str]) -> FeedUpdate:
        found = {topic: self._store.worker(topic) for topic in changed_topics}
        workers = [worker for worker in found.values() if worker and not worker.launch.is_utility]
        return self._update(workers, gone=[topic for topic, worker in found.items() if worker is None], is_all=False)

    def _update(self, workers: Iterable[Worker], *, gone: list[str], is_all: bool) -> FeedUpdate:
        return FeedUpdate(
            seq=time.monotonic_ns(),
            workers=[self._feed_worker(worker) for worker in workers],
            gone=gone,
            is_all=is_all,
            awaiting=[job.id for job in self._store.jobs.open() if job.state == "waiting"],
        )

    def _feed_worker(self, worker: Worker) -> FeedWorker:
        job = self._store.jobs.get(worker.launch.job or "")
        return FeedWorker(
            **fields_of(worker_view(self._store, worker)),
            lease_ends=lease_end(worker, self._core.config_cache.config),
            group=PipelineParams.of(job).handle if job and job.kind == "pipeline" else None,
        )


class _MemoryMeter:
    """Measures the memory of the awake workers on every machine, without waiting long for any other host."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._asking: dict[str, asyncio.Task[dict[str, int] | None]] = {}

    async def measure(self) -> dict[str, int]:
        """Return the resident bytes of each awake worker whose host has answered, by the worker's id."""
        by_host: dict[str | None, list[Worker]] = {}
        for worker in self._core.records.workers.awake():
            if worker.cgroup and (worker.runs_on or not worker.launch.placement):
                by_host.setdefault(worker.runs_on, []).append(worker)
        for host, workers in by_host.items():
            if host and host not in self._asking:
                self._asking[host] = asyncio.create_task(self._ask(workers))
        memory = await self._core.runner.memory_use(_cgroups_of(by_host.get(None, [])))
        if self._asking:
            await asyncio.wait(self._asking.values(), timeout=_HOST_SECONDS)
        for host in [host for host, task in self._asking.items() if task.done()]:
            memory |= self._asking.pop(host).result() or {}
        return memory

    async def _ask(self, workers: list[Worker]) -> dict[str, int] | None:
        return await host_reads.read(self._core, workers[0], lambda runner: runner.memory_use(_cgroups_of(workers)))


def _cgroups_of(workers: Iterable[Worker]) -> dict[str, str]:
    return {worker.id: worker.cgroup for worker in workers if worker.cgroup}
