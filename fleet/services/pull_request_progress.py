"""Reports a pull request's progress to the caller of `land --follow`, until the worker has nothing left to fix."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.job import Job
from fleet.model.workspace import Workspace
from fleet.results.landing import FollowView, LandingResult, LandingView
from fleet.services.request import RequestContext
from fleet.workers.records import Records
from fleet.workspaces.pull_requests import status

_FAILURES = {"needs_person": ErrorCode.BLOCKED, "closed": ErrorCode.CANCELLED, "stopped": ErrorCode.CANCELLED}


def view_of(job: Job) -> FollowView:
    """Return the status of the pull request that a job follows."""
    return FollowView(**status.of_job(job).model_dump(include=set(FollowView.model_fields)))


def result_so_far(job: Job, workspace: Workspace) -> LandingResult:
    """Return the result of `land --follow` when a job already follows the pull request, so no landing starts."""
    current = status.of_job(job)
    known = {**(workspace.landing or {}), "worker": current.worker, "dryRun": False, "warnings": [], "checks": []}
    summary = f"the work of {current.worker} is in {current.url}"
    view = LandingView.from_stored(known | {"outcome": "pull_request", "summary": summary})
    view.follow = view_of(job)
    return LandingResult(landing=view)


async def until_settled(
    records: Records, request: RequestContext, result: LandingResult, timeout: float | None
) -> None:
    """Wait until a landing's pull request is ready or merged, and put its status into the result.

    Raise an error that carries the result if the pull request needs a person or is closed, or if the time is up.
    """
    assert result.landing.follow
    job_id, store = result.landing.follow.job, records.store
    request.note_job(job_id)
    warned: set[str] = set()
    last_line = ""

    def settled() -> FollowView | None:
        nonlocal last_line
        job = store.jobs[job_id]
        view = result.landing.follow = view_of(job)
        for warning in (each for each in job.warnings if each not in warned):
            warned.add(warning)
            request.warn(warning)
        if view.state not in ("waiting", "fixing"):
            return view
        if view.summary != last_line and not request.as_tool:  # A tool's result would get each line as a warning.
            request.inform(last_line := view.summary)
        return None

    def timed_out() -> FleetError:
        problem = f"{view_of(store.jobs[job_id]).summary}, and is still followed"
        hint = "run the same command again to go on waiting, or read the news later with `agent_fleet inbox`"
        return FleetError(ErrorCode.TIMEOUT, problem, hint, **result.to_json())

    view = await request.within(timeout, records.changes.until([job_id], settled), timed_out)
    mailbox = request.principal.mailbox
    store.mail.mark_read(mailbox, [item.id for item in store.mail.unread(mailbox) if item.sender == job_id], request.id)
    if view.state in _FAILURES:
        reason = store.jobs[job_id].reason
        code, hint = (reason.code, reason.hint) if reason else (_FAILURES[view.state], "")
        raise FleetError(code, view.summary, hint or view.next_step, **result.to_json())
