"""Starts a landing as a job, or joins the one that is under way. `landing_job` carries it out."""

from __future__ import annotations

import time
from typing import get_args

from pydantic import BaseModel

import fleet.old_daemon  # noqa: F401
from fleet.config.fields import Strategy, split_mode
from fleet.config.keys import Integration
from fleet.credentials.saved_environments import SyncedEnvironment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.launch import role_setup
from fleet.model.job import Job
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.projects.effective import ProjectSettings
from fleet.workspaces import modes, start_point


class LandingParams(BaseModel):
    """Holds what a landing was asked to do. It is stored with the job."""

    worker: str
    workspace: str | None
    # This is empty for the default, until `start` has chosen the mode.
    mode: str
    target: str | None = None
    # This is empty for the project's, until `start` has chosen it, and in a job that release 0.1.0 stored.
    strategy: str = ""
    # The name for the branch that is made or pushed.
    branch: str | None = None
    summary: str | None = None
    check: str | None = None
    dry_run: bool = False
    # Whether the landing ends the worker's task, and so must meet the role's `completion`.
    completes: bool = False
    # The board's task that the work is for.
    task: str | None = None
    # The tree that a person has approved. The work must still be that tree.
    tree: str | None = None
    # The kinds of concern that the caller has seen and accepts.
    allow: list[str] = []
    # Whether a new pull request is a draft, and whether the pull request is followed afterwards.
    draft: bool = False
    follow: bool = False
    # Whether this pushes a fix for the job that follows the pull request. Such a landing opens and merges nothing.
    is_fix: bool = False
    # A warning for each of the caller's flags that has no effect.
    warnings: list[str] = []


def job_id(origin_id: str) -> str:
    """Return the id of the landing that a request or a step starts."""
    return f"landing-{origin_id}"


def check_flags(*, strategy: str | None, branch: str | None) -> None:
    """Refuse an unknown `--strategy`, and a `--branch` that git would not take."""
    if strategy is not None and strategy not in get_args(Strategy):
        hint = f"choose from: {', '.join(get_args(Strategy))}"
        raise FleetError(ErrorCode.USAGE, f"--strategy is {strategy!r}", hint)
    if branch is not None:
        start_point.check_branch_name(branch)


def check_pull_request_flags(mode: str | None, *, draft: bool, follow: bool) -> None:
    """Refuse `--draft` and `--follow` with a mode that cannot have them. `direct` depends on the project's backend."""
    name = split_mode(mode)[0] if mode else None
    if (draft or follow) and name in ("artifact_only", "none"):
        raise _needs_pull_request("--draft" if draft else "--follow", name)
    if draft and not follow and name == "pr_auto_merge":
        hint = "use --mode pr_review, or add --follow to have it merged once somebody has marked it as ready"
        raise FleetError(ErrorCode.USAGE, "a draft pull request cannot be merged", hint)


def effective_mode(mode: str, project: Integration) -> str:
    """Return the mode that takes effect. A project may send every direct landing through a pull request."""
    return "pr_auto_merge" if mode == "direct" and project.backend == "pull_request" else mode


def start(
    engine: JobEngine,
    origin_id: str,
    params: LandingParams,
    *,
    project: ProjectSettings,
    caller: Principal,
    env: SyncedEnvironment,
    parent: str | None = None,
) -> Job:
    """Start a landing and return its job. If the same landing is under way already, return that job instead."""
    core = engine.core
    store = core.records.store
    worker = core.records.workers.find(params.worker)
    if job := store.jobs.get(job_id(origin_id)):
        return job
    role = role_setup.load_saved_role(core.paths, worker)
    asked_mode = params.mode
    who = {"is_sandboxed": bool(caller.worker), "is_for_job": bool(parent)}
    mode = modes.choose(asked_mode, params.summary, role, project.integration, **who)
    opens_pull_request = effective_mode(mode, project.integration).startswith("pr_")
    if (params.draft or params.follow) and not (asked_mode or opens_pull_request):
        mode = modes.choose("pr_review", params.summary, role, project.integration, **who)
    _settle_pull_request_flags(params, effective_mode(mode, project.integration), project.integration)
    params.mode = mode if params.workspace else "none"
    params.warnings = [*_flags_without_effect(params, asked_mode, project.integration), *project.landing_warnings()]
    params.strategy = params.strategy or project.integration.strategy
    for job in (each for each in store.jobs.open() if each.kind == "landing"):
        under_way = LandingParams.model_validate(job.params)
        if (under_way.workspace or under_way.worker) == (params.workspace or params.worker):
            if job.mailbox == caller.mailbox and _asks_for_no_more(params, under_way):
                return job
            problem = f"the work of {worker.id} is being landed already ({under_way.mode})"
            raise FleetError(ErrorCode.BUSY, problem, _hint_while_busy(job, worker, caller))
    job = Job(
        id=job_id(origin_id),
        kind="landing",
        parent=parent,
        params=params.model_dump(),
        manager=caller.name,
        mailbox=caller.mailbox,
        repository=worker.launch.repository,
        started_at=time.time(),
    )
    return engine.start(job, env)


def _settle_pull_request_flags(params: LandingParams, mode: str, project: Integration) -> None:
    """Refuse `--draft` and `--follow` where they cannot work, and add the project's defaults for both."""
    if not mode.startswith("pr_"):
        if params.draft or params.follow:
            raise _needs_pull_request("--draft" if params.draft else "--follow", mode)
        return
    # Work that a person has approved must not be changed afterwards without them.
    params.follow |= project.follow and not (params.is_fix or params.tree)
    check_pull_request_flags(mode, draft=params.draft, follow=params.follow)
    params.draft |= project.draft and mode != "pr_auto_merge"


def _needs_pull_request(flag: str, mode: str) -> FleetError:
    problem = f"{flag} is for a pull request, and the mode {mode} opens none"
    return FleetError(ErrorCode.USAGE, problem, f"use --mode pr_review, or leave {flag} out")


def _hint_while_busy(job: Job, worker: Worker, caller: Principal) -> str:
    if caller.worker is None:
        return f"wait for it, or end it: agent_fleet pipeline cancel {job.parent or job.id}"
    return "end your turn, and it goes on" if caller.worker.id == worker.id else "wait for it"


def _asks_for_no_more(params: LandingParams, under_way: LandingParams) -> bool:
    """Say whether a landing that is under way does all that a new one asks for, so that its caller can join it."""
    names = {"target", "branch", "summary", "check", "allow", "draft", "follow", "tree"}
    flags = params.model_dump(include=names, exclude_defaults=True)
    is_the_same_kind = (params.mode, params.dry_run) == (under_way.mode, under_way.dry_run)
    is_the_same_kind &= params.strategy == (under_way.strategy or "squash")
    return is_the_same_kind and all(getattr(under_way, name) == value for name, value in flags.items())


def _flags_without_effect(params: LandingParams, asked_mode: str, project: Integration) -> list[str]:
    """Return a warning for each of the caller's flags that this mode has no use for."""
    warnings = []
    if asked_mode and not params.workspace and not asked_mode.startswith("none"):
        warnings.append(f"--mode {asked_mode} has no effect, since {params.worker} has no private workspace")
    if params.target and params.mode in ("artifact_only", "none"):
        warnings.append(f"--target has no effect with the mode {params.mode}; to merge there, add --mode direct")
    if params.check and params.mode == "none":
        warnings.append("--check was not run, since the mode none lands nothing")
    if params.strategy and params.mode in ("artifact_only", "none"):
        warnings.append(f"--strategy has no effect with the mode {params.mode}; to merge the work, add --mode direct")
    if params.branch and (params.mode == "none" or (params.mode == "direct" and project.backend == "local")):
        warnings.append(f"--branch has no effect with the mode {params.mode}; to merge into a branch, use --target")
    return warnings
