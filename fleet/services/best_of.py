"""Starts and follows the pipeline of `run --best-of`."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fleet.credentials.saved_environments import synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.launch.flags import SpawnFlags, to_spawn_options
from fleet.model.job import Job
from fleet.results.best_of import BestOfResult, BestOfView
from fleet.results.spawning import RunCommandResult
from fleet.sandbox.profiles import PermissionProfile
from fleet.services.inputs import check_command, check_text
from fleet.services.job_tracker import JobTracker
from fleet.services.pipeline_options import caller_folder
from fleet.services.request import RequestContext, check_timeout
from fleet.services.views import message_view, worker_view
from fleet.supervisor.timers import Timers
from fleet.teams import best_of, planning
from fleet.teams.job_params import BestOf, PipelineParams
from fleet.teams.pipelines import Pipeline, Stage
from fleet.workers import admission
from fleet.workers.core import Core
from fleet.workspaces import start_point
from fleet.workspaces.git import Git

_MOST_CANDIDATES = 8
# Each of these would give every worker the same harness, folder or branch, or is for a single worker.
_REFUSED_FLAGS = ("harness", "profile", "model", "review", "no_worktree", "branch", "restart", "fresh", "attach")


class BestOfService:
    """Gives one task to several workers, for a caller outside a sandbox."""

    def __init__(self, core: Core, engine: JobEngine, *, tracker: JobTracker, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._tracker = tracker
        self._timers = timers

    async def run(
        self,
        request: RequestContext,
        task: str,
        flags: SpawnFlags,
        *,
        candidates: str | None,
        judge: str | None,
        check: str | None,
        timeout: float | None,
        attach: Sequence[str] | None,
    ) -> RunCommandResult:
        """Give the task to every candidate, wait for them all, and return the table that compares them.

        The result also has the reply of the worker that the judge recommends, or else of the first that passed its
        checks.
        """
        request.require_command("run")
        request.require_command("pipeline run")
        check_text("task", task)
        check_command(check)
        check_timeout(timeout)
        job_id = f"run-{request.id[:8]}"
        job = self._store.jobs.get(job_id)
        if job is None:
            self._check_flags(flags, attach=attach)
            options = to_spawn_options(flags)
            params = PipelineParams(
                host=options.host,
                host_labels=list(options.host_labels),
                task=task,
                cwd=_absolute(flags.get("cwd") or ".", caller_folder(request)),
                base=flags.get("base"),
                check=check,
                pipeline=_pipeline(candidates, role=flags.get("role"), judge=judge),
                handle=flags.get("id") or job_id,
                best_of=BestOf(flags=_with_absolute_paths(flags, caller_folder(request)), timeout=timeout),
            )
            await self._plan(request, params)
            async with synced_environment(self._core.paths, request.env) as env:
                job = planning.start_pipeline(self._engine, job_id, params, manager=request.principal.name, env=env)
            self._timers.ensure_background_support(request.principal, request.send_progress)
        shown = await self._tracker.follow(request, job, _comparison, detach=False, timeout=None)
        assert shown.best_of
        return self._result(shown.best_of)

    def _check_flags(self, flags: SpawnFlags, *, attach: Sequence[str] | None) -> None:
        given = {**flags, "attach": attach}
        if refused := next((name for name in _REFUSED_FLAGS if given.get(name)), None):
            hint = "leave it out. To choose harnesses and models, write --best-of HARNESS:MODEL,HARNESS"
            raise FleetError(ErrorCode.USAGE, f"--{refused.replace('_', '-')} doesn't go with --best-of", hint)
        if flags.get("on_limit") == "switch":
            problem = "--on-limit switch doesn't go with --best-of, which compares the harnesses that you name"
            raise FleetError(ErrorCode.USAGE, problem, "use --on-limit wait, or leave the flag out")
        if any("=" in variable for variable in flags.get("env") or []):
            problem = "--env NAME=VALUE doesn't go with --best-of, because a run's flags are stored in the database"
            raise FleetError(ErrorCode.USAGE, problem, "set the variable in your shell, and give --env NAME")
        if self._core.paths.is_temporary:
            problem = "--ephemeral would delete the private workspaces of --best-of, and the work in them"
            raise FleetError(ErrorCode.USAGE, problem, "leave --ephemeral out")

    async def _plan(self, request: RequestContext, params: PipelineParams) -> None:
        """Check that every worker can start, and record in `params` the folder and the commit that they start from."""
        assert params.best_of
        planning.fix_placement(self._core, params, request.env)
        for stage in filter(lambda each: each.role, params.pipeline.walk()):
            spawn = best_of.spawn_of(params, stage, request.principal, dict(request.env))
            if self._store.worker(spawn.worker_id or ""):
                problem = f"cannot start {spawn.worker_id}: a worker has that id"
                raise FleetError(ErrorCode.ID_TAKEN, problem, "choose another --id, or leave the flag out")
            planned = await admission.plan(self._core, spawn)
            launch = planned.launch
            params.cwd = launch.cwd
            if launch.network != "open":  # The judge reads the same code, so its network is closed too.
                params.best_of.judge_network = "none"
            if stage.read_only and (named := planned.route.definition.permission_profile):
                _keep_limits_of_role(params.best_of, planned.settings.permission(named))
        start = await planning.fix_start(self._core, params, request.env)
        source = Git(planning.project_root(self._core, params.cwd, request.env), request.env)
        start.base = await asyncio.to_thread(start_point.commit_of, source, start.base)
        params.start = start

    def _result(self, view: BestOfView) -> RunCommandResult:
        ranked = sorted(best_of.usable(view), key=lambda each: (each.worker != view.recommended, not each.files))
        worker = self._core.records.workers.find(ranked[0].worker)
        message = self._store.last_message(worker.spawn_id)
        assert message
        return RunCommandResult(
            worker=worker_view(self._store, worker),
            message=message_view(message),
            reply=self._store.reply(message.id),
            usage=ranked[0].usage,
            best_of=view,
        )


def _keep_limits_of_role(run: BestOf, profile: PermissionProfile) -> None:
    """Make sure that the judge gets no more rights than its role's permission profile gives.

    A read-only profile is used as it is. Any other is replaced by a read-only one, which keeps a closed network closed.
    """
    if profile.hardened and profile.workspace == "read-only":
        run.judge_profile = profile.name
    elif profile.network != "open":
        run.judge_network = "none"


def _comparison(job: Job) -> BestOfResult:
    return BestOfResult(best_of=job.result.get("bestOf"))


def _with_absolute_paths(flags: SpawnFlags, folder: str) -> dict[str, object]:
    """Return the flags with absolute paths, since the workers do not start in the caller's folder."""
    given: dict[str, object] = dict(flags)
    for name, paths in (("read", flags.get("read")), ("write", flags.get("write")), ("socket", flags.get("socket"))):
        given[name] = [_absolute(path, folder) for path in paths or []]
    return given


def _absolute(path: str, folder: str) -> str:
    return path if path.startswith(("~", "unix://")) else str(Path(folder, path))


def _pipeline(candidates: str | None, *, role: str | None, judge: str | None) -> Pipeline:
    """Return the pipeline that has one stage for each `HARNESS[:MODEL]`, all at once, and then the judge."""
    entries = [entry.strip() for entry in (candidates or "").split(",") if entry.strip()]
    if not 2 <= len(entries) <= _MOST_CANDIDATES:
        needs = "--judge needs --best-of" if candidates is None else "--best-of needs a list"
        problem = f"{needs} with 2 to {_MOST_CANDIDATES} harnesses"
        raise FleetError(ErrorCode.USAGE, problem, "write it as --best-of HARNESS,HARNESS:MODEL")
    stages, seen = [], Counter([best_of.JUDGE])
    for entry in entries:
        harness, _, model = entry.partition(":")
        name = re.sub(r"[^a-z0-9]+", "-", harness.lower()).strip("-")[:25] or "auto"
        seen[name] += 1
        name = f"{name}-{seen[name]}" if seen[name] > 1 else name
        stages.append(Stage(name=name, role=role or "auto", harness=harness, model=model or None, checks=False))
    judges = (
        [Stage(name=best_of.JUDGE, role=judge or "auto", read_only=True, checks=False)] if judge is not None else []
    )
    return Pipeline(name="best-of", stages=[Stage(parallel=stages), *judges])
