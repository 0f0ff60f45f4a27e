"""Streams the state of every worker to `top`."""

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
from fleet.services.views import worker_view
from fleet.teams.job_params import PipelineParams
from fleet.workers.core import Core

# The least time between two updates, and between two measurements of memory.
_UPDATE_SECONDS = 0.25
_MEMORY_SECONDS = 3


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
        with self._records.changes.listening() as (changed_topics, has_changes):
            update = self._update(recent_workers(self._store, self._core.config_cache.config), gone=[], is_all=True)
            while True:
                if time.monotonic() > measured_at + _MEMORY_SECONDS:
                    cgroups = {worker.id: worker.cgroup for worker in self._records.workers.awake() if worker.cgroup}
                    update.memory = await self._core.runner.memory_use(cgroups)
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
            **dict(worker_view(self._store, worker)),
            lease_ends=lease_end(worker, self._core.config_cache.config),
            group=PipelineParams.of(job).handle if job and job.kind == "pipeline" else None,
        )
