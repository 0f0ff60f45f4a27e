"""Gives a Boss run its parameters, checks that the run can start, and checks that its proof is still current."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import stable_id
from fleet.launch.caller_setup import inventory_key
from fleet.model.job import Job
from fleet.paths import FleetPaths
from fleet.results.pipelines import CheckStatus, ProofView, ReadinessCheck
from fleet.routing import inventory
from fleet.routing.options import none_if_auto
from fleet.settings import load as settings
from fleet.teams import boss_team, evidence, planning
from fleet.teams.job_params import PipelineParams, PipelineRequest
from fleet.teams.pipelines import Stage
from fleet.workers.core import Core
from fleet.workspaces import sandboxed, snapshots
from fleet.workspaces.git import Git


def id_and_handle(request_id: str, handle_prefix: str) -> tuple[str, str]:
    """Return the id and the short name of the run that a request starts."""
    job_id = f"boss-{uuid.uuid5(uuid.NAMESPACE_OID, request_id)}"
    return job_id, f"{handle_prefix}-{stable_id(job_id)[:6]}"


def params_for(
    core: Core, request: PipelineRequest, *, handle: str, env: Mapping[str, str], rounds: int = 8
) -> PipelineParams:
    """Return the parameters of a Boss run, with the settings that the config has for each role."""
    params = planning.params_for(core, request, handle=handle, env=env)
    params.pipeline = boss_team.built_in_pipeline()
    params.is_boss = True
    params.worktree = True
    configured = {str(role): saved for role, saved in settings.load(core.paths.config, env).config.boss.roles.items()}
    for stage in params.pipeline.walk():
        if stage.loop:
            stage.loop = rounds
        if saved := configured.get(stage.name):
            stage.harness = none_if_auto(saved.harness)
            stage.model = none_if_auto(saved.model)
            stage.effort = saved.effort
    return params


async def readiness(
    core: Core, request: PipelineRequest, *, caller: str, env: Mapping[str, str]
) -> list[ReadinessCheck]:
    """Check everything that a Boss run needs, so that it does not fail halfway for a cause that was known."""
    has_settings = _check_settings(core.paths, env)
    checks = [
        await _check_host(core, request.cwd, env),
        _result("identity", "ok", f"only {caller} will be able to decide on the run"),
        has_settings,
        _check_state_folder(core.paths),
    ]
    params = params_for(core, request, handle="boss", env=env)
    # Stages of the same name are one worker.
    stages = {stage.name: stage for stage in params.pipeline.walk() if stage.role}
    return checks + [await _check_role(core, params, stage, env=env) for stage in stages.values()]


async def current_proof(core: Core, job: Job, env: Mapping[str, str]) -> ProofView:
    """Return a run's latest proof, after a new snapshot has shown whether the work has changed since."""
    store = core.records.store
    params = PipelineParams.of(store.jobs[job.id])
    proof = evidence.latest_proof(store, job.id, params)
    if proof is None:
        hint = f"agent_fleet boss status {params.handle} --wait"
        raise FleetError(ErrorCode.NOT_READY, f"{params.handle} has no proof", hint)
    is_current = False
    if workspace := store.workspaces.get(params.workspace or ""):
        work = (await snapshots.snapshot(core, workspace.id, env)).work
        is_current = work.head == proof.head and work.tree == proof.tree
    return ProofView(**dict(proof), current=is_current, advisory=evidence.ADVISORY)


async def _check_host(core: Core, cwd: str, env: Mapping[str, str]) -> ReadinessCheck:
    try:
        git = Git(planning.project_root(core, cwd, env), env)
        if await asyncio.to_thread(git.commit_of, "HEAD") is None:
            problem = f"{git.folder} is not a repository with a commit"
            return _result("host", "failure", problem, fix="run `git init`, and commit")
        async with sandboxed.sandbox(core, cwd, None, env) as sandbox:
            await sandbox.run("true")
    except FleetError as error:
        return _result("host", "failure", error.message, fix=error.hint)
    return _result("host", "ok", "a sandbox starts here, in a git repository")


def _check_settings(paths: FleetPaths, env: Mapping[str, str]) -> ReadinessCheck:
    configured = settings.load(paths.config, env).config.boss.roles
    if missing := [role for role in boss_team.ROLES if role not in configured]:
        problem = f"nothing is chosen for {', '.join(missing)}"
        return _result("set-up", "failure", problem, fix="agent_fleet boss setup --apply")
    return _result("set-up", "ok", "each role has its settings")


def _check_state_folder(paths: FleetPaths) -> ReadinessCheck:
    folder = paths.workspaces if paths.workspaces.exists() else paths.state
    if os.access(folder, os.W_OK) and os.statvfs(folder).f_bavail > 0:
        return _result("state", "ok", f"{folder} is writable")
    return _result(
        "state", "failure", f"{folder} is not writable", fix="check the folder's permissions, and the disk's free space"
    )


async def _check_role(core: Core, params: PipelineParams, stage: Stage, *, env: Mapping[str, str]) -> ReadinessCheck:
    """Check that a stage's worker can be launched, and that its harness lists its model."""
    try:
        launch = (await planning.plan_stage(core, params, stage, env=env)).launch
    except FleetError as error:
        return _result(stage.name, "failure", error.message, fix=error.hint)
    known = settings.load(core.paths.config, env)
    listed = inventory.cached(core.paths, launch.harness, inventory_key(known.harness(launch.harness), known, env))
    full_names = listed.models if listed else []
    models = {*full_names, *(name.partition("/")[2] for name in full_names)}  # The provider may be left out.
    route = f"{launch.model or 'the default model'} on {launch.harness}"
    if launch.model and not models:
        detail = f"{route}, which has no list of models to check"
        return _result(stage.name, "warning", detail, fix="agent_fleet models")
    if launch.model and launch.model not in models:
        detail = f"{launch.harness} has no model {launch.model}"
        return _result(stage.name, "failure", detail, fix="see `agent_fleet models`")
    return _result(stage.name, "ok", route)


def _result(name: str, status: CheckStatus, detail: str, *, fix: str = "") -> ReadinessCheck:
    return ReadinessCheck(name=name, status=status, detail=detail, fix=fix or None)
