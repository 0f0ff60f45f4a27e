"""Runs a drain as a job. It starts a pipeline for each ready task, a few at a time, until no task is left."""

from __future__ import annotations

import asyncio
import sqlite3

import fleet.old_daemon  # noqa: F401
from fleet.accepted_work import Postponed
from fleet.credentials.saved_environments import synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobContext, Pause, as_fleet_error, stable_id
from fleet.model.job import Job
from fleet.model.reason import Reason
from fleet.model.team import Claim, Task
from fleet.store.database import Store
from fleet.teams import board, planning
from fleet.teams.job_params import DrainParams, PipelineParams
from fleet.wire import Json


def tasks_of(store: Store, job: Job) -> list[Task]:
    """Return the tasks that a drain answers for: those that it took and, once it is at rest, any that need a person."""
    return [
        task
        for task in store.tasks.of(job.repository)
        if _was_taken_by(task, job) or (job.state != "active" and _needs_a_person(store, task))
    ]


async def carry_out(context: JobContext) -> Json:
    """Work through the board. Wait while one of its own tasks has an open question.

    The drain fails if any task on the board has failed or waits, whoever tried that task.
    """
    return await _Drain(context).carry_out()


def _was_taken_by(task: Task, drain: Job) -> bool:
    return task.claim is not None and task.claim.by == drain.id


def _needs_a_person(store: Store, task: Task) -> bool:
    return task.state == "failed" or board.open_question(store, task) is not None


class _Drain:
    """Holds a drain while it runs. Everything that must outlive the daemon is in the store."""

    def __init__(self, context: JobContext) -> None:
        self.context = context
        self.job = context.job
        self.store = context.store
        self.records = context.core.records
        self.params = DrainParams.of(context.job)
        # By a task's role and pipeline: the error of a file that it needs, and that can't be read just now.
        self.postponed: dict[tuple[str | None, str | None], Postponed] = {}

    async def carry_out(self) -> Json:
        """Start tasks until none is left, and return the drain's result."""
        if self.params.start is None:
            await self._fix_missing_start()
        while tasks := await self.records.changes.until([self.job.id, board.WATCHED], self._tasks_to_start):
            await self._start(tasks[0])
            await asyncio.sleep(0)  # Other requests are served, even if thousands of tasks fail in a row.
        if self.postponed:
            raise next(iter(self.postponed.values()))
        return self._outcome()

    async def _fix_missing_start(self) -> None:
        """Give a drain from release 0.1.0 the target of its first workspace, or else the branch that is checked out."""
        workspace_ids = (PipelineParams.of(child).workspace or "" for child in self.store.jobs.of(self.job.id))
        first = next(filter(None, map(self.store.workspaces.get, workspace_ids)), None)
        self.params.target = first.checkout.target if first else None
        self.params.start = await planning.fix_start(self.context.core, self.params, self.context.env)
        self.store.jobs.update(self.job.id, params=self.params.model_dump())

    def _tasks_to_start(self) -> list[Task] | None:
        """Return the ready tasks if there is room for one, an empty list if nothing is left, and None to wait."""
        # A new `task drain` with the same flags lifts this limit.
        self.params.newest_task = DrainParams.of(self.store.jobs[self.job.id]).newest_task
        for child in self.store.jobs.of(self.job.id):
            self._take_news_of(child)
        busy = self._busy_children()
        if len(busy) >= self.params.workers:
            return None
        ready = [task for task in board.by_priority(self.store, self.job.repository) if self._may_take(task)]
        return ready if ready or self.postponed or not busy else None

    def _busy_children(self) -> list[Job]:
        """Return the runs that count against `--workers`. A run that waits for an answer does not."""
        open_children = self.store.jobs.of(self.job.id, only_open=True)
        return [child for child in open_children if child.awaits_decision or not self.context.engine.is_at_rest(child)]

    def _take_news_of(self, child: Job) -> None:
        """Pass on a pipeline's warnings, and fail its task if it ended before it could do that itself."""
        for warning in child.warnings:
            self.context.warn(warning)
        if child.state != "failed" or child.reason is None:
            return
        if task := board.held_by_job(self.store, PipelineParams.of(child).board_task, child.id):
            board.fail(self.records, task, by=child.id, reason=child.reason)

    def _may_take(self, task: Task) -> bool:
        # A task whose run was cancelled is ready again, but this drain takes it only if it is reopened.
        was_tried = _was_taken_by(task, self.job)
        is_too_new = self.params.newest_task is not None and int(task.id) > self.params.newest_task
        is_postponed = (task.role, task.pipeline) in self.postponed
        return not (was_tried or is_too_new or is_postponed) and board.state(self.store, task) == "ready"

    def _may_still_take(self, task: Task) -> bool:
        """Return whether a task is as it was before its planning, and is still ready with room to start it."""
        is_unchanged = self.store.tasks.get(task.id) == task
        return is_unchanged and self._may_take(task) and len(self._busy_children()) < self.params.workers

    async def _start(self, task: Task) -> None:
        """Start a task's pipeline, or fail the task with the cause. A task that changes meanwhile is left as it is."""
        try:
            await self._claim_and_start(task)
        except Postponed as postponed:  # Tasks that need other files go first.
            self.postponed[task.role, task.pipeline] = postponed
        except sqlite3.Error:  # The whole job is run again.
            raise
        except Exception as error:
            reason = Reason.of(as_fleet_error(error))
            if not self._may_still_take(task):
                return
            with self.store.transaction():
                claimed = self.store.tasks.update(task.id, claim=Claim(by=self.job.id))
                board.fail(self.records, claimed, by=self.job.id, reason=reason)

    async def _claim_and_start(self, task: Task) -> None:
        context = self.context
        children_so_far = len(self.store.jobs.of(self.job.id))
        job_id = f"task-{task.id}-{stable_id(self.job.id, task.id, children_so_far)[:6]}"
        params = self._params_for(task, job_id)
        params.board_task = task.id
        params.start = self.params.start
        routes = await planning.plan(context.core, params, context.env)
        async with synced_environment(context.core.paths, context.env) as env:
            if not self._may_still_take(task):
                return
            for warning in planning.warnings_of(routes):
                context.warn(warning)
            with self.store.transaction():
                board.claim(self.store, task, Claim(by=self.job.id, job=job_id))
                planning.start_pipeline(
                    context.engine, job_id, params, manager=self.job.manager, env=env, parent=self.job.id
                )

    def _params_for(self, task: Task, job_id: str) -> PipelineParams:
        """Return the parameters of a task's run. The task's own role, pipeline and harness replace the drain's."""
        request = self.params.request()
        request.task = task.text
        request.harness = task.harness or request.harness
        request.worktree = True
        if task.pipeline or task.role:
            request.name = task.pipeline
            request.roles = [task.role] if task.role else []
        elif self.params.default_pipeline:
            return PipelineParams(**dict(request), pipeline=self.params.default_pipeline, handle=job_id)
        return planning.params_for(self.context.core, request, handle=job_id, env=self.context.env)

    def _outcome(self) -> Json:
        """Return the result of a drain that has nothing more to start, or raise `Pause` or its error."""
        store = self.store
        on_board = store.tasks.of(self.job.repository)
        taken = [task for task in on_board if _was_taken_by(task, self.job)]
        failed = [task for task in on_board if task.state == "failed"]
        waiting_children = store.jobs.of(self.job.id, only_open=True)
        asked = (board.open_question(store, task) for task in on_board if not _was_taken_by(task, self.job))
        other_questions = [question for question in asked if question]
        waiting_count = len(waiting_children) + len(other_questions)

        counts = [f"{sum(task.state == 'closed' for task in taken)} done", f"{len(failed)} failed"]
        if waiting_count:
            counts.append(f"{waiting_count} waiting")
        counts.append(f"{sum(task.is_open for task in on_board) - len(failed) - waiting_count} left")
        summary = f"tasks: {', '.join(counts)}"

        if waiting_children:
            self.params.newest_task = self.params.newest_task or store.tasks.next_number() - 1
            store.jobs.update(self.job.id, params=self.params.model_dump())
            raise Pause(summary, [question for child in waiting_children for question in child.questions])
        result: Json = {"summary": summary, "tasks": [task.id for task in taken]}
        if failed:
            first = next((task for task in failed if _was_taken_by(task, self.job)), failed[0])
            hint = (
                f"`agent_fleet task show {first.id}` says why it failed, and how to go on with its work\n"
                f"to do it again from the start: agent_fleet task update {first.id} --reopen"
            )
            raise FleetError(ErrorCode.TASKS_FAILED, summary, hint, **result)
        if other_questions:
            hint = f"a task that this drain did not start waits for an answer: {other_questions[0].command}"
            raise FleetError(ErrorCode.QUESTION, summary, hint, **result)
        return result
