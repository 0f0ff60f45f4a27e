"""Holds a report while its items are being collected."""

from __future__ import annotations

import shlex
from typing import Literal, get_args

from fleet.errors import shorten
from fleet.model.job import Job
from fleet.model.team import Task
from fleet.results.base import timestamp
from fleet.results.report import ItemKind, ReportItem
from fleet.services.views import usage_view
from fleet.store.database import Store

Section = Literal["ready_to_merge", "waiting", "failed", "landed", "unfinished"]

_DETAIL_CHARS = 1000


class Draft:
    """Holds one repository's tasks and jobs, and the report's items that have been found in them so far."""

    def __init__(self, store: Store, repository: str, *, since: float, manager: str, cwd: str) -> None:
        self.store = store
        self.repository = repository
        self.since = since
        # The folder in which the caller would run the report's commands.
        self.cwd = cwd
        self.tasks = {task.id: task for task in store.tasks.of(repository)}
        self.jobs = [job for job in store.jobs.all() if job.repository == repository]
        self.sections: dict[str, list[ReportItem]] = {section: [] for section in get_args(Section)}
        self._manager = manager
        self._usage_by_task = store.spending.by_group("task", since=since, project=repository)

    def add(
        self,
        section: Section,
        kind: ItemKind,
        subject: Task | str,
        *,
        detail: str,
        command: str,
        at: float | None = None,
        url: str | None = None,
    ) -> None:
        """Add an item to a section. An item that is about a task also shows what that task has used."""
        task = subject if isinstance(subject, Task) else None
        used = self._usage_by_task.get(task.id) if task else None
        item = ReportItem(
            kind=kind,
            subject=f"task {task.id}: {task.title}" if task else str(subject),
            detail=shorten(detail.strip(), _DETAIL_CHARS),
            command=command,
            at=timestamp(at) if at else None,
            task=task.id if task else None,
            url=url,
            usage=usage_view(used) if used else None,
        )
        self.sections[section].append(item)

    def is_recent(self, moment: float | None) -> bool:
        """Return whether something happened within the time that the report covers."""
        return moment is not None and moment >= self.since

    def as_starter(self, command: str, job: Job) -> str:
        """Add `--manager` to a command that only a job's own manager may run, unless the caller is that manager."""
        return command if job.manager == self._manager else f"{command} --manager {shlex.quote(job.manager)}"
