"""What a Boss run adds to its pipeline: its team's settings, its readiness, and whether its proof still holds."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import stable_id
from fleet.launch.resolve import inventory_key, plan_launch
from fleet.model.job import Job
from fleet.paths import FleetPaths, data_folder
from fleet.routing import inventory
from fleet.routing.route import SpawnOptions, none_if_auto
from fleet.settings import load as settings
from fleet.teams import evidence, pipeline_request, pipelines
from fleet.teams.pipeline_request import PipelineParams, PipelineRequest
from fleet.wire import Json
from fleet.workers.core import Core
from fleet.workspaces import sandboxed
from fleet.workspaces.git import Git

ROLES = ("manager", "worker", "scout", "adversary")


def names(request_id: str, prefix: str) -> tuple[str, str]:
    """A run's id, and its handle."""
    job_id = f"boss-{uuid.uuid5(uuid.NAMESPACE_OID, request_id)}"
    return job_id, f"{prefix}-{stable_id(job_id)[:6]}"


def team(wished: Mapping[str, Json], paths: FleetPaths, cwd: str | None, env: Mapping[str, str]) -> dict[str, Json]:
    """What each role comes to: the options, over the config, over routing."""
    stored, found = settings.load(paths.config, env).config.boss.roles, {}
    stages = {stage.name: stage for stage in _pipeline().walk()}
    for name in ROLES:
        kept = {} if "harness" in wished[name] else next((dict(r) for key, r in stored.items() if key == name), {})
        given: Json = {key: none_if_auto(value) for key, value in (kept | wished[name]).items()}
        launch = plan_launch(
            SpawnOptions(role=stages[name].role, **given), None, None, True, cwd, env, paths, only_asking=True
        ).launch
        found[name] = launch.model_dump(include={"harness", "model", "effort"}, exclude_none=True)
    return found


def order_for(
    core: Core, request: PipelineRequest, handle: str, env: Mapping[str, str], rounds: int = 8
) -> PipelineParams:
    order = pipeline_request.order_for(core, request, handle, env)
    order.pipeline, order.is_boss, order.worktree = _pipeline(), True, True
    stored = {str(name): given for name, given in settings.load(core.paths.config, env).config.boss.roles.items()}
    for stage in order.pipeline.walk():
        stage.loop = stage.loop and rounds
        if given := stored.get(stage.name):
            stage.harness, stage.model, stage.effort = (
                none_if_auto(given.harness),
                none_if_auto(given.model),
                given.effort,
            )
    return order


async def readiness(core: Core, request: PipelineRequest, caller: str, env: Mapping[str, str]) -> list[Json]:
    known, checks = settings.load(core.paths.config, env), []

    def note(name: str, status: str, detail: str, fix: str = "") -> None:
        checks.append({"name": name, "status": status, "detail": detail, "fix": fix or None})

    try:
        git = Git(pipeline_request.project_root(core, request.cwd, env), env)
        if await asyncio.to_thread(git.commit_of, "HEAD") is None:
            raise FleetError(
                ErrorCode.GIT, f"{git.folder} is not a repository with a commit", "run `git init`, and commit"
            )
        async with sandboxed.sandbox(core, request.cwd, None, env) as box:
            await box.run("true")
        note("host", "ok", "a sandbox starts here, in a git repository")
    except FleetError as error:
        note("host", "failure", error.message, error.hint)
    note("identity", "ok", f"only {caller} will be able to decide on the run")
    if missing := [name for name in ROLES if name not in known.config.boss.roles]:
        note("set-up", "failure", f"nothing is chosen for {', '.join(missing)}", "agent_fleet boss setup --apply")
    else:
        note("set-up", "ok", "each role has its settings")
    folder = core.paths.workspaces if core.paths.workspaces.exists() else core.paths.state
    is_writable = os.access(folder, os.W_OK) and os.statvfs(folder).f_bavail > 0
    note(
        "state",
        "ok" if is_writable else "failure",
        f"{folder} is {'not ' * (not is_writable)}writable",
        "" if is_writable else "make room there",
    )
    order = order_for(core, request, "boss", env)
    for name, stage in {stage.name: stage for stage in order.pipeline.walk() if stage.role}.items():
        try:
            launch = pipeline_request.plan_stage(core, order, stage, env).launch
        except FleetError as error:
            note(name, "failure", error.message, error.hint)
            continue
        listed = inventory.cached(core.paths, launch.harness, inventory_key(known.harness(launch.harness), known, env))
        models = {form for model in (listed.models if listed else []) for form in (model, model.partition("/")[2])}
        about = f"{launch.model or 'the default model'} on {launch.harness}"
        if launch.model and not models:
            note(name, "warning", f"{about}, which has no list of models to check", "agent_fleet models")
        elif launch.model and launch.model not in models:
            note(name, "failure", f"{launch.harness} has no model {launch.model}", "see `agent_fleet models`")
        else:
            note(name, "ok", about)
    return checks


async def current_proof(core: Core, job: Job, env: Mapping[str, str]) -> Json:
    store = core.records.store
    order = PipelineParams.model_validate(store.jobs[job.id].params)
    if (proof := evidence.latest(store, job.id, order)) is None:
        raise FleetError(
            ErrorCode.NOT_READY, f"{order.handle} has no proof", f"agent_fleet boss status {order.handle} --wait"
        )
    row = store.workspaces.get(order.workspace or "")
    work = (await sandboxed.snapshot(core, row.id, env)).work if row else None
    is_current = work is not None and (work.head, work.tree) == (proof["head"], proof["tree"])
    return {**proof, "current": is_current, "advisory": evidence.ADVISORY}


def _pipeline() -> pipelines.Pipeline:
    """Always our own, since the promises about its participants rest on it."""
    return pipelines.load(data_folder("profiles") / "pipelines/boss.yaml")
