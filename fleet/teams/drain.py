"""Runs a drain as a job. A drain starts a pipeline run for each ready task, a few at a time, within its limits."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import sqlite3
import time

import fleet.old_daemon  # noqa: F401
from fleet.accepted_work import Postponed
from fleet.credentials.saved_environments import SyncedEnvironment, synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobContext, Pause, as_fleet_error, stable_id
from fleet.model.inbox import InboxItem
from fleet.model.job import Job
from fleet.model.principal import SANDBOXED_ONLY
from fleet.model.reason import Reason
from fleet.model.team import Claim, Task
from fleet.store.database import Store
from fleet.teams import board, drain_limits, planning, retrying
from fleet.teams.job_params import DrainParams, PipelineParams, Retry
from fleet.wire import Json

# How often a drain at its time limit looks again whether a landing has finished moving its branch.
_MOVE_POLL_SECONDS = 0.2
# A claim lapses, and a pull request's fixes use up a budget, without any change to the board that would wake a drain.
_WATCH_POLL_SECONDS = 20


def tasks_of(store: Store, job: Job) -> list[Task]:
    """Return the tasks that a drain took and, once it has ended or waits, any other tasks that need a person."""
    shows_others = job.state != "active"
    params = DrainParams.of(job)
    return [
        task
        for task in store.tasks.of(job.repository)
        if _was_taken_by(task, job) or (shows_others and params.covers(task) and _needs_a_person(store, task))
    ]


async def carry_out(context: JobContext) -> Json:
    """Work through the board, and pause while one of the drain's own tasks has an open question.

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
        # For each choice of roles or pipeline, the error of a file that it needs and that can't be read just now.
        self.postponed: dict[tuple[str | None, ...], Postponed] = {}
        # The failures that the manager of a watching drain has been told of.
        self.reported: set[str] = set()

    async def carry_out(self) -> Json:
        """Start tasks until none is left or a limit is reached, and return the drain's result."""
        if self.params.start is None and self.params.retried is None:
            await self._fix_missing_start()
        is_out_of_time = False
        try:
            async with asyncio.timeout(drain_limits.seconds_left(self.job)) as time_limit:
                await self._start_tasks()
        except TimeoutError:
            if not time_limit.expired():
                raise
            is_out_of_time = True
        limit = drain_limits.time_limit(self.job) if is_out_of_time else self._spending_limit()
        if limit:
            await self._end_runs(limit)
        elif self.postponed:
            raise next(iter(self.postponed.values()))
        return self._outcome(limit)

    async def _start_tasks(self) -> None:
        while tasks := await self._until_tasks_to_start():
            await self._start(tasks[0])
            await asyncio.sleep(0)  # Other requests are served, even if thousands of tasks fail in a row.

    async def _until_tasks_to_start(self) -> list[Task]:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_POLL_SECONDS if self.params.watch else None):
                    return await self.records.changes.until([self.job.id, board.WATCHED], self._tasks_to_start)

    async def _fix_missing_start(self) -> None:
        """Give a drain from release 0.1.0 the target of its first workspace, or else the branch that is checked out."""
        workspace_ids = (PipelineParams.of(child).workspace or "" for child in self.store.jobs.of(self.job.id))
        first = next(filter(None, map(self.store.workspaces.get, workspace_ids)), None)
        self.params.target = first.checkout.target if first else None
        self.params.start = await planning.fix_start(self.context.core, self.params, self.context.env)
        self.store.jobs.update(self.job.id, params=self.params.model_dump())

    def _spending_limit(self) -> str | None:
        return drain_limits.spending_limit(self.context.core, self.job)

    def _tasks_to_start(self) -> list[Task] | None:
        """Return the ready tasks if there is room for one, an empty list if nothing is left, and None to wait."""
        # A new `task drain` with the same flags lifts this limit.
        self.params.newest_task = DrainParams.of(self.store.jobs[self.job.id]).newest_task
        for child in self.store.jobs.of(self.job.id):
            self._take_news_of(child)
        if self.params.watch:
            self._report_failures()
        busy = self._busy_children()
        if self._spending_limit():  # The budget interrupts the workers, and a landing that needs no model finishes.
            return None if busy else []
        if len(busy) >= self.params.workers:
            return None
        ready = [task for task in board.by_priority(self.store, self.job.repository) if self._may_take(task)]
        return ready if ready or self.postponed or not (busy or self.params.watch) else None

    def _busy_children(self) -> list[Job]:
        """Return the runs that count against `--workers`. A run that waits for an answer does not."""
        open_children = self.store.jobs.of(self.job.id, only_open=True)
        return [child for child in open_children if child.awaits_decision or not self.context.engine.is_at_rest(child)]

    def _take_news_of(self, child: Job) -> None:
        """Pass on a run's warnings, and fail the run's task if the run ended before it could do that itself."""
        for warning in child.warnings:
            self.context.warn(warning)
        if child.state != "failed" or child.reason is None:
            return
        task = board.held_by_job(self.store, PipelineParams.of(child).board_task, child.id)
        if task and not task.was_interrupted:
            board.fail(self.records, task, by=child.id, reason=child.reason)

    def _report_failures(self) -> None:
        """Tell the manager of each task that has failed, because a watching drain may never end and report it."""
        for task in self.store.tasks.of(self.job.repository, only_open=True):
            item_id = stable_id(self.job.id, task.id, task.ended_at)
            if not (task.reason and task.state == "failed" and _was_taken_by(task, self.job)):
                continue
            if item_id in self.reported:
                continue
            self.reported.add(item_id)
            text = f"task {task.id} has failed: {task.reason.message}\n{task.reason.hint}".strip()
            item = InboxItem(
                id=item_id, mailbox=self.job.mailbox, sender=self.job.id, kind="failure", text=text, at=time.time()
            )
            with self.store.transaction():
                if self.store.mail.add(item):  # An earlier daemon may have sent the item already.
                    self.records.history.log_job_event(self.job, "failed", text, notable=True)
                    self.records.changes.notify(item.mailbox)

    def _may_take(self, task: Task) -> bool:
        # A task whose run was cancelled is ready again, but this drain takes it only if it is reopened.
        if _was_taken_by(task, self.job) or task.routing in self.postponed:
            return False
        if self.params.retried is not None:
            # A task stays failed until its turn comes, so that no other drain starts it afresh meanwhile.
            return self.params.covers(task) and task.state == "failed" and not board.retry_obstacle(self.store, task)
        is_too_new = self.params.newest_task is not None and int(task.id) > self.params.newest_task
        return not is_too_new and board.state(self.store, task) == "ready"

    def _may_still_take(self, task: Task) -> bool:
        """Return whether a task is as it was before its planning, and is still ready with room to start it."""
        is_unchanged = self.store.tasks.get(task.id) == task
        has_room = len(self._busy_children()) < self.params.workers and not self._spending_limit()
        return is_unchanged and has_room and self._may_take(task)

    async def _start(self, task: Task) -> None:
        """Start a task's pipeline, or fail the task with the cause. A task that changes meanwhile is left as it is."""
        try:
            await self._claim_and_start(task)
        except Postponed as postponed:  # Tasks that need other files go first.
            self.postponed[task.routing] = postponed
        except sqlite3.Error:  # The whole job is run again.
            raise
        except Exception as error:
            reason = Reason.of(as_fleet_error(error))
            if not self._may_still_take(task):
                return
            # The claim keeps naming any earlier run, so that a retry still finds that run's work.
            claim = task.claim if task.claim and self._may_go_on_with(task) else Claim(by="")
            with self.store.transaction():
                claimed = self.store.tasks.update(task.id, claim=claim.model_copy(update={"by": self.job.id}))
                board.fail(self.records, claimed, by=self.job.id, reason=reason)

    def _may_go_on_with(self, task: Task) -> bool:
        """Return whether a task's earlier run is meant to be continued, as after a retry or an earlier limit."""
        return self.params.retried is not None or task.was_interrupted

    async def _claim_and_start(self, task: Task) -> None:
        context = self.context
        earlier = retrying.kept_run(self.store, task) if self._may_go_on_with(task) else None
        params = self._params_to_go_on(task, earlier) if earlier else None
        is_fresh = params is None
        params = params or self._params_for(task)
        variables = {**context.env, SANDBOXED_ONLY: "1"} if task.sandboxed_only else context.env
        routes = await planning.plan(context.core, params, variables, drain=self.params)
        async with synced_environment(context.core.paths, variables) as env:
            if not self._may_still_take(task):
                return
            for warning in planning.warnings_of(routes):
                context.warn(warning)
            with self.store.transaction():
                if is_fresh and task.claim and task.claim.job and self._may_go_on_with(task):
                    why = "had another role, harness, text or flag" if earlier else "or its workspace has been deleted"
                    context.warn(f"task {task.id} starts afresh, because its run {task.claim.job} {why}")
                notes = board.notes_with(task, self.job.manager, self.params.note)
                reopened = self.store.tasks.update(task.id, state="open", claim=None, ended_at=None, notes=notes)
                board.claim(self.store, reopened, Claim(by=self.job.id, job=params.handle))
                if earlier and not is_fresh:
                    self._go_on(task, earlier, params, env)
                else:
                    planning.start_pipeline(
                        context.engine, params.handle, params, manager=self.job.manager, env=env, parent=self.job.id
                    )

    def _go_on(self, task: Task, run: Job, params: PipelineParams, env: SyncedEnvironment) -> None:
        """Restart a task's earlier run. If there is something new to tell the run's writer, that writer goes first."""
        retry = params.retry if task.state == "failed" else None
        if retry and (retry.note or retry.is_rewritten or run.result.get("step")):
            run.result["steps"] = [*run.result.get("steps", []), *retrying.steps_to_rework(self.store, run)]
        retrying.restart(self.context.engine, run, params, env, drain=self.job)

    def _params_to_go_on(self, task: Task, run: Job) -> PipelineParams | None:
        """Return the parameters with which a task's earlier run goes on, or None if this drain asks for other work."""
        params = PipelineParams.of(run)
        is_rewritten = params.task != task.text
        params.max_cost, params.max_tokens, params.max_minutes = task.max_cost, task.max_tokens, task.max_minutes
        if self.params.retried is None:
            return params if params.asks_the_same_as(self._params_for(task)) else None
        wanted = self._params_for(task)
        if (params.name, params.roles, params.harness) != (wanted.name, wanted.roles, wanted.harness):
            return None  # A conversation cannot move to another role or harness.
        params.task = task.text
        # The task's own reason may have come from a sync, and nobody has approved that text for a prompt.
        failure = run.reason.message if run.reason else ""
        params.retry = Retry(at=time.time(), failure=failure, note=self.params.note, is_rewritten=is_rewritten)
        return params

    def _params_for(self, task: Task) -> PipelineParams:
        """Return the parameters of a new run for a task. The task's own roles and harness replace the drain's."""
        job_id = self._new_job_id(task)
        defaults = (self.params.retried or {}).get(task.id) or self.params
        request = defaults.request()
        request.task = task.text
        request.harness = task.harness or request.harness
        request.worktree = True
        # The drain's own limits hold for all of its runs together, so a run has only those of its task.
        request.max_cost, request.max_tokens, request.max_minutes = task.max_cost, task.max_tokens, task.max_minutes
        if any(task.routing):
            request.name = task.pipeline
            request.roles = [task.role] if task.role else task.stages
        if defaults.default_pipeline and not any(task.routing):
            params = PipelineParams(**dict(request), pipeline=defaults.default_pipeline, handle=job_id)
        else:
            params = planning.params_for(self.context.core, request, handle=job_id, env=self.context.env)
        params.board_task = task.id
        params.start = defaults.start
        if self.params.note:
            params.retry = Retry(at=time.time(), note=self.params.note)
        return params

    def _new_job_id(self, task: Task) -> str:
        """Return an id that no run has yet. A retry takes a run away from its drain, so the count alone may repeat."""
        numbers = itertools.count(len(self.store.jobs.of(self.job.id)))
        ids = (f"task-{task.id}-{stable_id(self.job.id, task.id, number)[:6]}" for number in numbers)
        return next(job_id for job_id in ids if self.store.jobs.get(job_id) is None)

    async def _end_runs(self, limit: str) -> None:
        """Cancel the runs that are still open at a limit. Their work is kept, and their tasks go back on the board."""
        while True:
            for child in self.store.jobs.of(self.job.id, only_open=True):
                if not drain_limits.is_moving_a_branch(self.store, child):
                    self._end_run(child, limit)
            if not self.store.jobs.of(self.job.id, only_open=True):
                break
            await asyncio.sleep(_MOVE_POLL_SECONDS)
        for child in self.store.jobs.of(self.job.id):
            self._take_news_of(child)

    def _end_run(self, run: Job, limit: str) -> None:
        task = board.held_by_job(self.store, PipelineParams.of(run).board_task, run.id)
        question = board.open_question(self.store, task) if task else None
        message = f"cancelled at {limit}"
        with self.store.transaction():
            if task and question:  # The question would be lost if the task were simply ready again.
                message = f"{limit} was reached while its worker waited for an answer to: {question.text}"
                hint = f"to answer, and go on: agent_fleet task retry {task.id} --note TEXT"
                reason = Reason(code=ErrorCode.QUESTION, message=message, hint=hint)
                board.fail(self.records, task, by=run.id, reason=reason)
            elif task:
                board.put_back(self.records, task, by=run.id, limit=limit)
            self.context.engine.cancel(run, message)

    def _unblocked_by_retry(self) -> list[str]:
        """Return the ids of the ready tasks that needed a retried task. A retry does not start those itself."""
        retried = self.params.retried or {}
        dependants = (task for task in self.store.tasks.of(self.job.repository) if retried.keys() & set(task.needs))
        return [task.id for task in dependants if board.state(self.store, task) == "ready"]

    def _outcome(self, limit: str | None) -> Json:
        """Return the result of a drain that has nothing more to start, or raise `Pause` or the drain's error."""
        store = self.store
        on_board = [task for task in store.tasks.of(self.job.repository) if self.params.covers(task)]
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
        if self.params.is_scheduled and (earlier := [task for task in failed if task not in taken]):
            summary += f"; {len(earlier)} of the failed had failed before this drain"
            failed = [task for task in failed if task in taken]

        if waiting_children:
            self.params.newest_task = self.params.newest_task or store.tasks.next_number() - 1
            store.jobs.update(self.job.id, params=self.params.model_dump())
            raise Pause(summary, [question for child in waiting_children for question in child.questions])
        if not (self.params.watch or any(task.is_open for task in on_board)):
            limit = None  # The limit has cut nothing short.
        if limit:
            summary += f"; stopped at {limit}"
        if unblocked := self._unblocked_by_retry():
            summary += f"; now ready for `agent_fleet task drain`: {', '.join(unblocked)}"
        result: Json = {"summary": summary, "tasks": [task.id for task in taken], "limit": limit}
        if failed:
            first = next((task for task in failed if _was_taken_by(task, self.job)), failed[0])
            hint = f"`agent_fleet task show {first.id}` says why it failed, and how to go on"
            raise FleetError(ErrorCode.TASKS_FAILED, summary, hint, **result)
        if other_questions:
            hint = f"a task that this drain did not start waits for an answer: {other_questions[0].command}"
            raise FleetError(ErrorCode.QUESTION, summary, hint, **result)
        return result
