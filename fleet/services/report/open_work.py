"""Collects the report's items about work that has failed, waits for a person, or is not finished yet."""

from __future__ import annotations

import shlex
from collections import Counter

from fleet.errors import ErrorCode
from fleet.model.job import Job, OpenQuestion
from fleet.model.states import State
from fleet.model.team import Task
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.results.times import local_time
from fleet.services.report.draft import Draft
from fleet.teams import board, retrying
from fleet.teams.job_params import DrainParams, PipelineParams, handle_of
from fleet.workers import grant_requests
from fleet.workspaces.landing import LandingParams

_LISTED_NUMBERS = 20
_SUBJECT_CHARS = 100
# These flags of `task drain` have a field of the same name in a drain's parameters.
_DRAIN_FLAGS = "harness host base target mode strategy check draft follow watch max_cost max_tokens max_minutes"


def add_to(draft: Draft) -> None:
    """Add the tasks, jobs, workers, notes and schedules that are not done."""
    _add_tasks(draft)
    for job in draft.jobs:
        if job.kind == "drain":
            _add_drain(draft, job)
        elif job.kind == "pipeline" and (job.awaits_decision or not PipelineParams.of(job).board_task):
            _add_run(draft, job)
    _add_failed_landings(draft)
    for worker in draft.store.workers_since(draft.since):
        if worker.launch.repository == draft.repository and not worker.launch.is_utility:
            _add_worker(draft, worker)
    _add_notes(draft)
    _add_schedules(draft)


def _add_tasks(draft: Draft) -> None:
    by_state: dict[str, list[Task]] = {"proposed": [], "ready": [], "blocked": []}
    for task in draft.tasks.values():
        state = board.state(draft.store, task)
        show = f"agent_fleet task show {task.id}"
        if state == "failed":
            detail = task.failure or "It has failed."
            draft.add("failed", "task", task, detail=detail, command=_retry_command(draft, task), at=task.ended_at)
        elif question := board.open_question(draft.store, task):
            _add_question(draft, task, question)
        elif worker := _resting_holder(draft, task):
            detail = (
                f"{worker.id} has ended its turn, and its work has not landed: `agent_fleet diff {worker.id}` shows it."
            )
            command = f"agent_fleet land {worker.id}{' --follow' if task.issue else ''}"
            draft.add("waiting", "task", task, detail=detail, command=command)
        elif (held := board.holder(draft.store, task)) and not _awaits_decision(draft, held.job):
            command = f"agent_fleet pipeline status {held.job}" if held.job else show
            draft.add("unfinished", "task", task, detail=f"{held.job or held.by} is working on it.", command=command)
        elif state in by_state:
            by_state[state].append(task)
    _add_proposed_tasks(draft, by_state["proposed"])
    _add_remaining_tasks(draft, ready=by_state["ready"], blocked=by_state["blocked"])


def _resting_holder(draft: Draft, task: Task) -> Worker | None:
    """Return the worker that has claimed a task, if it has nothing more to do and its work waits to be landed."""
    store = draft.store
    held = board.holder(store, task)
    worker = store.worker_of_spawn(held.spawn_id) if held and held.spawn_id else None
    if worker is None or not worker.owns_checkout or store.open_messages(worker.spawn_id):
        return None
    workspace = store.workspace_of(worker)
    return worker if workspace and workspace.unlanded_work and not workspace.failed_landings else None


def _add_proposed_tasks(draft: Draft, tasks: list[Task]) -> None:
    """Add the first tasks that need approval one by one, and the rest as one item, since a sync may bring many."""
    for task in tasks[:_LISTED_NUMBERS]:
        detail = f"It needs your approval. Read it first with `agent_fleet task show {task.id}`."
        command = f"agent_fleet task update {task.id} --approve"
        draft.add("waiting", "task", task, detail=detail, command=command, at=task.created_at)
    if rest := tasks[_LISTED_NUMBERS:]:
        detail = "This work needs your approval too."
        draft.add("waiting", "task", f"proposed: {_numbers(rest)}", detail=detail, command="agent_fleet task list")


def _awaits_decision(draft: Draft, job_id: str | None) -> bool:
    return job_id is not None and draft.store.jobs[job_id].awaits_decision


def _retry_command(draft: Draft, task: Task) -> str:
    """Return the command that gets a failed task going again."""
    update = f"agent_fleet task update {task.id}"
    if board.retry_obstacle(draft.store, task):
        return f"{update} --approve" if task.needs_approval else f"agent_fleet task show {task.id}"
    run = retrying.kept_run(draft.store, task)
    if not (run or retrying.last_drain(draft.store, task)):
        return f"{update} --reopen"
    retry = f"agent_fleet task retry {task.id}"
    if run and (flag := retrying.used_up_flag(draft.store, run, task)):
        return f"{update} {flag} && {retry}"
    needs_words = task.reason is not None and task.reason.code in (ErrorCode.BLOCKED, ErrorCode.QUESTION)
    return f"{retry} --note TEXT" if needs_words else retry


def _add_remaining_tasks(draft: Draft, *, ready: list[Task], blocked: list[Task]) -> None:
    drains = [job for job in draft.jobs if job.kind == "drain" and DrainParams.of(job).retried is None]
    if ready:
        detail = "No drain has taken this work yet."
        command = _drain_command(DrainParams.of(drains[-1]), draft.cwd) if drains else "agent_fleet task drain"
        if running := [job for job in drains if job.state == "active"]:
            detail = f"This work is ready for {running[-1].id}."
            command = "agent_fleet task list"
        elif drains and (limit := drains[-1].result.get("limit")):
            detail = f"{drains[-1].id} stopped at {limit}."
        draft.add("unfinished", "task", f"ready: {_numbers(ready)}", detail=detail, command=command)
    if blocked:
        needed = {other for task in blocked for other in board.blockers(draft.store, task)}
        needed -= {task.id for task in blocked}
        first = [task for task in draft.tasks.values() if task.id in needed]
        detail = f"This work waits for {_numbers(first)}."
        draft.add("unfinished", "task", f"blocked: {_numbers(blocked)}", detail=detail, command="agent_fleet task list")


def _numbers(tasks: list[Task]) -> str:
    listed = ", ".join(task.id for task in tasks[:_LISTED_NUMBERS])
    more = f" and {len(tasks) - _LISTED_NUMBERS} more" if len(tasks) > _LISTED_NUMBERS else ""
    return f"task {listed}" if len(tasks) == 1 else f"tasks {listed}{more}"


def _drain_command(params: DrainParams, cwd: str) -> str:
    """Return the command that starts a drain with the same flags, and so goes on with its interrupted tasks."""
    words = ["agent_fleet", "task", "drain", "--workers", str(params.workers)]
    words += ["--pipeline", params.name] if params.name else ["--role", params.roles[0]]
    for name in _DRAIN_FLAGS.split():
        flag, value = f"--{name.replace('_', '-')}", getattr(params, name)
        if value is True:
            words.append(flag)
        elif value:
            words += [flag, f"{value:g}" if isinstance(value, float) else str(value)]
    words += [word for label in params.host_labels for word in ("--host-label", label)]
    command = shlex.join([*words, "--detach"])
    return command if params.cwd == cwd else f"cd {shlex.quote(params.cwd)} && {command}"


def _add_question(draft: Draft, subject: Task | str, question: OpenQuestion) -> None:
    worker = draft.store.worker(question.worker)
    command = question.command
    if worker and grant_requests.open_request(worker):
        command = f"agent_fleet grant {worker.id} --approve"
    choices = "".join(f"\n{number}. {choice}" for number, choice in enumerate(question.options, 1))
    draft.add("waiting", "question", subject, detail=f"Its worker asks: {question.text}{choices}", command=command)


def _add_drain(draft: Draft, job: Job) -> None:
    status = f"agent_fleet pipeline status {job.id}"
    if job.state == "active":
        draft.add("unfinished", "drain", job.id, detail="It is still running.", command=status, at=job.started_at)
    # The tasks that failed or wait have items of their own.
    elif job.state == "failed" and job.reason and draft.is_recent(job.ended_at) and "tasks" not in job.result:
        draft.add("failed", "drain", job.id, detail=job.reason.message, command=status, at=job.ended_at)


def _add_run(draft: Draft, job: Job) -> None:
    """Add a pipeline run that is for no task, or that waits for a decision on its proof."""
    params = PipelineParams.of(job)
    handle = handle_of(job)
    first_line = params.task.strip().partition("\n")[0][:_SUBJECT_CHARS]
    subject = draft.tasks.get(params.board_task or "") or f"{handle}: {first_line}"
    status = f"agent_fleet pipeline status {handle}"
    if job.awaits_decision:
        detail = "Its proof awaits your decision."
        command = draft.as_starter(f"agent_fleet boss proof {handle}", job)
        draft.add("waiting", "proof", subject, detail=detail, command=command, at=job.ended_at)
    elif job.questions:
        _add_question(draft, subject, job.questions[0])
    elif job.is_open:
        draft.add("unfinished", "run", subject, detail="It is still running.", command=status, at=job.started_at)
    elif job.state == "failed" and job.reason and draft.is_recent(job.ended_at):
        flag = retrying.used_up_flag(draft.store, job, params)
        command = draft.as_starter(f"agent_fleet pipeline resume {handle} {flag or ''}".strip(), job)
        draft.add("failed", "run", subject, detail=job.reason.message, command=command, at=job.ended_at)
    elif job.state == "done" and draft.is_recent(job.ended_at) and not (job.result.get("landing") or {}).get("commit"):
        draft.add("landed", "run", subject, detail=job.result.get("summary", ""), command=status, at=job.ended_at)


def _add_failed_landings(draft: Draft) -> None:
    """Add each workspace whose last landing failed, unless a run or a failed task already reports that failure."""
    landings = (job for job in draft.jobs if job.kind == "landing")
    with_params = ((job, LandingParams.model_validate(job.params)) for job in landings)
    latest = {params.workspace: (job, params) for job, params in with_params if params.workspace and not params.dry_run}
    for job, params in latest.values():
        task = draft.tasks.get(params.task or "")
        is_reported = job.parent or (task and task.state == "failed")
        is_recent_failure = job.state == "failed" and draft.is_recent(job.ended_at)
        if job.reason and is_recent_failure and not is_reported and draft.store.worker(params.worker):
            subject = task or f"the work of {params.worker}"
            command = f"agent_fleet diff {params.worker}"
            draft.add("failed", "landing", subject, detail=job.reason.message, command=command, at=job.ended_at)


def _add_worker(draft: Draft, worker: Worker) -> None:
    """Add a worker that asks, is stuck, has failed or has left work behind, unless its job or its task reports that."""
    store = draft.store
    status = f"agent_fleet status {worker.id}"
    if worker.stalled and worker.ended_at is None:
        draft.add("waiting", "worker", worker.id, detail="It is stalled: its turn has gone silent.", command=status)
    host = store.hosts.get(worker.runs_on or "")
    if host and host.unreachable_since:
        since = local_time(host.unreachable_since)
        detail = f"Its host {worker.runs_on} has been unreachable since {since}. It was last {worker.state}."
        draft.add("waiting", "worker", worker.id, detail=detail, command=status)
        return
    workspace = store.workspace_of(worker) if worker.owns_checkout else None
    if worker.launch.job or worker.parent:
        if workspace and worker.ended_at and _has_finished_job(draft, worker):
            _add_unlanded_work(draft, worker, workspace)
        return
    if worker.question and worker.ended_at is None:
        if not board.held_by(store, worker):
            _add_question(draft, worker.id, OpenQuestion(worker=worker.id, **dict(worker.question)))
    elif worker.state in (State.FAILED, State.LOST) and worker.reason:
        command = f"agent_fleet logs {worker.id}"
        draft.add("failed", "worker", worker.id, detail=worker.reason.message, command=command, at=worker.ended_at)
    elif worker.ended_at is None and store.open_messages(worker.spawn_id):
        where = f" on {worker.runs_on}" if worker.runs_on else ""
        draft.add("unfinished", "worker", worker.id, detail=f"It is {worker.state}{where}.", command=status)
    elif (message := store.last_message(worker.spawn_id)) and message.state == "failed" and message.reason:
        command = f"agent_fleet logs {worker.id}"
        draft.add(
            "failed", "worker", worker.id, detail=f"Its last turn failed: {message.reason.message}", command=command
        )
    elif workspace and not (workspace.failed_landings or board.held_by(store, worker)):
        _add_unlanded_work(draft, worker, workspace)


def _has_finished_job(draft: Draft, worker: Worker) -> bool:
    """Return whether a worker's job has succeeded. No other item then reports work that the job left unlanded."""
    job = draft.store.jobs.get(worker.launch.job or "")
    if job and job.kind == "landing":
        job = draft.store.jobs.get(job.parent or "")
    return job is not None and job.state == "done"


def _add_unlanded_work(draft: Draft, worker: Worker, workspace: Workspace) -> None:
    if workspace.unlanded_work:
        detail = f"Its workspace has work that has not landed: {', '.join(workspace.unlanded_work)}."
        draft.add("waiting", "worker", worker.id, detail=detail, command=f"agent_fleet diff {worker.id}")


def _add_notes(draft: Draft) -> None:
    notes = draft.store.notes.seen_from(draft.repository)
    recent = (note for note in notes if note.rights and note.rights.is_restricted and draft.is_recent(note.written_at))
    for role, count in Counter(note.role for note in recent).items():
        written = "a note" if count == 1 else f"{count} notes"
        detail = f"Restricted workers wrote {written}. Workers with more rights see only the notes that you approve."
        command = f"agent_fleet memory list {shlex.quote(role)}"
        draft.add("waiting", "notes", f"the memory of the role {role}", detail=detail, command=command)


def _add_schedules(draft: Draft) -> None:
    for schedule in draft.store.schedules.all():
        if schedule.failure and schedule.repository in (None, draft.repository):
            detail = f"It could not start: {schedule.failure.message}"
            command = f"agent_fleet schedule run {schedule.id}"
            subject = f"the schedule {schedule.id}"
            draft.add("failed", "schedule", subject, detail=detail, command=command, at=schedule.failed_at)
