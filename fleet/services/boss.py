"""Starts Boss runs, shows their proofs, and takes their creators' decisions."""

from __future__ import annotations

from typing import Literal

from fleet.credentials.saved_environments import SyncedEnvironment, synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.results.pipelines import (
    BossRunResult,
    BossRunView,
    BossStatusResult,
    DecisionView,
    PipelineRunSummary,
    ProofId,
    ProofResult,
    ProofView,
    ReadinessResult,
    RoutesResult,
)
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.reading import Reading
from fleet.services.request import RequestContext, check_timeout
from fleet.services.team_views import pipeline_run_summary, pipeline_run_view
from fleet.services.views import member_view
from fleet.supervisor.timers import Timers
from fleet.teams import boss, evidence, planning
from fleet.teams.job_params import PipelineParams, PipelineRequest, ProofDecision
from fleet.workers.core import Core

_LISTED_JOBS = 50
_MOST_ROUNDS = 50


class BossService:
    """Serves Boss runs to callers outside a sandbox. Only a run's creator can decide on its proof."""

    def __init__(self, core: Core, engine: JobEngine, *, access: Access, tracker: JobTracker, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access
        self._tracker = tracker
        self._timers = timers

    async def plan(self, request: RequestContext) -> RoutesResult:
        """Return the route that each stage of a Boss run would have."""
        request.require_command("boss plan")
        params = boss.params_for(self._core, _without_goal(request), handle="boss", env=request.env)
        return RoutesResult(routes=await planning.plan(self._core, params, request.env))

    async def check_readiness(self, request: RequestContext) -> ReadinessResult:
        """Check whether a Boss run could start. If a check fails, raise an error that carries every check's result."""
        request.require_command("boss doctor")
        return await self._check_readiness(request, _without_goal(request))

    async def _check_readiness(self, request: RequestContext, wanted: PipelineRequest) -> ReadinessResult:
        checks = await boss.readiness(self._core, wanted, caller=request.principal.name, env=request.env)
        result = ReadinessResult(checks=checks)
        if failed := next((check for check in checks if check.status == "failure"), None):
            problem = f"not ready for a Boss run: {failed.name}: {failed.detail}"
            raise FleetError(ErrorCode.NOT_READY, problem, failed.fix or "", **result.to_json())
        return result

    async def create(
        self, request: RequestContext, goal: str, *, rounds: int, options: PipelineOptions
    ) -> BossRunResult:
        """Start a Boss run if it is ready to start, and return at once."""
        request.require_command("boss create")
        if not 1 <= rounds <= _MOST_ROUNDS:
            raise FleetError(ErrorCode.USAGE, f"--rounds cannot be {rounds}", f"give a number from 1 to {_MOST_ROUNDS}")
        job_id, handle = boss.id_and_handle(request.id, self._core.config_cache.config.boss.handle_prefix)
        if repeated := self._store.jobs.get(job_id):
            return self._show(repeated)
        wanted = options.to_request(request, pipeline="boss", roles=[], task=goal)
        params = boss.params_for(self._core, wanted, handle=handle, env=request.env, rounds=rounds)
        for check in (await self._check_readiness(request, wanted)).checks:
            if check.status == "warning":
                request.warn(f"{check.name}: {check.detail}")
        for warning in planning.warnings_of(await planning.plan(self._core, params, request.env)):
            request.warn(warning)
        params.start = await planning.fix_start(self._core, params, request.env)
        async with synced_environment(self._core.paths, request.env) as env:
            job = planning.start_pipeline(self._engine, job_id, params, manager=request.principal.name, env=env)
        self._timers.ensure_background_support(request.principal, request.send_progress)
        return self._show(job)

    async def status(
        self, request: RequestContext, name: str | None, *, wait: bool, timeout: float | None
    ) -> Reading[BossStatusResult]:
        """Return the named Boss run. Without a name, list the repository's latest Boss runs."""
        request.require_command("boss status")
        if name is None:
            if wait:
                request.warn("--wait has no effect without a run's id, so this only lists the runs")
            return Reading(BossStatusResult(runs=self._latest_boss_runs(request)))
        job = _require_approval_stage(self._tracker.find(name), name)

        def show(job: Job) -> BossStatusResult:
            return BossStatusResult(run=self._show(job).run)

        return await self._tracker.watch(request, job, show, detach=not wait, timeout=timeout)

    async def proof(self, request: RequestContext, name: str, *, renew: bool, timeout: float | None) -> ProofResult:
        """Return a run's latest proof. With `renew`, first have a new one made if the work has changed."""
        request.require_command("boss proof")
        job = (
            self._tracker.find_own(request.principal, name, "renew the proof of") if renew else self._tracker.find(name)
        )
        _require_approval_stage(job, name)
        if renew:
            await self._renew_if_stale(request, job)
            await self._tracker.follow(request, job, self._show, detach=False, timeout=timeout)
        return ProofResult(proof=await boss.current_proof(self._core, job, request.env))

    async def approve(
        self, request: RequestContext, name: str, *, note: str | None, revision: int | None, timeout: float | None
    ) -> BossRunResult:
        """Accept the latest proof, and follow the run while it lands the work."""
        request.require_command("boss approve")
        check_timeout(timeout)
        async with synced_environment(self._core.paths, request.env) as env:
            job = await self._decide(request, name, "approved", env=env, note=note, revision=revision)
        return await self._tracker.follow(request, job, self._show, detach=False, timeout=timeout)

    async def reject(
        self, request: RequestContext, name: str, *, note: str | None, revision: int | None
    ) -> BossRunResult:
        """Reject the latest proof, and wait until the team has stopped."""
        request.require_command("boss reject")
        async with synced_environment(self._core.paths, request.env) as env:
            job = await self._decide(request, name, "rejected", env=env, note=note, revision=revision)
        return self._show(await self._tracker.until_stopped(request, job))

    async def cancel(self, request: RequestContext, name: str) -> BossRunResult:
        """End a Boss run with no decision, and wait until the team has stopped."""
        request.require_command("boss cancel")
        job = _require_approval_stage(self._tracker.find_to_cancel(request.principal, name), name)
        return self._show(await self._tracker.cancel(request, job))

    def _latest_boss_runs(self, request: RequestContext) -> list[PipelineRunSummary]:
        jobs = self._store.jobs.of(self._access.repository(request))
        boss_runs = [job for job in jobs if job.kind == "pipeline" and PipelineParams.of(job).is_boss]
        return [
            pipeline_run_summary(job).model_copy(update={"state": _state(job)}) for job in boss_runs[-_LISTED_JOBS:]
        ]

    async def _renew_if_stale(self, request: RequestContext, job: Job) -> None:
        if not job.awaits_decision or (await boss.current_proof(self._core, job, request.env)).current:
            return
        async with synced_environment(self._core.paths, request.env) as env:
            job = self._store.jobs[job.id]  # Another request may have decided or renewed meanwhile.
            if job.awaits_decision:
                params = PipelineParams.of(job)
                params.renewals += 1
                job.params = params.model_dump()
                job.resumed_at = request.sent_at
                self._engine.resume(job, env)

    async def _decide(
        self,
        request: RequestContext,
        name: str,
        state: Literal["approved", "rejected"],
        *,
        env: SyncedEnvironment,
        note: str | None,
        revision: int | None,
    ) -> Job:
        """Store the caller's decision on a proof that is still current, and resume or cancel the run."""
        caller = request.principal
        job = _require_approval_stage(self._tracker.find_own(caller, name, "decide on"), name)
        params = PipelineParams.of(job)
        if params.decision and params.decision.request == request.id:
            return job
        if not note or not note.strip():
            raise FleetError(ErrorCode.USAGE, "a decision needs a note", "say why with --note")
        proof = await self._proof_to_decide_on(request, job, name)
        if revision not in (None, proof.revision):
            problem = f"the latest proof is {proof.revision}, not {revision}"
            raise FleetError(ErrorCode.STALE_PROOF, problem, f"read it: agent_fleet boss proof {name}")
        if not proof.current:
            hint = f"to get a new proof: agent_fleet boss proof {name} --renew"
            raise FleetError(ErrorCode.STALE_PROOF, f"the work has changed since proof {proof.revision}", hint)
        params.decision = ProofDecision(
            state=state, note=note, by=caller.name, request=request.id, revision=proof.revision, digest=proof.digest
        )
        with self._store.transaction():
            job = self._store.jobs.update(job.id, params=params.model_dump())
            if state == "approved":
                self._engine.resume(job, env)
            else:
                self._engine.cancel(job, f"rejected by {caller.name}")
        self._access.dismiss(request, job.id, "notice")
        return self._store.jobs[job.id]

    async def _proof_to_decide_on(self, request: RequestContext, job: Job, name: str) -> ProofView:
        """Return a run's latest proof. Refuse a run that awaits no decision, or that changed while this was read."""
        proof = await boss.current_proof(self._core, job, request.env) if job.awaits_decision else None
        current = self._store.jobs[job.id]
        if proof and current.awaits_decision and current.ended_at == job.ended_at:
            return proof
        why = "it is still at work" if _state(current) == "active" else f"it is {_state(current)} already"
        raise FleetError(
            ErrorCode.NOT_READY, f"cannot decide on {name}: {why}", f"see `agent_fleet boss status {name}`"
        )

    def _show(self, job: Job) -> BossRunResult:
        params = PipelineParams.of(job)
        proof = evidence.latest_proof(self._store, job.id, params)
        decision = params.decision
        pipeline_run = pipeline_run_view(self._store, job)
        pipeline_run.state = _state(job)
        view = BossRunView(
            **dict(pipeline_run),
            boss_run_id=job.id,
            awaits_decision=job.awaits_decision,
            participants=[member_view(each) for each in self._store.live_workers() if each.launch.job == job.id],
            proof=ProofId(revision=proof.revision, digest=proof.digest) if proof else None,
            decision=DecisionView(**decision.model_dump(exclude={"request"})) if decision else None,
            advisory=evidence.ADVISORY,
        )
        return BossRunResult(run=view)


def _without_goal(request: RequestContext) -> PipelineRequest:
    """Return a Boss run's request with a placeholder for its goal, for `boss plan` and `boss doctor`."""
    return PipelineOptions().to_request(request, pipeline="boss", roles=[], task="?")


def _require_approval_stage(job: Job, name: str) -> Job:
    """Return a job if its pipeline has an approval stage. The `boss` commands serve any such pipeline."""
    if job.kind != "pipeline" or not any(stage.approval for stage in PipelineParams.of(job).pipeline.walk()):
        raise FleetError(ErrorCode.UNKNOWN_RUN, f"{name} is not a Boss run", "see `agent_fleet boss status`")
    return job


def _state(job: Job) -> str:
    """Return a Boss run's state. A decision replaces the job's own state, and a run that waits counts as active."""
    if decision := PipelineParams.of(job).decision:
        return decision.state
    return "active" if job.is_open else job.state
