"""Reads how followed pull requests stand. The job that follows a pull request keeps its status in its result."""

from __future__ import annotations

import shlex

from fleet.model.github import PullRequestStatus
from fleet.model.job import Job
from fleet.store.database import Store

JOB_KIND = "pull_request"


def of_job(job: Job) -> PullRequestStatus:
    """Return the status of the pull request that a job follows, or has followed."""
    # The engine replaces the result of a job that fails, waits or is cancelled.
    status = PullRequestStatus.model_validate(job.result.get("status") or job.params["first_status"])
    if job.state in ("active", "done"):
        return status
    status.changed_at = job.ended_at or status.changed_at
    status.state = "stopped" if job.state == "cancelled" else "needs_person"
    why = job.reason.message if job.reason else "the job waits"
    if job.questions:
        status.summary, status.next_step = f"{status.url} needs you: {why}", job.questions[0].command
    else:
        stopped = why if why.startswith(status.url) else f"{status.url} is no longer followed: {why}"
        status.summary, status.next_step = stopped, command_to_follow(job)
    return status


def of_repository(store: Store, repository: str) -> list[PullRequestStatus]:
    """Return the latest status of each pull request that has been followed in a repository, the oldest first."""
    statuses = (of_job(job) for job in store.jobs.of(repository) if job.kind == JOB_KIND)
    return list({status.url: status for status in statuses}.values())


def command_to_follow(job: Job) -> str:
    """Return the command that pushes the worker's latest work, and follows the same pull request with new rounds."""
    landing = job.params["landing"]
    flags = [f"--{name}={landing[name]}" for name in ("mode", "target", "check") if landing[name]]
    if landing["allow"]:
        flags.append(f"--allow={','.join(landing['allow'])}")
    if landing["strategy"] != "squash":
        flags.append(f"--strategy={landing['strategy']}")
    return shlex.join(["agent_fleet", "land", landing["worker"], *flags, "--follow"])
