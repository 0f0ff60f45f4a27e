"""A drain, as a job: it starts a pipeline for each ready task, a few at a time, until none is left."""

from __future__ import annotations

import asyncio
import sqlite3

import fleet.old_daemon  # noqa: F401
from fleet.accepted_work import Postponed
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobContext, Pause, as_fleet_error, stable_id
from fleet.model.job import Job
from fleet.model.reason import Reason
from fleet.model.team import Claim, Task
from fleet.store.database import Store
from fleet.teams import board, pipeline_request
from fleet.teams.pipelines import Pipeline
from fleet.wire import Json
from fleet.workspaces.start_point import Start


class DrainParams(pipeline_request.PipelineRequest):
    """What a drain was asked for. Its task is empty, and its role or pipeline is for tasks that name none."""

    workers: int
    # These two are fixed when it starts. A drain that release 0.1.0 stored has neither.
    start: Start | None = None
    default_pipeline: Pipeline | None = None
    # Set once it has waited for an answer. Its caller has gone by then, so tasks that are added later are left alone.
    newest_task: int | None = None


def tasks_of(store: Store, job: Job) -> list[Task]:
    """Return the tasks that a drain has taken."""
    return [task for task in store.tasks.of(job.repository) if task.claim and task.claim.by == job.id]


async def carry_out(context: JobContext) -> Json:
    """Work through the board. Fail if a task has failed, and wait if one has an open question."""
    return await _Drain(context).carry_out()


class _Drain:
    def __init__(self, context: JobContext) -> None:
        self.context, self.job, self.store, self.records = context, context.job, context.store, context.core.records
        self.order = DrainParams.model_validate(context.job.params)
        # By a task's role and pipeline: the error of a file that it needs, and that can't be read just now.
        self.postponed: dict[tuple[str | None, str | None], Postponed] = {}

    async def carry_out(self) -> Json:
        if self.order.start is None:
            await self._fix_missing_start()
        while tasks := await self.records.changes.until([self.job.id, board.WATCHED], self._tasks_to_start):
            self._start(tasks[0])
            await asyncio.sleep(0)  # Other requests are served, even if thousands of tasks fail in a row.
        for postponed in self.postponed.values():
            raise postponed
        return self._outcome()

    async def _fix_missing_start(self) -> None:
        """Give a drain from release 0.1.0 the target of its first workspace, or else the branch that is checked out."""
        workspace_ids = (child.params.get("workspace") or "" for child in self.store.jobs.of(self.job.id))
        first = next(filter(None, map(self.store.workspaces.get, workspace_ids)), None)
        self.order.target = first.checkout.target if first else None
        self.order.start = await pipeline_request.fix_start(self.context.core, self.order, self.context.env)
        self.store.jobs.update(self.job.id, params=self.order.model_dump())

    def _tasks_to_start(self) -> list[Task] | None:
        """Return the ready tasks if there is room for one, an empty list if nothing is left, and None to wait."""
        self.order.newest_task = self.store.jobs[self.job.id].params.get("newest_task")  # A new call lifts it.
        children = self.store.jobs.of(self.job.id)
        for child in children:
            self._take_news_of(child)
        busy = [child for child in children if child.awaits_decision or not self.context.engine.is_at_rest(child)]
        if len(busy) >= self.order.workers:
            return None
        ready = [task for task in board.in_order(self.store, self.job.repository) if self._may_take(task)]
        return ready if ready or self.postponed or not busy else None

    def _take_news_of(self, child: Job) -> None:
        """Pass on a pipeline's warnings, and fail its task if it ended before it could do that itself."""
        for warning in child.warnings:
            self.context.warn(warning)
        if child.state != "failed" or child.reason is None:
            return
        if task := board.held_by_job(self.store, child.params["board_task"], child.id):
            board.fail(self.records, task, child.id, child.reason)

    def _may_take(self, task: Task) -> bool:
        # One whose run was cancelled is ready again, but this drain takes it only if it is reopened.
        was_tried = task.claim is not None and task.claim.by == self.job.id
        is_too_new = self.order.newest_task is not None and int(task.id) > self.order.newest_task
        is_postponed = (task.role, task.pipeline) in self.postponed
        return not (was_tried or is_too_new or is_postponed) and board.state(self.store, task) == "ready"

    def _start(self, task: Task) -> None:
        """Start a task's pipeline, or fail the task with the cause."""
        try:
            self._claim_and_start(task)
        except Postponed as postponed:  # Tasks that need other files go first.
            self.postponed[task.role, task.pipeline] = postponed
        except sqlite3.Error:  # The whole job is run again.
            raise
        except Exception as error:
            reason = Reason.of(as_fleet_error(error))
            with self.store.transaction():
                board.fail(
                    self.records, self.store.tasks.update(task.id, claim=Claim(by=self.job.id)), self.job.id, reason
                )

    def _claim_and_start(self, task: Task) -> None:
        context, store = self.context, self.store
        job_id = f"task-{task.id}-{stable_id(self.job.id, task.id, len(store.jobs.of(self.job.id)))[:6]}"
        order = self._order_for(task, job_id)
        order.board_task, order.start = task.id, self.order.start
        for warning in pipeline_request.warnings_of(pipeline_request.plan(context.core, order, context.env)):
            context.warn(warning)
        with store.transaction():
            board.claim(store, task, Claim(by=self.job.id, job=job_id))
            pipeline_request.start(context.engine, job_id, order, self.job.manager, context.env, parent=self.job.id)

    def _order_for(self, task: Task, job_id: str) -> pipeline_request.PipelineParams:
        request = pipeline_request.PipelineRequest.model_validate(
            self.order.model_dump(include=set(pipeline_request.PipelineRequest.model_fields))
        )
        request.task = "\n\n".join(filter(None, [task.title, task.body]))
        request.harness, request.worktree = task.harness or request.harness, True
        if task.pipeline or task.role:
            request.name, request.roles = task.pipeline, [task.role] if task.role else []
        elif self.order.default_pipeline:
            return pipeline_request.PipelineParams(**dict(request), pipeline=self.order.default_pipeline, handle=job_id)
        return pipeline_request.order_for(self.context.core, request, job_id, self.context.env)

    def _outcome(self) -> Json:
        store = self.store
        tasks = tasks_of(store, self.job)
        closed = [task for task in tasks if task.state == "closed"]
        failed = [task for task in tasks if task.state == "failed"]
        waiting = store.jobs.of(self.job.id, only_open=True)
        left = store.tasks.count_open(self.job.repository) - len(failed) - len(waiting)
        counts = [f"{len(closed)} done", f"{len(failed)} failed"]
        counts += [f"{len(waiting)} waiting"] if waiting else []
        summary = f"tasks: {', '.join(counts)}, {left} left"
        if waiting:
            self.order.newest_task = self.order.newest_task or store.tasks.next_number() - 1
            store.jobs.update(self.job.id, params=self.order.model_dump())
            raise Pause(summary, [question for child in waiting for question in child.questions])
        result: Json = {"summary": summary, "tasks": [task.id for task in tasks]}
        if failed:
            raise FleetError(ErrorCode.TASKS_FAILED, summary, f"see `agent_fleet task show {failed[0].id}`", **result)
        return result
