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
from fleet.config.fields import MODES, split_mode
from fleet.config.keys import Integration
from fleet.credentials.saved_environments import SyncedEnvironment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.hosts import eligibility, registry
from fleet.jobs.engine import JobEngine
from fleet.launch import checkouts, placement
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
from fleet.workspaces import create, landing, modes
from fleet.workspaces.start_point import Start

_TASK_CHARS = 200_000


def project_root(core: Core, cwd: str, env: Mapping[str, str]) -> Path:
    """Return the root of the user's repository that a folder belongs to, or the folder itself if there is none."""
    folder = checkouts.in_source(Path(cwd), core.paths)
    repository = find_repository(folder, user_home(env))
    return repository.root if repository else folder


def repository_of(core: Core, cwd: str, env: Mapping[str, str]) -> str:
    """Return the name under which the records know the repository that a folder belongs to."""
    return checkouts.repository_of(Path(cwd), user_home(env), core.paths)


def params_for(core: Core, request: PipelineRequest, *, handle: str, env: Mapping[str, str]) -> PipelineParams:
    """Check a request, read the pipeline that it names, and return the parameters of its run."""
    if len(request.task) > _TASK_CHARS:
        problem = f"the task is over {_TASK_CHARS:,} characters"
        raise FleetError(
            ErrorCode.TOO_LARGE, problem, "put the text in a file in the repository, and name that file in the task"
        )
    check_limits(request)
    if request.mode and split_mode(request.mode)[0] not in MODES:
        raise unknown("mode", request.mode, MODES)
    if request.name:
        root = project_root(core, request.cwd, env)
        pipeline = pipelines.find(request.name, config=core.paths.config, project=root, cwd=Path(request.cwd))
    else:
        pipeline = pipelines.validate({"stages": request.roles}, name=",".join(request.roles), source="--stages")
    params = PipelineParams(**dict(request), pipeline=pipeline, handle=handle)
    fix_placement(core, params, env)
    return params


def fix_placement(core: Core, params: PipelineParams, env: Mapping[str, str]) -> None:
    """Set `params.placement` from the run's flags, or from `hosts.default` if it has none."""
    asked = SpawnOptions(host=params.host, host_labels=tuple(params.host_labels))
    config = settings.load(core.paths.config, env).config
    params.placement = placement.choose(asked, config, earlier=None, checkout=None)
    if params.placement and (params.host or params.host_labels):
        # A drain plans no stage until it has a task, and should not start with flags that no host can meet.
        eligibility.candidates(registry.read_all(core.paths), params.placement)


def check_limits(request: PipelineRequest) -> None:
    """Refuse a limit on cost, tokens or minutes that is not above 0."""
    limits = {"--max-cost": request.max_cost, "--max-tokens": request.max_tokens, "--max-minutes": request.max_minutes}
    for flag, limit in limits.items():
        if limit is not None and limit <= 0:
            raise FleetError(ErrorCode.USAGE, f"{flag} must be above 0", "leave the flag out for no limit")


def check_harness(core: Core, name: str | None, env: Mapping[str, str]) -> None:
    """Refuse the name of a harness that does not exist. No name, and `auto`, leave the choice to routing."""
    if chosen := none_if_auto(name):
        settings.load(core.paths.config, env).harness(chosen)


def spawn_options(params: PipelineParams, stage: Stage, *, cwd: str, job: str | None = None) -> SpawnOptions:
    """Return the options with which a stage's worker is spawned."""
    options = SpawnOptions(
        role=stage.role,
        harness=stage.harness or params.harness,
        model=stage.model,
        effort=stage.effort,
        tier=stage.tier,
        read_only=stage.read_only,
        scope="worker" if params.is_boss else None,
        cwd=cwd,
        job=job,
        restart="failure",
    )
    return options.placed_at(params.placement)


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
    _check_can_count(params, stage, planned)
    return planned


def _check_can_count(limits: PipelineRequest, stage: Stage, planned: LaunchPlan) -> None:
    """Refuse a limit on cost for a stage whose harness does not report all that it uses."""
    launch = planned.launch
    if limits.max_cost and launch.capabilities.usage == "partial":
        problem = f"the stage {stage.name}: {launch.title} does not report all that it uses, so --max-cost cannot hold"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "use --max-tokens or --max-minutes, or another harness")


async def plan(
    core: Core, params: PipelineParams, env: Mapping[str, str], *, drain: PipelineRequest | None = None
) -> list[StageRoute]:
    """Return each stage's route, and set `params.worktree` to whether the run gets a private workspace.

    `drain` has the limits of the drain that the run is for, which each stage must be able to keep to as well.
    """
    if not params.workspace:
        fix_placement(core, params, env)
    routes: list[StageRoute] = []
    first_writer: LaunchPlan | None = None
    for stage in params.pipeline.walk():
        planned = await plan_stage(core, params, stage, env=env) if stage.role else None
        if planned and drain:
            _check_can_count(drain, stage, planned)
        if planned and planned.launch.writes and first_writer is None:
            first_writer = planned
        routes.append(_route(stage, planned))
    is_given_a_landing = any([params.target, params.mode, params.strategy, params.branch, params.draft, params.follow])
    has_proof = any(each.proof for each in params.pipeline.walk())
    needs_workspace = is_given_a_landing or params.base or params.placement or has_proof
    params.worktree = bool(
        params.worktree or needs_workspace or (first_writer and create.gets_workspace_by_default(first_writer))
    )
    if params.worktree and first_writer:
        # A mode that the landing would refuse is refused here, before any work is done.
        modes.choose(params.mode, params.task, first_writer.role, first_writer.project.integration, is_sandboxed=False)
    elif is_given_a_landing:
        routes[0].warnings.append("no stage can write, so --mode and the other flags of a landing have nothing to land")
    if unknown_flags := set(params.flags) - set(params.pipeline.flags):
        problem = f"no stage of {params.pipeline.name} waits for the flag {min(unknown_flags)}"
        raise FleetError(
            ErrorCode.USAGE, problem, f"the pipeline's flags are: {', '.join(params.pipeline.flags) or 'none'}"
        )
    return routes


async def landing_of(core: Core, params: PipelineParams, env: Mapping[str, str]) -> tuple[str, Integration] | None:
    """Return the mode in which a run's work would land, and the project's settings. A run with no writer has none."""
    for stage in params.pipeline.walk():
        planned = await plan_stage(core, params, stage, env=env) if stage.role else None
        if planned and planned.launch.writes:
            integration = planned.project.integration
            chosen = modes.choose(params.mode, params.task, planned.role, integration, is_sandboxed=False)
            mode = landing.effective_mode(split_mode(chosen)[0], integration)
            wants_pull_request = (params.draft or params.follow) and not params.mode
            return "pr_review" if wants_pull_request and not mode.startswith("pr_") else mode, integration
    return None


def warnings_of(routes: list[StageRoute]) -> list[str]:
    """Return each distinct warning of the routes that `plan` gave."""
    return list(dict.fromkeys(text for route in routes for text in route.warnings))


async def fix_start(core: Core, request: PipelineRequest, env: Mapping[str, str]) -> Start:
    """Decide where a job's workspaces start and land. Refuse now a mode that would find no branch after the work."""
    landing.check_pull_request_flags(request.mode, draft=request.draft, follow=request.follow)
    fixed = await create.fix_start(core, request.cwd, env, base=request.base, target=request.target)
    merges = request.mode and split_mode(request.mode)[0] not in ("artifact_only", "none")
    needs_target = merges or request.draft or request.follow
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
