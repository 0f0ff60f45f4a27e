"""Turns a request for a pipeline into a job. Whatever cannot work is refused here, before any stage runs.

A launch is planned in a thread, and other requests are served meanwhile. So whoever awaits a plan must check the
records afterwards, and must not await between that check and its write.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from fleet.accepted_work import for_thread
from fleet.background import in_reserved_thread
from fleet.config.keys import MODES, split_mode
from fleet.credentials.saved_environments import SyncedEnvironment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine
from fleet.launch import checkouts
from fleet.launch.resolve import LaunchPlan, plan_launch
from fleet.model.job import Job
from fleet.paths import user_home
from fleet.results.pipelines import StageRoute
from fleet.routing.options import SpawnOptions, none_if_auto
from fleet.sandbox.git import find_repository
from fleet.settings import load as settings
from fleet.teams import pipelines
from fleet.teams.job_params import PipelineParams, PipelineRequest
from fleet.teams.pipelines import Stage
from fleet.workers.core import Core
from fleet.workspaces import create, modes
from fleet.workspaces.start_point import Start

_TASK_CHARS = 200_000


def project_root(core: Core, cwd: str, env: Mapping[str, str]) -> Path:
    """Return the root of the user's repository that a folder belongs to, or the folder itself if there is none."""
    folder = checkouts.in_source(Path(cwd), core.paths)
    repository = find_repository(folder, user_home(env))
    return repository.root if repository else folder


def params_for(core: Core, request: PipelineRequest, *, handle: str, env: Mapping[str, str]) -> PipelineParams:
    """Check a request, read the pipeline that it names, and return the parameters of its run."""
    if len(request.task) > _TASK_CHARS:
        problem = f"the task is over {_TASK_CHARS:,} characters"
        raise FleetError(
            ErrorCode.TOO_LARGE, problem, "put the text in a file in the repository, and name that file in the task"
        )
    if any(limit is not None and limit <= 0 for limit in (request.max_cost, request.max_minutes)):
        raise FleetError(
            ErrorCode.USAGE, "--max-cost and --max-minutes must be above 0", "leave the flag out for no limit"
        )
    if request.mode and split_mode(request.mode)[0] not in MODES:
        raise unknown("mode", request.mode, MODES)
    if request.name:
        root = project_root(core, request.cwd, env)
        pipeline = pipelines.find(request.name, config=core.paths.config, project=root, cwd=Path(request.cwd))
    else:
        pipeline = pipelines.validate({"stages": request.roles}, name=",".join(request.roles), source="--stages")
    return PipelineParams(**dict(request), pipeline=pipeline, handle=handle)


def check_harness(core: Core, name: str | None, env: Mapping[str, str]) -> None:
    """Refuse the name of a harness that does not exist. No name, and `auto`, leave the choice to routing."""
    if chosen := none_if_auto(name):
        settings.load(core.paths.config, env).harness(chosen)


def spawn_options(params: PipelineParams, stage: Stage, *, cwd: str, job: str | None = None) -> SpawnOptions:
    """Return the options with which a stage's worker is spawned."""
    return SpawnOptions(
        role=stage.role,
        harness=stage.harness or params.harness,
        model=stage.model,
        effort=stage.effort,
        tier=stage.tier,
        permission_profile="review-readonly" if stage.read_only else None,
        scope="worker" if params.is_boss else None,
        cwd=cwd,
        job=job,
        restart="failure",
    )


async def plan_stage(core: Core, params: PipelineParams, stage: Stage, *, env: Mapping[str, str]) -> LaunchPlan:
    """Plan the launch of a stage's worker. Refuse a worker that could not give its verdict, or keep to the budget."""
    options = spawn_options(params, stage, cwd=params.cwd)

    def plan_worker() -> LaunchPlan:
        return plan_launch(
            options, worker_id=None, earlier=None, fresh=True, caller_cwd=params.cwd, env=env, paths=core.paths
        )

    try:
        planned = await in_reserved_thread(for_thread(plan_worker, env))
    except FleetError as error:
        raise FleetError(error.code, f"the stage {stage.name}: {error.message}", error.hint) from None
    launch = planned.launch
    allowed_commands = launch.role_policy.commands
    can_give_verdict = launch.has_tools and (not allowed_commands or "pipeline verdict" in allowed_commands)
    if stage.checks and not can_give_verdict:
        worker = f"{launch.profile} as {stage.role}"
        problem = f"the stage {stage.name} checks, but {worker} has no tool to give a verdict with"
        raise FleetError(
            ErrorCode.UNSUPPORTED, problem, "give its role agent-fleet's tools, or check with a `run` stage"
        )
    if params.max_cost and launch.capabilities.usage != "cost":
        problem = f"the stage {stage.name}: {launch.title} gives no prices, so --max-cost cannot be enforced"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "use --max-minutes, or another harness")
    return planned


async def plan(core: Core, params: PipelineParams, env: Mapping[str, str]) -> list[StageRoute]:
    """Return each stage's route, and set `params.worktree` to whether the run gets a private workspace."""
    routes: list[StageRoute] = []
    first_writer: LaunchPlan | None = None
    for stage in params.pipeline.walk():
        planned = await plan_stage(core, params, stage, env=env) if stage.role else None
        if planned and planned.launch.writes and first_writer is None:
            first_writer = planned
        routes.append(_route(stage, planned))
    is_given_a_landing = params.target or params.mode or params.strategy or params.branch
    needs_workspace = is_given_a_landing or params.base or any(each.proof for each in params.pipeline.walk())
    params.worktree = bool(
        params.worktree or needs_workspace or (first_writer and create.gets_workspace_by_default(first_writer))
    )
    if params.worktree and first_writer:
        # This refuses now a mode that the landing would refuse.
        modes.choose(params.mode, params.task, first_writer.role, first_writer.project.integration, is_sandboxed=False)
    elif is_given_a_landing:
        routes[0].warnings.append("no stage can write, so --mode and the other flags of a landing have nothing to land")
    if unknown_flags := set(params.flags) - set(params.pipeline.flags):
        problem = f"no stage of {params.pipeline.name} waits for the flag {min(unknown_flags)}"
        raise FleetError(
            ErrorCode.USAGE, problem, f"the pipeline's flags are: {', '.join(params.pipeline.flags) or 'none'}"
        )
    return routes


async def lands_only_as_branch(core: Core, params: PipelineParams, env: Mapping[str, str]) -> bool:
    """Return whether a run's work would only become a branch, which later runs do not start from."""
    for stage in params.pipeline.walk():
        planned = await plan_stage(core, params, stage, env=env) if stage.role else None
        if planned and planned.launch.writes:
            mode = modes.choose(params.mode, params.task, planned.role, planned.project.integration, is_sandboxed=False)
            return split_mode(mode)[0] == "artifact_only"
    return False


def warnings_of(routes: list[StageRoute]) -> list[str]:
    """Return each distinct warning of the routes that `plan` gave."""
    return list(dict.fromkeys(text for route in routes for text in route.warnings))


async def fix_start(core: Core, request: PipelineRequest, env: Mapping[str, str]) -> Start:
    """Decide where a job's workspaces start and land. Refuse now a mode that would find no branch after the work."""
    fixed = await create.fix_start(core, request.cwd, env, base=request.base, target=request.target)
    needs_target = request.mode and split_mode(request.mode)[0] not in ("artifact_only", "none")
    if needs_target and fixed.target is None:
        problem = "cannot tell where to land: no branch is checked out"
        raise FleetError(ErrorCode.USAGE, problem, "name a branch with --target")
    return fixed


def start_pipeline(
    engine: JobEngine,
    job_id: str,
    params: PipelineParams,
    *,
    manager: str,
    env: SyncedEnvironment,
    parent: str | None = None,
) -> Job:
    """Start the job that runs a pipeline. `parent` is the id of the drain that it works for, if there is one."""
    job = Job(
        id=job_id,
        kind="pipeline",
        manager=manager,
        mailbox=manager,
        parent=parent,
        repository=checkouts.repository_of(Path(params.cwd), user_home(env), engine.core.paths),
        params=params.model_dump(),
        started_at=time.time(),
    )
    return engine.start(job, env)


def _route(stage: Stage, planned: LaunchPlan | None) -> StageRoute:
    launch = planned.launch if planned else None
    return StageRoute(
        stage=stage.name,
        checks=stage.checks,
        when=stage.when,
        loop=stage.loop,
        run=stage.run,
        role=launch.role if launch else None,
        harness=launch.harness if launch else None,
        model=launch.model if launch else None,
        effort=launch.effort if launch else None,
        tier=launch.tier if launch else None,
        permission_profile=launch.permission_profile if launch else None,
        warnings=[*stage.unused_keys(), *(planned.warnings if planned else [])],
    )
