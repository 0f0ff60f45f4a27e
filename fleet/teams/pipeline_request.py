"""From a request for a pipeline, to its job. Whatever can't work is refused here, before any stage runs."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.config.keys import MODES, split_mode
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine
from fleet.launch import checkouts
from fleet.launch.resolve import LaunchPlan, plan_launch
from fleet.model.job import Job
from fleet.paths import user_home
from fleet.routing.route import SpawnOptions
from fleet.sandbox.git import find_repository
from fleet.teams import pipelines
from fleet.teams.pipelines import Pipeline, Stage
from fleet.wire import Json
from fleet.workers.core import Core
from fleet.workspaces import create, modes
from fleet.workspaces.start_point import Start

TASK_CHARS = 200_000


class PipelineRequest(BaseModel):
    """One of `name` and `roles` says what to run."""

    name: str | None = None
    roles: list[str] = []
    task: str
    cwd: str
    harness: str | None = None
    worktree: bool = False
    base: str | None = None
    target: str | None = None
    mode: str | None = None
    check: str | None = None
    flags: list[str] = []
    max_cost: float | None = None
    max_minutes: float | None = None


class PipelineParams(PipelineRequest):
    pipeline: Pipeline
    # What its workers' ids start with.
    handle: str
    # Where its workspace starts and lands. A run that release 0.1.0 stored has none.
    start: Start | None = None
    workspace: str | None = None
    board_task: str | None = None
    is_boss: bool = False
    # By a loop's step: how often it has been given its rounds again.
    extensions: dict[str, int] = {}
    # For an approval: how often a new proof was asked for, and the decision.
    renewals: int = 0
    decision: Json | None = None


def project_root(core: Core, cwd: str, env: Mapping[str, str]) -> Path:
    here = checkouts.in_source(Path(cwd), core.paths)
    return repository.root if (repository := find_repository(here, user_home(env))) else here


def order_for(core: Core, request: PipelineRequest, handle: str, env: Mapping[str, str]) -> PipelineParams:
    if len(request.task) > TASK_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"the task is over {TASK_CHARS:,} characters", "put it in a file, and name that"
        )
    if any(limit is not None and limit <= 0 for limit in (request.max_cost, request.max_minutes)):
        raise FleetError(ErrorCode.USAGE, "a budget is not above 0", "leave it out for no limit")
    if request.mode and split_mode(request.mode)[0] not in MODES:
        raise unknown("mode", request.mode, MODES)
    if request.name:
        root = project_root(core, request.cwd, env)
        pipeline = pipelines.find(request.name, core.paths.config, root, Path(request.cwd))
    else:
        pipeline = pipelines.checked({"stages": request.roles}, ",".join(request.roles), "--stages")
    return PipelineParams(**dict(request), pipeline=pipeline, handle=handle)


def to_spawn_options(order: PipelineParams, stage: Stage, cwd: str, job: str | None = None) -> SpawnOptions:
    return SpawnOptions(
        role=stage.role,
        harness=stage.harness or order.harness,
        model=stage.model,
        effort=stage.effort,
        tier=stage.tier,
        permission_profile="review-readonly" if stage.read_only else None,
        scope="worker" if order.is_boss else None,
        cwd=cwd,
        job=job,
        restart="failure",
    )


def plan_stage(core: Core, order: PipelineParams, stage: Stage, env: Mapping[str, str]) -> LaunchPlan:
    try:
        planned = plan_launch(to_spawn_options(order, stage, order.cwd), None, None, True, order.cwd, env, core.paths)
    except FleetError as error:
        raise FleetError(error.code, f"the stage {stage.name}: {error.message}", error.hint) from None
    launch = planned.launch
    if stage.checks and not (
        launch.has_tools and "pipeline verdict" in (launch.role_policy.commands or ["pipeline verdict"])
    ):
        message = (
            f"the stage {stage.name} checks, but {launch.profile} as {stage.role} has no tool to give a verdict with"
        )
        raise FleetError(ErrorCode.UNSUPPORTED, message, "give its role our tools, or check with a `run` stage")
    if order.max_cost and launch.capabilities.usage != "cost":
        message = f"the stage {stage.name}: {launch.title} gives no prices, so --max-cost can't hold"
        raise FleetError(ErrorCode.UNSUPPORTED, message, "use --max-minutes, or another harness")
    return planned


def plan(core: Core, order: PipelineParams, env: Mapping[str, str]) -> list[Json]:
    """Each stage's route. It settles whether the run gets a private workspace."""
    routes, writers = list[Json](), list[LaunchPlan]()
    for stage in order.pipeline.walk():
        about = {"stage": stage.name, "checks": stage.checks, "when": stage.when, "loop": stage.loop, "run": stage.run}
        route: Json = dict.fromkeys(["role", "harness", "model", "effort", "tier", "permissionProfile"]) | {
            "warnings": stage.unused_keys()
        }
        if stage.role:
            planned = plan_stage(core, order, stage, env)
            launch, writers = planned.launch, [*writers, planned] if planned.launch.writes else writers
            route |= launch.model_dump(include={"role", "harness", "model", "effort", "tier"})
            route |= {"permissionProfile": launch.permission_profile, "warnings": route["warnings"] + planned.warnings}
        routes.append(about | route)
    needs_one = order.base or order.target or order.mode or any(stage.proof for stage in order.pipeline.walk())
    order.worktree = bool(order.worktree or needs_one or (writers and create.wants_one(writers[0])))
    if order.worktree and writers:
        modes.choose(order.mode, order.task, writers[0].role, writers[0].project.integration, is_sandboxed=False)
    if order.worktree and not writers and (order.mode or order.target):
        routes[0]["warnings"].append("no stage can write, so --mode and --target have nothing to land")
    if wrong := set(order.flags) - set(order.pipeline.flags):
        hint = f"it has: {', '.join(order.pipeline.flags) or 'none'}"
        raise FleetError(ErrorCode.USAGE, f"no stage of {order.pipeline.name} waits for the flag {min(wrong)}", hint)
    return routes


def warnings_of(routes: list[Json]) -> list[str]:
    """Return each distinct warning of the routes that `plan` gave."""
    return list(dict.fromkeys(text for route in routes for text in route["warnings"]))


async def fix_start(core: Core, request: PipelineRequest, env: Mapping[str, str]) -> Start:
    """Decide where a job's workspaces start and land. Refuse now a mode that would find no branch after the work."""
    fixed = await create.fix_start(core, request.cwd, env, base=request.base, target=request.target)
    if fixed.target is None and request.mode and split_mode(request.mode)[0] not in ("artifact_only", "none"):
        raise FleetError(
            ErrorCode.USAGE, "cannot tell where to land: no branch is checked out", "name one with --target"
        )
    return fixed


def start(
    engine: JobEngine,
    job_id: str,
    order: PipelineParams,
    manager: str,
    env: Mapping[str, str],
    parent: str | None = None,
) -> Job:
    core = engine.core
    repository = checkouts.repository_of(Path(order.cwd), user_home(env), core.paths)
    facts = {"id": job_id, "manager": manager, "mailbox": manager, "repository": repository, "parent": parent}
    job = Job.model_validate({**facts, "kind": "pipeline", "params": order.model_dump(), "started_at": time.time()})
    return engine.start(job, env)
