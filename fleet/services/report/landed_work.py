"""Collects the report's items about finished work: pull requests, branches, merged commits and closed tasks."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.model.github import FollowState
from fleet.model.job import Job
from fleet.model.team import Task
from fleet.services.report.draft import Draft, Section
from fleet.teams.job_params import PipelineParams
from fleet.wire import Json
from fleet.workspaces.git import Git
from fleet.workspaces.landing import LandingParams
from fleet.workspaces.pull_requests import status as pull_requests

_SECTION_OF_PULL_REQUEST: dict[FollowState, Section] = {
    "ready": "ready_to_merge",
    "needs_person": "waiting",
    "stopped": "waiting",
    "waiting": "unfinished",
    "fixing": "unfinished",
    "merged": "landed",
    "closed": "failed",
}
_SUBJECT_CHARS = 100


class Branch(NamedTuple):
    """Describes a landing that only put its work on a branch."""

    landing: Job
    subject: Task | str
    target: str | None


class BranchState(NamedTuple):
    """Says what the user has done with a branch since its landing."""

    exists: bool
    is_merged: bool
    is_target_checked_out: bool


def add_to(draft: Draft) -> list[Branch]:
    """Add the pull requests, the merged work and the closed tasks. Return the branches, for `add_branches`."""
    followed = _add_followed_pull_requests(draft)
    branches = []
    reported_tasks = {item.task for items in draft.sections.values() for item in items}
    for job in _latest_landings(draft):
        params, result = LandingParams.model_validate(job.params), job.result
        subject = draft.tasks.get(params.task or "") or _subject_without_task(draft, job, params)
        url = (result.get("pullRequest") or {}).get("url")
        if result["outcome"] == "merged":
            command = f"git show {result['commit'][:12]}"
            detail = f"It is on {result['branch']}, as {result['commit'][:12]}."
            draft.add("landed", "landing", subject, detail=detail, command=command, at=job.ended_at)
        elif result["outcome"] == "fetched":
            workspace = draft.store.workspaces.get(params.workspace or "")
            branches.append(Branch(job, subject, workspace.checkout.target if workspace else None))
        elif url and url not in followed:
            section, detail = _describe_unfollowed(result["pullRequest"])
            command = f"gh pr view {shlex.quote(url)}"
            draft.add(section, "pull_request", subject, detail=detail, command=command, at=job.ended_at, url=url)
        reported_tasks.add(params.task)
    for task in draft.tasks.values():
        if task.state == "closed" and draft.is_recent(task.ended_at) and task.id not in reported_tasks:
            detail = f"It is closed. {''.join(task.notes[-1:])}"
            command = f"agent_fleet task show {task.id}"
            draft.add("landed", "task", task, detail=detail, command=command, at=task.ended_at, url=task.pull_request)
    return branches


def branch_states(branches: list[Branch], folder: Path, env: Mapping[str, str]) -> list[BranchState]:
    """Ask git whether each branch still exists, and whether its target has its work. This blocks."""
    if not branches:
        return []
    git = Git(folder, env)
    checked_out = git.maybe("symbolic-ref", "--quiet", "HEAD")
    states = []
    for branch in branches:
        result = branch.landing.result
        tip = git.commit_of(f"refs/heads/{result['branch']}")
        target = f"refs/heads/{branch.target}" if branch.target else "HEAD"
        is_merged = git.contains(target, tip or result["commit"])
        states.append(BranchState(tip is not None, is_merged, is_target_checked_out=target in ("HEAD", checked_out)))
    return states


def add_branches(draft: Draft, branches: list[Branch], states: list[BranchState]) -> None:
    """Add each branch as ready to merge, unless the user has merged or deleted it."""
    for (job, subject, target), state in zip(branches, states, strict=True):
        name, commit = job.result["branch"], job.result["commit"][:12]
        if state.is_merged or not state.exists:
            outcome = "has been merged" if state.is_merged else "has been deleted since"
            detail = f"Its branch {name} {outcome}."
            draft.add("landed", "branch", subject, detail=detail, command=f"git show {commit}", at=job.ended_at)
            continue
        command = f"git merge {shlex.quote(name)}"
        if any("--renormalize" in warning for warning in job.result.get("warnings", [])):  # It needs git's filters.
            command = f"git merge --squash {shlex.quote(name)} && git add --renormalize . && git commit"
        if target and not state.is_target_checked_out:
            command = f"git switch {shlex.quote(target)} && {command}"
        detail = f"It is on the branch {name}."
        draft.add("ready_to_merge", "branch", subject, detail=detail, command=command, at=job.ended_at)


def _add_followed_pull_requests(draft: Draft) -> set[str]:
    """Add each followed pull request that is still open or has changed lately, and return the URLs of them all."""
    statuses = pull_requests.of_repository(draft.store, draft.repository)
    for status in statuses:
        if status.state in ("merged", "closed", "stopped") and not draft.is_recent(status.changed_at):
            continue
        draft.add(
            _SECTION_OF_PULL_REQUEST[status.state],
            "pull_request",
            draft.tasks.get(status.task or "") or f"the work of {status.worker}",
            detail=status.summary,
            command=status.next_step or f"gh pr view {shlex.quote(status.url)}",
            at=status.changed_at,
            url=status.url,
        )
    return {status.url for status in statuses}


def _describe_unfollowed(pull_request: Json) -> tuple[Section, str]:
    """Return the report's section and text for a pull request that is not followed, from its landing's result."""
    url = pull_request["url"]
    if pull_request.get("merged"):
        return "landed", f"{url} was merged."
    unknown = "It is not followed, so what has become of it is not known here."
    if pull_request.get("autoMerge"):
        return "unfinished", f"{url} was set to merge by itself. {unknown}"
    return "waiting", f"{url} was opened {'as a draft' if pull_request.get('draft') else 'for review'}. {unknown}"


def _latest_landings(draft: Draft) -> list[Job]:
    """Return the recent landings that delivered work. Only a workspace's last landing to each branch counts."""
    latest = {}
    for job in draft.jobs:
        has_delivered = job.result.get("outcome") in ("merged", "fetched", "pull_request")
        if job.kind == "landing" and job.state == "done" and has_delivered and draft.is_recent(job.ended_at):
            params = LandingParams.model_validate(job.params)
            # Each merge is a commit of its own, whereas a branch or a pull request is updated in place.
            place = job.id if job.result["outcome"] == "merged" else job.result["branch"]
            latest[params.workspace, place] = job
    return list(latest.values())


def _subject_without_task(draft: Draft, landing: Job, params: LandingParams) -> str:
    parent = draft.store.jobs.get(landing.parent or "")
    text = PipelineParams.of(parent).task if parent and parent.kind == "pipeline" else params.summary
    first_line = (text or "").strip().partition("\n")[0][:_SUBJECT_CHARS]
    return f"{params.worker}: {first_line}" if first_line else f"the work of {params.worker}"
