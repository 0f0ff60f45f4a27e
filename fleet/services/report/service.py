"""Serves `report`."""

from __future__ import annotations

import asyncio
import math
import shlex
import time

from fleet.results.base import timestamp
from fleet.results.report import ReportResult, ReportSpending
from fleet.results.times import local_time
from fleet.services.access import Access
from fleet.services.pipeline_options import caller_folder
from fleet.services.report import landed_work, open_work
from fleet.services.report.draft import Draft
from fleet.services.request import RequestContext
from fleet.services.usage import parse_since
from fleet.services.views import usage_view
from fleet.teams import planning
from fleet.workers.core import Core


class ReportService:
    """Reports what has become of a repository's work. It changes nothing, and does not use the network."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access

    async def report(self, request: RequestContext, *, since: str) -> ReportResult:
        """Return the report on the caller's repository, from the time that `since` names until now."""
        request.require_command("report")
        now = time.time()
        start = parse_since(since)
        folder = planning.project_root(self._core, caller_folder(request), request.env)
        repository = self._access.repository(request)
        await self._core.accounting.catch_up()
        draft = Draft(self._store, repository, since=start, manager=request.principal.name, cwd=caller_folder(request))
        branches = landed_work.add_to(draft)
        open_work.add_to(draft)
        states = await asyncio.to_thread(landed_work.branch_states, branches, folder, request.env)
        landed_work.add_branches(draft, branches, states)

        for items in draft.sections.values():
            items.sort(key=lambda item: int(item.task) if item.task else math.inf)

        spending = ReportSpending(
            repository=usage_view(self._store.spending.total(since=start, project=repository)),
            fleet=usage_view(self._store.spending.total(since=start)),
            command=shlex.join(["agent_fleet", "usage", "--by", "task", "--since", local_time(start)]),
        )
        return ReportResult(
            folder=str(folder), since=timestamp(start), until=timestamp(now), spending=spending, **draft.sections
        )
