"""pipeline, and its family."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from fleet.commands import landing, views
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import as_worker, within
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.services.inputs import check_command, check_text
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.job import Job, OpenQuestion, Step
    from fleet.store.database import Store
    from fleet.teams.pipeline_request import PipelineRequest

RunId = Annotated[str, Arg("The run's id.", "RUN")]
Harness = Annotated[str | None, Arg("For each stage that names none.", "NAME")]
Detach = Annotated[bool, Arg("Return at once. Its result comes as mail.")]
Base = Annotated[str | None, Arg("The branch or commit to start from. By default, the target.", "REF")]
Target = Annotated[str | None, Arg("The branch to land on. By default, the base, or the one checked out.", "BRANCH")]
MaxCost = Annotated[float | None, Arg("A budget in US dollars.", "USD")]
MaxMinutes = Annotated[float | None, Arg("A budget of time.", "N")]
_LISTED, _NOTES_CHARS = 50, 8000


class PipelineFlags(TypedDict, total=False):
    """Of a pipeline's run, and of a schedule."""

    harness: Harness
    worktree: Annotated[bool, Arg("Work in a private workspace, and land the work at the end.")]
    base: Base
    target: Target
    mode: landing.Mode
    check: landing.MoreChecks
    flag: Annotated[list[str] | None, Arg("Also run the stages that wait for this flag.", "NAME")]
    max_cost: MaxCost
    max_minutes: MaxMinutes


@command("pipeline run", gives="run routes", needs=("saved_settings", "environment"))
async def run(
    call: Call,
    name: Annotated[str | None, Arg("A pipeline's name, or its file.", "NAME|FILE")] = None,
    task: Annotated[str | None, Arg("What it should do.", from_file=True)] = None,
    *,
    stages: Annotated[str | None, Arg("Roles to run in turn, in place of NAME.", "ROLE,ROLE")] = None,
    dry_run: Annotated[bool, Arg("Only show each stage's route.")] = False,
    detach: Detach = False,
    timeout: Timeout = None,
    **options: Unpack[PipelineFlags],
) -> Json:
    """Run a task through a pipeline of roles, and report each stage's time and cost.

    The run goes on if this command is interrupted, or if the daemon is killed.
    """
    from fleet.teams import pipeline_request

    if stages and name and task is None:
        name, task = None, name
    if bool(name) == bool(stages) or (task is None and not dry_run):
        raise FleetError(ErrorCode.USAGE, "give a pipeline or --stages, and a task", "see `agent_fleet pipeline list`")
    roles = [role.strip() for role in (stages or "").split(",") if role.strip()]
    request, store = request_for(call, name, roles, task or "?", options), call.core.records.store
    job = store.jobs.get(job_id := f"run-{call.id[:8]}")
    if job is None:
        order = pipeline_request.order_for(call.core, request, job_id, call.env)
        routes = pipeline_request.plan(call.core, order, call.env)
        for warning in pipeline_request.warnings_of(routes):
            call.send_progress({"warning": warning})
        if order.worktree:
            order.start = await pipeline_request.fix_start(call.core, order, call.env)
        if dry_run:
            return {"routes": routes}
        same = order.model_dump(include={*pipeline_request.PipelineRequest.model_fields, "start"})
        job = under_way(call, "pipeline", same) or pipeline_request.start(
            call.engine, job_id, order, call.caller.name, call.env
        )
        call.ensure_background_support()
    return await follow(call, job, lambda job: {"run": view(store, job)}, detach=detach, timeout=timeout)


@command("pipeline list", gives="pipelines runs", reads=True)
async def list_pipelines(call: Call) -> Json:
    """List the pipelines, and this repository's latest runs."""
    from fleet.teams import pipeline_request, pipelines

    store, listed = call.core.records.store, []
    for name, path in pipelines.files(
        call.paths.config, pipeline_request.project_root(call.core, folder(call), call.env)
    ).items():
        try:
            about = pipelines.load(path).description
        except FleetError as error:
            about = f"BROKEN: {error.message}"
        listed.append({"name": name, "source": str(path), "description": about})
    tops = [job for job in store.jobs.newest(call.repository, 10 * _LISTED) if job.kind != "landing"][:_LISTED]
    return {"pipelines": listed, "runs": [brief(job) for job in tops[::-1]]}


@command("pipeline status", gives="run", reads=True)
async def status(
    call: Call, id: RunId, *, wait: Annotated[bool, Arg("Wait until it ends.")] = False, timeout: Timeout = None
) -> Json:
    """Show a run's stages, with their verdicts, time and cost."""
    store, job = call.core.records.store, find(call, id)
    return await follow(call, job, lambda job: {"run": view(store, job)}, detach=not wait, timeout=timeout)


@command("pipeline cancel", gives="run", destroys=True)
async def cancel(call: Call, id: RunId) -> Json:
    """End a run, a drain or a landing, and stop its workers. Their work is kept."""
    call.engine.cancel(job := find(call, id, "cancel"), f"cancelled by {call.caller.name}")
    return {"run": view(call.core.records.store, await until_stopped(call, job))}


@command("pipeline resume", gives="run", needs=("saved_settings",))
async def resume(
    call: Call, id: RunId, *, max_cost: MaxCost = None, detach: Detach = False, timeout: Timeout = None
) -> Json:
    """Go on with a run that failed or was cancelled, from the stage that did not finish.

    A loop that had run out of rounds gets as many again, and a budget of time starts afresh.
    """
    from fleet.model.team import Claim
    from fleet.teams import board, pipeline_request

    store, job = call.core.records.store, find(call, id, "resume")
    if job.kind == "drain" or (job.params["decision"] and job.state == "cancelled"):
        raise FleetError(ErrorCode.USAGE, f"cannot resume {job.id}", "start a new one")
    if max_cost is not None and max_cost <= 0:
        raise FleetError(ErrorCode.USAGE, "--max-cost is not above 0", "leave it out to keep the run's budget")
    if job.state in ("failed", "cancelled") and job.ended_at and job.ended_at < call.sent_at:
        given = {**job.params, "max_cost": max_cost or job.params["max_cost"]}
        if max_cost:  # This refuses a harness that gives no prices.
            pipeline_request.plan(call.core, pipeline_request.PipelineParams.model_validate(given), call.env)
        with store.transaction():
            if task := store.tasks.get(given["board_task"] or ""):
                task = store.tasks.update(task.id, state="open") if task.state == "failed" else task
                board.claim(store, task, Claim(by=job.id, job=job.id))
            if loop := job.result.get("loop"):
                given["extensions"] = {**given["extensions"], loop: given["extensions"].get(loop, 0) + 1}
            for step in filter(None, [job.result.get("step"), *job.result.get("steps", [])]):
                store.steps.update(f"{job.id} {step}", state="failed")
            changes = {"params": given, "parent": None, "resumed_at": time.time()}
            job = call.engine.resume(job.model_copy(update=changes), call.env)
    elif max_cost and max_cost != job.params["max_cost"]:
        call.send_progress(
            {"warning": f"--max-cost is not applied, because {job.id} is {job.state} and so is not resumed"}
        )
    return await follow(call, job, lambda job: {"run": view(store, job)}, detach=detach, timeout=timeout)


@command("pipeline verdict", gives="verdict", scope="worker", served="workers")
async def give_verdict(
    call: Call,
    verdict: Annotated[str, Arg("pass or fail.")],
    *,
    notes: Annotated[str | None, Arg("Why, for the next stage.", "TEXT")] = None,
    flag: Annotated[list[str] | None, Arg("Flags that your task names.", "NAME")] = None,
) -> Json:
    """Give the verdict of your checking stage."""
    from fleet.model.message import Verdict
    from fleet.teams.pipeline_request import PipelineParams

    records, me = call.core.records, as_worker(call)
    job = records.store.jobs.get(me.launch.job or "")
    turn = [message for message in call.core.messaging.current_turn(me) if not message.from_team]
    if not job or job.kind != "pipeline" or not turn:
        raise FleetError(ErrorCode.USAGE, "no stage is waiting for your verdict", "just reply")
    if verdict.lower() not in ("pass", "fail"):
        raise unknown("verdict", verdict, ["pass", "fail"])
    known = PipelineParams.model_validate(job.params).pipeline.flags
    if wrong := set(flag or []) - set(known):
        raise unknown("flag", min(wrong), known, "" if known else "this pipeline has none")
    if len(notes or "") > _NOTES_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"the notes are over {_NOTES_CHARS:,} characters", "put the rest in your reply"
        )
    for message in turn:
        message.verdict = Verdict(passed=verdict.lower() == "pass", notes=notes or "", flags=flag or [])
        records.store.save_message(message)
    return {"verdict": verdict.lower()}


def folder(call: Call) -> str:
    if call.cwd is None:
        raise FleetError(ErrorCode.NO_FOLDER, "the current folder no longer exists", "go to another")
    return call.cwd


def resolved(call: Call, name: str) -> str:
    """A pipeline's file, in a form that holds from any folder."""
    return os.path.join(folder(call), name) if "/" in name or name.endswith((".yaml", ".yml")) else name


def request_for(call: Call, name: str | None, roles: list[str], task: str, options: PipelineFlags) -> PipelineRequest:
    from fleet.teams.pipeline_request import PipelineRequest

    check_text("task", task)
    check_command(options.get("check"))
    given = {key: value for key, value in options.items() if value is not None}
    own = {"name": name and resolved(call, name), "roles": roles, "task": task, "cwd": folder(call)}
    return PipelineRequest.model_validate({**given, **own, "flags": options.get("flag") or []})


def find(call: Call, name: str, verb: str | None = None) -> Job:
    """By id or by handle. With a verb, only the caller's own."""
    jobs = call.core.records.store.jobs
    job = jobs.get(name) or next((each for each in jobs.all() if each.params.get("handle") == name), None)
    if job is None or (job.kind == "landing" and (verb != "cancel" or job.parent)):
        known = (each.params.get("handle", each.id) for each in jobs.all() if each.kind != "landing")
        raise unknown("run", name, known, "see `agent_fleet pipeline list`")
    if verb and job.mailbox != call.caller.mailbox and not (call.caller.is_operator and verb == "cancel"):
        hint = f"if you are sure, act as it: --manager {job.manager}"
        raise FleetError(ErrorCode.NOT_YOURS, f"cannot {verb} {name}: it was started by {job.manager}", hint)
    return job


def under_way(call: Call, kind: str, given: Json) -> Job | None:
    """A caller whose client gave up calls again, and must get the first run and not a second."""
    own = (job for job in call.core.records.store.jobs.open() if (job.kind, job.mailbox) == (kind, call.caller.mailbox))
    job = next((job for job in own if _asks_the_same(job, given)), None)
    if job and job.started_at < call.sent_at:
        call.send_progress({"info": f"{job.id} is already doing the same"})
    return job


def _asks_the_same(job: Job, given: Json) -> bool:
    """Compare a request with a job's. One that release 0.1.0 stored has no `start`, and matches any."""
    starts = [start for start in (job.params.get("start"), given.get("start")) if start]
    is_same_start = len({(start["base"], start["target"]) for start in starts}) <= 1
    return is_same_start and all(job.params.get(key) == value for key, value in given.items() if key != "start")


async def until_stopped(call: Call, job: Job) -> Job:
    """For a job that has ended: until its workers have too."""
    store = call.core.records.store
    family = {job.id}
    for _ in range(2):  # A drain's pipelines, and their landings.
        family |= {child.id for parent in list(family) for child in store.jobs.of(parent)}
    workers = [worker for worker in store.live_workers() if worker.launch.job in family]
    for worker in workers:
        await call.core.records.workers.until_ended(worker)
        call.dismiss(worker.id, "interrupted", "failure")
    return store.jobs[job.id]


async def follow(call: Call, job: Job, shown: Callable[[Job], Json], *, detach: bool, timeout: float | None) -> Json:
    """Until it is at rest, with a line for each change."""
    from fleet.workers.changes import JOBS

    check_timeout(timeout)
    records, jobs, told = call.core.records, call.core.records.store.jobs, set[str]()
    if detach:
        return shown(job)

    # The runs that have ended, and whose steps need not be read again.
    reported = set[str]()

    def tell(kind: str, lines: list[str]) -> None:
        for line in lines:
            if line not in told:
                told.add(line)
                call.send_progress({kind: line})

    def at_rest() -> Job | None:
        now = jobs[job.id]
        children = jobs.of(job.id)
        for each in children if job.kind == "drain" else [now]:
            if each.id in reported:
                continue
            if not each.is_open:
                reported.add(each.id)
            name = each.params.get("handle", each.id)
            news = (
                step for step in records.store.steps.of(each.id) if not step.ended_at or step.ended_at > call.sent_at
            )
            lines = [f"{name} {_progress(step)}" for step in news]
            attempts = (step.result for child in jobs.of(each.id) for step in records.store.steps.of(child.id))
            lines += [f"{name} goes back to its worker: {_problem(tried)}" for tried in attempts if "error" in tried]
            if each.id != job.id and each.reason and (each.ended_at or 0) > call.sent_at:
                lines.append(f"{name} {each.state}: {' '.join(each.reason.message[:200].split())}")
            tell("info", lines)
        notices = (item for item in records.store.mail.unread(job.mailbox) if item.kind == "notice")
        family = {job.id, *(child.id for child in children)}
        if now.state == "active":  # Such a notice says why the job is held up.
            tell("warning", [each.text or "" for each in notices if each.sender in family and each.at > call.sent_at])
        tell("warning", now.warnings)
        return now if call.engine.is_at_rest(now) else None

    def late() -> FleetError:
        hint = f"go on waiting: agent_fleet pipeline status {job.id} --wait"
        return FleetError(ErrorCode.TIMEOUT, f"{job.id} goes on", hint, **shown(jobs[job.id]))

    job = await within(call, timeout, records.changes.until([JOBS], at_rest), late)
    call.dismiss(job.id, "notice", "failure")
    job = job if job.is_open else await until_stopped(call, job)
    if reason := job.reason:
        raise FleetError(reason.code, f"{job.id}: {reason.message}", reason.hint, **shown(job))
    return shown(job)


def brief(job: Job) -> Json:
    given = job.params
    return {
        "id": job.id,
        "handle": given.get("handle", job.id),
        "pipeline": given["pipeline"]["name"] if job.kind == "pipeline" else job.kind,
        "task": "" if job.kind == "landing" else given["task"][:200],
        "state": job.state,
        "manager": job.manager,
        "startedAt": views.moment(job.started_at),
        "seconds": round((job.ended_at or time.time()) - job.started_at, 1),
        "reason": job.reason and job.reason.model_dump(),
    }


def view(store: Store, job: Job) -> Json:
    from fleet.jobs import budget
    from fleet.model.usage import Usage

    stages = list(map(_stage, store.steps.of(job.id)))
    for stage in stages if job.questions else []:
        stage["state"] = "waiting" if stage["state"] == "running" else stage["state"]
    used = sum((budget.total(store, each) for each in (job, *store.jobs.of(job.id))), Usage())
    row, at_rest = store.workspaces.get(job.params.get("workspace") or ""), job.state != "active"
    return {
        **brief(job),
        "stages": stages,
        "usage": views.usage(used),
        "target": (job.params.get("start") or {}).get("target"),
        "questions": list(map(question_view, job.questions)),
        "warnings": job.warnings,
        "workspace": row and views.workspace(row),
        **{key: job.result.get(key) if at_rest else None for key in ("summary", "reply", "landing")},
    }


def question_view(question: OpenQuestion) -> Json:
    """Show an open question, with the command that answers it."""
    asked = {"id": question.id, "text": question.text, "choices": question.options}
    return {**asked, "worker": question.worker, "command": question.command}


def _stage(step: Step) -> Json:
    from fleet.model.usage import Usage

    result = step.result
    state = {True: "passed", False: "failed"}.get(result.get("passed")) if step.state == "done" else None  # type: ignore[arg-type]
    return {
        "name": step.key.removeprefix("stage "),
        "state": state or step.state,
        "seconds": round((step.ended_at or time.time()) - step.started_at, 1),
        **{key: result.get(key) for key in ("worker", "harness", "model", "tier")},
        "usage": views.usage(Usage(**result.get("usage", {}))),
    }


def _problem(attempt: Json) -> str:
    return " ".join(attempt["error"]["message"][:200].split())


def _progress(step: Step) -> str:
    stage = _stage(step)
    return f"{stage['name']}: {stage['state']}" + (f" in {stage['seconds']} s" if step.ended_at else "")
