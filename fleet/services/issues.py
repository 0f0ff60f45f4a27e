"""Puts GitHub issues on the board, and starts workers from them."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts
from fleet.launch.flags import SpawnFlags
from fleet.launch.folders import resolve_folder
from fleet.model.github import IssueLink
from fleet.model.team import Claim, Task
from fleet.model.worker import Worker
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.results.issues import ImportedIssueView, ImportResult
from fleet.results.spawning import SpawnResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.spawning import SpawningService
from fleet.services.team_views import task_summary
from fleet.services.views import worker_view
from fleet.settings import load as settings
from fleet.teams import board
from fleet.workers.core import Core
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.github_issues import Issue, IssueReader


class IssueService:
    """Imports issues with the caller's own GitHub login. No worker may do that, since no worker has the login."""

    def __init__(self, core: Core, access: Access, spawning: SpawningService) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access
        self._spawning = spawning

    async def import_issues(
        self, request: RequestContext, references: list[str], *, labels: list[str], refresh: bool
    ) -> ImportResult:
        """Create a task for each issue that has none. If any issue cannot be read, none is imported."""
        request.require_command("task import")
        references = [part for each in references for part in each.split(",") if part.strip()]
        if not (references or labels) or not all(label.strip(", ") for label in labels):
            hint = "give their numbers, as in `agent_fleet task import 12 15`, or a label with --label NAME"
            raise FleetError(ErrorCode.USAGE, "cannot tell which issues to import", hint)

        def read(reader: IssueReader) -> list[Issue]:
            return [*map(reader.by_reference, references), *(reader.with_labels(labels) if labels else [])]

        issues = list({each.link.url: each for each in await self._read(request, read)}.values())
        if not issues:
            request.warn(f"no open issue has the label {' and the label '.join(map(repr, labels))}")
        tasks = self._tasks_by_issue(request)
        for issue in (each for each in issues if not each.is_open and _key(each.link) not in tasks):
            raise _closed_error(issue)
        with self._store.transaction():
            views = [self._import(request, each, tasks.get(_key(each.link)), refresh=refresh) for each in issues]
        return ImportResult(issues=views)

    async def spawn(
        self,
        request: RequestContext,
        reference: str,
        text: str | None,
        flags: SpawnFlags,
        *,
        attach: Sequence[str] | None,
    ) -> SpawnResult:
        """Start a worker on an issue, and claim the issue's task for it. `text` is added to the task's own."""
        request.require_command("spawn")
        if request.principal.worker:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot use --issue", "ask your manager to import the issue")
        if flags.get("review"):
            raise FleetError(ErrorCode.USAGE, "--issue does not go with --review", "leave one of them out")
        folder = await asyncio.to_thread(resolve_folder, flags.get("cwd"), request.cwd, user_home(request.env))
        in_project = dataclasses.replace(request, cwd=str(folder))
        [issue] = await self._read(in_project, lambda reader: [reader.by_reference(reference)])
        worker = self._store.worker_of_spawn(request.id)  # A repeated request has its worker already.
        if worker is None:
            task_text = self._text_to_start_from(in_project, issue)
            earlier = self._store.worker(flags.get("id") or "")
            resumes = earlier is not None and not flags.get("fresh")
            flags = flags if flags.get("no_worktree") or resumes else {**flags, "worktree": True}
            whole_text = f"{task_text}\n\nFrom your manager:\n{text}" if text else task_text
            worker = await self._spawning.admit(request, whole_text, flags, tethered=False, attach=attach)
        self._hand_over(in_project, issue, worker)
        worker = await self._spawning.until_ready(request, worker)
        view = worker_view(self._store, worker)
        return SpawnResult(worker=view, resumed=worker.resumed, task_delivered=True, warnings=worker.warnings)

    async def _read(self, request: RequestContext, read: Callable[[IssueReader], list[Issue]]) -> list[Issue]:
        """Read issues of the project in the request's folder, in a thread."""
        paths, env = self._core.paths, request.env
        config = settings.load(paths.config, env).config

        def in_thread() -> tuple[list[Issue], bool]:
            # A workspace's own git config is its worker's, so the remotes are read in the user's repository.
            folder = checkouts.in_source(Path(request.cwd or "/"), paths)
            project = ProjectSettings(folder, config, paths.config, user_home(env))
            reader = IssueReader(GitHub(Git(folder, env), project.integration))
            return read(reader), reader.writers.are_hidden

        issues, are_writers_hidden = await asyncio.to_thread(in_thread)
        if are_writers_hidden:
            request.warn("GitHub does not show your login who has write access, so only the owner counts as having it")
        return issues

    def _tasks_by_issue(self, request: RequestContext) -> dict[tuple[str, int], Task]:
        tasks = self._store.tasks.of(self._access.repository(request))
        return {_key(task.issue): task for task in tasks if task.issue}

    def _import(self, request: RequestContext, issue: Issue, task: Task | None, *, refresh: bool) -> ImportedIssueView:
        task = task or self._create(request, issue)
        if refresh and _differs(task, issue):
            task = self._refresh(request, task, issue)
        else:
            _warn_if_differs(request, task, issue)
        if task.is_open and not issue.is_open:
            request.warn(
                f"issue {issue.link.number} is closed. To close its task too: agent_fleet task close {task.id}"
            )
        if issue.is_open and not task.is_open:
            where = f", and its work went to {task.pull_request}" if task.pull_request else ""
            request.warn(
                f"issue {issue.link.number} is open, but task {task.id} is closed{where}. To do it again: "
                f"agent_fleet task update {task.id} --reopen"
            )
        outcome = {task.last_changed_in: "refreshed", task.created_in: "created"}.get(request.id, "existing")
        shown = task_summary(self._store, task)
        return ImportedIssueView(
            number=issue.link.number, url=issue.link.url, author=issue.author, outcome=outcome, task=shown
        )

    def _create(self, request: RequestContext, issue: Issue) -> Task:
        tasks, repository = self._store.tasks, self._access.repository(request)
        if tasks.count_open(repository) >= board.MOST_OPEN_TASKS:
            problem = f"the board would have more than {board.MOST_OPEN_TASKS:,} open tasks, which is the limit"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "import fewer issues, or close some tasks")
        task = Task(
            id=str(tasks.next_number()),
            repository=repository,
            title=issue.title,
            body=issue.body,
            issue=issue.link,
            needs_approval=not issue.is_by_writer,
            created_by=request.principal.name,
            created_at=time.time(),
            requests=(request.id, request.id),
        )
        self._core.records.changes.notify(board.WATCHED)
        return tasks.save(task)

    def _refresh(self, request: RequestContext, task: Task, issue: Issue) -> Task:
        """Replace a task's text with the issue's current text. Any approval of the earlier text lapses."""
        if held := board.holder(self._store, task):
            request.warn(f"task {task.id} is not refreshed, because {held.job or held.by} is working on it")
            return task
        self._core.records.changes.notify(board.WATCHED)
        return self._store.tasks.update(
            task.id,
            title=issue.title,
            body=issue.body,
            needs_approval=not issue.is_by_writer,
            requests=(task.created_in, request.id),
        )

    def _text_to_start_from(self, request: RequestContext, issue: Issue) -> str:
        """Return the task text for an issue's worker. Refuse an issue whose task is not ready to be claimed."""
        task = self._tasks_by_issue(request).get(_key(issue.link))
        if task is None and not issue.is_open:
            raise _closed_error(issue)
        if task is None and issue.is_by_writer:  # It goes on the board with its claim, so that no drain takes it first.
            return f"{issue.title}\n\n{issue.body}"
        task = task or self._create(request, issue)
        state, number = board.state(self._store, task), issue.link.number
        if state == "proposed":
            why = "" if issue.is_by_writer else f", because its author {issue.author} has no write access"
            hint = (
                f"read it with `agent_fleet task show {task.id}`, approve it with "
                f"`agent_fleet task update {task.id} --approve`, and repeat this command"
            )
            raise FleetError(ErrorCode.NOT_READY, f"issue {number} is only proposed, as task {task.id}{why}", hint)
        if state != "ready":
            hint = f"see `agent_fleet task show {task.id}`; to start afresh: agent_fleet task update {task.id} --reopen"
            raise FleetError(ErrorCode.NOT_READY, f"issue {number} is task {task.id}, which is {state}", hint)
        _warn_if_differs(request, task, issue)
        return task.text

    def _hand_over(self, request: RequestContext, issue: Issue, worker: Worker) -> None:
        """Claim an issue's task for a worker, and have the worker's pull request close the issue."""
        store = self._store
        with store.transaction():
            task = self._tasks_by_issue(request).get(_key(issue.link)) or self._create(request, issue)
            if workspace := store.workspace_of(worker):
                store.workspaces.update(workspace.id, issue=issue.link)
            try:
                board.claim(store, task, Claim(by=worker.id, spawn_id=worker.spawn_id, request=request.id))
            except FleetError as error:
                request.warn(f"{worker.id} has started all the same, but {error.message}")
        request.inform(f"issue {issue.link.number} is task {task.id}")


def _key(link: IssueLink) -> tuple[str, int]:
    """Return what identifies an issue. GitHub ignores the case of a repository's name."""
    return link.repository.casefold(), link.number


def _differs(task: Task, issue: Issue) -> bool:
    return task.is_open and (task.title, task.body) != (issue.title, issue.body)


def _warn_if_differs(request: RequestContext, task: Task, issue: Issue) -> None:
    if _differs(task, issue):
        request.warn(
            f"issue {issue.link.number} now differs from task {task.id}, which keeps its own text. To replace that: "
            f"agent_fleet task import {issue.link.number} --refresh"
        )


def _closed_error(issue: Issue) -> FleetError:
    hint = f"leave it out, or reopen it first: gh issue reopen {issue.link.url}"
    return FleetError(ErrorCode.USAGE, f"issue {issue.link.number} is closed", hint)
