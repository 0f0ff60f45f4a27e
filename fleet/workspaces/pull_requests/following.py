"""Starts the job that follows a pull request. `follow_job` carries it out."""

from __future__ import annotations

import time

from pydantic import BaseModel

from fleet.credentials.saved_environments import synced_environment
from fleet.jobs.engine import stable_id
from fleet.model.github import PullRequestStatus
from fleet.model.job import Job
from fleet.store.database import Store
from fleet.wire import Json
from fleet.workspaces.landing import LandingParams
from fleet.workspaces.landing_state import Landing
from fleet.workspaces.pull_requests import status

_KEPT_FLAGS = {"worker", "workspace", "mode", "target", "strategy", "check", "allow", "task"}


class FollowParams(BaseModel):
    """Holds what a job needs to follow a pull request. It is stored with the job."""

    # A job's `workspace` is not deleted while the job is open.
    workspace: str
    # The landing that pushes each fix.
    landing: LandingParams
    # Whether the landing's mode asks for the pull request to be merged.
    merges: bool
    # The pipeline's run whose budget pays for the worker's turns, if the work came from one.
    paid_by: str | None
    # The task under which `usage` lists what those turns cost.
    board_task: str | None = None
    first_status: PullRequestStatus
    # Whether any head commit has had checks, and the names of those that have failed. A fix must not make them vanish.
    has_had_checks: bool = False
    failed_checks: list[str] = []


async def start(landing: Landing, attempt_id: str) -> Json:
    """Have a landing's pull request followed if that was asked for, and return the id of the job that follows it.

    A job that follows it already goes on. That job is replaced if a manager has changed the landing's flags, or asks
    again after the job has called for a person.
    """
    context, params, store = landing.context, landing.params, landing.context.store
    async with synced_environment(landing.core.paths, landing.env) as env:
        new = _new_job(landing, attempt_id)
        url = landing.result["pullRequest"]["url"]
        followers = (job for job in store.jobs.open() if job.kind == status.JOB_KIND)
        old = next((job for job in followers if status.of_job(job).url == url), None)
        if old is None and not params.follow:
            return {}
        if old and (old.id == new.id or landing.is_called_by_its_worker or _serves(old, new, is_asked=params.follow)):
            if status.of_job(old).state == "ready":  # That verdict may be about the commit before this landing's.
                waiting = status.of_job(new).model_copy(update={"job": old.id, "rounds": status.of_job(old).rounds})
                store.jobs.update(old.id, result={**old.result, "status": waiting.model_dump()})
            return {"followJob": old.id}
        with store.transaction():
            if old:
                context.engine.cancel(old, f"{new.id} follows the pull request now")
            return {"followJob": context.engine.start(new, env).id}


def job_in_a_round(store: Store, params: LandingParams) -> Job | None:
    """Return the job that is having this workspace's pull request fixed, if it lands the fix as `params` ask."""
    asked = params.model_dump(include=_KEPT_FLAGS | {"summary", "branch", "dry_run"}, exclude_defaults=True)
    for job in (each for each in store.jobs.open() if each.kind == status.JOB_KIND):
        has_same_flags = all(job.params["landing"][name] == value for name, value in asked.items() if value)
        if has_same_flags and status.of_job(job).state == "fixing":
            return job
    return None


def _serves(old: Job, new: Job, *, is_asked: bool) -> bool:
    has_same_flags = old.params["landing"] == new.params["landing"] and old.mailbox == new.mailbox
    return has_same_flags and not (is_asked and status.of_job(old).state == "needs_person")


def _new_job(landing: Landing, attempt_id: str) -> Job:
    pull, worker, job = landing.result["pullRequest"], landing.worker, landing.context.job
    job_id = f"pr-{pull['number']}-{stable_id(attempt_id)[:6]}"
    first_status = PullRequestStatus(
        job=job_id,
        number=pull["number"],
        url=pull["url"],
        worker=worker.id,
        task=landing.params.task,
        summary=f"{pull['url']} waits for its checks",
        changed_at=time.time(),
    )
    params = FollowParams(
        workspace=landing.workspace.id,
        landing=LandingParams(**landing.params.model_dump(include=_KEPT_FLAGS), is_fix=True),
        merges=landing.mode == "pr_auto_merge",
        paid_by=job.parent,
        board_task=landing.params.task,
        first_status=first_status,
    )
    # A worker that has handed in its own work is about to rest, so its manager gets the news.
    is_own = landing.is_called_by_its_worker
    return Job(
        id=job_id,
        kind=status.JOB_KIND,
        params=params.model_dump(),
        manager=worker.manager if is_own else job.manager,
        mailbox=worker.manager_mailbox if is_own else job.mailbox,
        repository=job.repository,
        started_at=time.time(),
    )
