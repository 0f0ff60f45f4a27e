"""Runs a landing as a job. A fault in the work goes back to its worker, and then the landing is tried again."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.budget import JobBudget
from fleet.jobs.engine import JobContext, stable_id
from fleet.model.inbox import is_worker_mailbox
from fleet.model.workspace import Work
from fleet.routing.options import SpawnOptions
from fleet.wire import Json
from fleet.workspaces import (
    batches,
    fork_points,
    landing_question,
    landing_steps,
    merge,
    merge_queue,
    messages,
    project_settings,
    release,
    restore,
    start_point,
)
from fleet.workspaces.hosting import patience
from fleet.workspaces.landing import LandingParams
from fleet.workspaces.landing_state import Landing
from fleet.workspaces.merge_queue import QueuedLanding
from fleet.workspaces.pull_requests import following

# How long a landing waits for GitHub to work again, apart from any rate limit. Nobody waits for a job's landing.
_OUTAGE_SECONDS, _UNATTENDED_OUTAGE_SECONDS = 15, 3600


async def carry_out(context: JobContext) -> Json:
    """Land a worker's work, and return the landing's result."""
    worker = context.core.records.workers.find(LandingParams.model_validate(context.job.params).worker)
    project = await project_settings.load_for_landing(context.core, worker, context.env)
    landing = Landing(context, project.integration)
    core, params = landing.core, landing.params
    retry_limit = landing.rules.reintegration.auto_rebase_retry_limit
    if params.workspace:
        for warning in await restore.restore_for(core, landing.worker, landing.env):
            context.warn(warning)
    outage_seconds = _UNATTENDED_OUTAGE_SECONDS if context.job.parent else _OUTAGE_SECONDS
    number = 1
    while True:
        attempt = functools.partial(context.step, f"attempt {number}", functools.partial(_attempt, landing, number))
        # The attempt has left the queue by the time that it waits for GitHub.
        result = await patience.retrying(attempt, outage_seconds=outage_seconds, on_wait=landing.warn_of_wait)
        if "error" not in result:
            if result["pullRequest"] and not (result["pullRequest"].get("merged") or params.is_fix):
                landing.result |= result
                result |= await context.step("follow", functools.partial(following.start, landing))
            if params.workspace and context.job.parent and not (params.is_fix or "followJob" in result):
                release.release_after(core, context.job.parent, params.workspace, landing.env)
            return result
        error = FleetError.from_json(result)
        if landing.is_called_by_its_worker:
            if not params.dry_run and params.workspace and landing.workspace.failed_landings > retry_limit:
                _tell_manager_of_failures(landing, error)
                error.hint = "try no more: end your turn, and tell your manager what is wrong"
            raise error
        if params.dry_run or params.tree or number > retry_limit:
            error.hint = _hint_for_caller(landing, error)
            raise error
        mended = await context.step(f"mend {number}", functools.partial(_send_back, landing, error))
        if error.details.get("summaryRefused"):
            landing.summary = messages.with_subject(mended.get("summary", ""))
        number += 1


def _hint_for_caller(landing: Landing, error: FleetError) -> str:
    """Turn the steps that a worker would take into advice for whoever asked for the landing.

    A person must not follow those steps from outside the sandbox, because the worker controls the config and the
    hooks of its clone.
    """
    job = landing.context.job
    worker = landing.core.records.workers.current(landing.worker)
    steps = error.hint.removeprefix("in the workspace: ").removeprefix("in the workspace, ")
    # A worker that a job has started ends with that job.
    stays_live = worker.ended_at is None and worker.is_long_lived and not worker.launch.job
    ask = f"agent_fleet ask {worker.id} TEXT" if stays_live else f"agent_fleet run --id {worker.id} TEXT"
    if is_worker_mailbox(job.mailbox):
        return f"use `{ask}` to tell the worker to do this: {steps}"
    lines = [
        f"tell the worker how to fix it: {ask}",
        f"or enter its sandbox with `agent_fleet shell {worker.id}`, and do this there: {steps}",
    ]
    if error.code == ErrorCode.CHECK_FAILED:
        lines.append("or, if the check itself is wrong, correct it in --check, the role or `integration.checks`")
    if not job.parent:  # A pipeline adds its own way to go on.
        lines.append("then repeat the `land` command")
    return "\n".join(lines)


def _tell_manager_of_failures(landing: Landing, error: FleetError) -> None:
    records = landing.core.records
    worker = records.workers.current(landing.worker)
    text = f"its work has failed to land {landing.workspace.failed_landings} times: {error.message}"
    with records.workers.changing(worker):
        records.inboxes.tell_manager(worker, "notice", text, stable_id(landing.context.job.id))


async def _send_back(landing: Landing, error: FleetError, attempt_id: str) -> Json:
    """Give the worker a turn in which to fix what held its work back."""
    context, worker = landing.context, landing.worker
    text = f"Your work could not be landed: {error.message}\n\nTo do: {error.hint}. Then reply, and it is tried again."
    options = SpawnOptions(cwd=worker.launch.cwd, job=context.job.id)
    async with JobBudget(landing.core.records, context.job).time_limit():
        turn = await worker_turn.take_turn(context, attempt_id, worker.id, options, text)
    return {"summary": turn.statement.summary} if turn.statement and turn.statement.kind == "done" else {}


async def _attempt(landing: Landing, number: int, _attempt_id: str) -> Json:
    """Try the landing once. An error that the worker can fix is the step's result, and any other fails the job."""
    context, params, tree = landing.context, landing.params, None
    try:
        if not params.workspace:
            await landing_steps.pass_role_gates(landing)
            return _finish(landing, "completed", f"{params.worker} has completed its task")
        passed = await context.step(f"gates {number}", functools.partial(_pass_gates, landing))
        work = Work.model_validate(passed["work"])
        landing.result["warnings"] = passed["warnings"]
        tree = work.tree
        key = f"message {number}"
        asked = landing_question.earlier_result(landing, key)
        if asked is None and _needs_question(landing, number, work):
            asked = await context.step(key, functools.partial(landing_question.ask, landing, work))
        if asked:
            landing.answer = asked["answer"]
            landing.warn(*asked["warnings"])
        queued = QueuedLanding(landing, work, number)
        async with merge_queue.turn(queued):
            result = await _land(queued)
    except FleetError as error:
        error.details |= {**landing.result, "outcome": error.code}
        if error.code == ErrorCode.NEEDS_REVIEW and not params.dry_run:
            landing.update_workspace(landing=_for_status(landing, error.details))
        if error.code not in landing_steps.WORKER_CAN_FIX:
            raise
        result = error.to_json()
    has_failed = "error" in result
    if params.workspace and not params.dry_run:
        failures = landing.workspace.failed_landings + 1 if has_failed else 0
        landing.update_workspace(landing=_for_status(landing, result), failed_landings=failures)
    elif tree:
        landing.update_workspace(dry_run=(tree, not has_failed))
    return result


async def _pass_gates(landing: Landing, attempt_id: str) -> Json:
    """Pass the gates, but first refuse a `--branch` that cannot be used, so that no hook or model runs in vain."""
    name = landing.params.branch
    if name and name != landing.workspace.published_as:
        if landing.mode == "artifact_only":
            await asyncio.to_thread(start_point.check_is_free, landing.source_git(), name)
        elif landing.mode.startswith("pr_"):
            await asyncio.to_thread(start_point.check_is_unambiguous, landing.source_git(), name)
    passed = await landing_steps.pass_gates(landing, attempt_id)
    _check_for_lost_work(landing)
    return passed


def _check_for_lost_work(landing: Landing) -> None:
    """Refuse to land older work than was asked for, if a host was lost with the newest. A later landing only warns."""
    workspace, job = landing.workspace, landing.context.job
    owner = workspace.checkout.owner
    problem = f"the latest changes of {owner} were lost with its host, before the home could save them"
    # A pipeline has the lost turn done again before it lands.
    if workspace.work_lost_at > job.started_at and not job.parent:
        hint = f"see what is left with `agent_fleet diff {owner}`, and then land that or have the work done again"
        raise FleetError(ErrorCode.NOT_DONE, f"nothing was landed, because {problem}", hint)
    if workspace.is_nowhere and workspace.saved_turns < workspace.turns:
        landing.context.warn(f"{problem}, so this takes its work as it was before them")


def _needs_question(landing: Landing, number: int, work: Work) -> bool:
    """Say whether to ask for a commit message now, or to go on with a question that the last daemon has put."""
    begun = {step.key for step in landing.context.store.steps.of(landing.context.job.id)}
    if f"message {number}" in begun:
        return True
    if f"checks {number}.1" in begun:
        return False
    return landing_question.may_be_needed(landing, work) and not _has_nothing_to_land(landing, work)


def _for_status(landing: Landing, result: Mapping[str, object]) -> Json:
    """Return the part of a landing's result that its workspace keeps, for `status` and `sync`."""
    kept = {key: result[key] for key in ("mode", "outcome", "branch", "commit", "pullRequest")}
    before = landing.workspace.landing or {}
    if before.get("pullRequest") and result["outcome"] not in ("pull_request", "merged", "fetched"):
        kept |= {key: before[key] for key in ("branch", "pullRequest")}  # The work is still in that pull request.
    return kept


async def _land(queued: QueuedLanding) -> Json:
    """Merge, check and move, and do so again if the target has moved meanwhile."""
    landing, work = queued.landing, queued.work
    context, worker_id = landing.context, landing.params.worker
    if landing.mode == "none":
        return _finish(landing, "kept", f"the work of {worker_id} stays in its workspace")
    if _has_nothing_to_land(landing, work):
        aside = f" on its current branch, but its workspace holds {', '.join(work.aside)}" if work.aside else ""
        return _finish(landing, "nothing", f"{worker_id} has changed nothing{aside}")
    for race in range(1, batches.MAX_RACES + 1):
        key = f"{queued.attempt}.{race}"
        checked = await context.step(f"checks {key}", functools.partial(batches.merge_and_check, queued))
        landing.result |= checked["result"]
        if landing.params.dry_run:
            return _finish(landing, "ready", f"the work of {worker_id} would land ({landing.mode})")
        if checked["tip"] == landing.result["commit"]:
            return await _finish_unmoved(landing, work, checked["tip"])
        move = functools.partial(landing_steps.move, landing, work, checked)
        if "batch" in checked:
            move = functools.partial(batches.move, queued, checked)
        # Not even a cancel may come between the move and its record.
        if moved := await asyncio.shield(context.step(f"move {key}", move)):
            landing.result |= moved
            return await _finish_moved(landing)
    raise FleetError(ErrorCode.BUSY, f"{landing.result['branch']} kept moving while the checks ran", "land again")


def _has_nothing_to_land(landing: Landing, work: Work) -> bool:
    if landing.workspace.merged and landing.mode != "artifact_only":
        return False  # Even with no change left, the work may take back what it has landed before.
    if work.snapshot == work.since:
        return True
    has_parent = bool(landing.context.job.parent)
    if work.is_only_setup_output and (has_parent or landing.params.completes):
        return True
    # Commits that change no file are worth a branch if a person asks for one, but they complete no task.
    keeps_commits = landing.mode == "artifact_only" and not has_parent
    return not (work.files or keeps_commits or landing.workspace.merged)


async def _finish_unmoved(landing: Landing, work: Work, tip: str) -> Json:
    """End a landing that would add nothing to its target."""
    target, worker_id = landing.result["branch"], landing.params.worker
    has_all = await asyncio.to_thread(merge.has_changes, landing.source_git(), tip, old=work.since, new=work.tree)
    landing.record_landed(work, tip, merged=(work.snapshot, tip))
    await fork_points.share_landing(landing.context.store, landing.source_git(), landing.workspace.id, tip)
    if has_all:
        return _finish(landing, "nothing", f"{target} has all the work of {worker_id} already")
    return _finish(landing, "nothing", f"{worker_id} has nothing new for {target} since its last landing")


async def _finish_moved(landing: Landing) -> Json:
    """End a landing that has put the work on a branch."""
    work_of, branch = f"the work of {landing.params.worker}", landing.result["branch"]
    if pull_request := landing.result["pullRequest"]:
        remark = (
            ", which is merged" if pull_request.get("merged") else " (a draft)" if pull_request.get("draft") else ""
        )
        return _finish(landing, "pull_request", f"{work_of} is in {pull_request['url']}{remark}")
    if landing.mode == "artifact_only":
        return _finish(landing, "fetched", f"{work_of} is on the branch {branch}")
    hooks = await landing.context.step("on_merge_commit", functools.partial(landing_steps.run_merge_hooks, landing))
    landing.warn(*hooks.get("warnings", []))
    summary = f"{work_of} is on {branch}, as {landing.result['commit'][:12]}"
    if others := landing.result.get("checkedWith"):
        summary += f"; it was checked together with the work of {', '.join(others)}"
    return _finish(landing, "merged", summary)


def _finish(landing: Landing, outcome: str, summary: str) -> Json:
    """Log the outcome in the worker's transcript, and return the landing's result."""
    records, params, job = landing.core.records, landing.params, landing.context.job
    if not params.dry_run:
        worker = records.workers.find(params.worker)
        text = f"{summary}\n{params.summary}" if params.summary else summary
        with records.workers.changing(worker):
            records.history.append_transcript(worker, "state", "landing", text)
            if job.mailbox == worker.mailbox:
                records.inboxes.tell_manager(worker, "notice", summary, stable_id(job.id))
    return {**landing.result, "outcome": outcome, "summary": summary}
