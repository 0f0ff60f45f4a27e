"""Lands the work in a private workspace."""

from __future__ import annotations

from fleet.credentials.saved_environments import synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.results.landing import LandingResult, LandingView
from fleet.services import landing_progress, pull_request_progress
from fleet.services.access import Access
from fleet.services.inputs import check_command
from fleet.services.request import RequestContext, check_timeout
from fleet.services.unreachable import UnreachableHosts
from fleet.teams import board
from fleet.workers import grant_requests, hidden_paths
from fleet.workers.core import Core
from fleet.workspaces import landing, project_settings, screening
from fleet.workspaces.landing import LandingParams
from fleet.workspaces.landing_state import WAIT_WARNING
from fleet.workspaces.lookup import require_workspace
from fleet.workspaces.pull_requests import following
from fleet.workspaces.remote import check_hosts


class LandingService:
    """Starts landings, and waits for them."""

    def __init__(self, core: Core, engine: JobEngine, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access

    async def land(
        self,
        request: RequestContext,
        worker_id: str,
        *,
        mode: str | None,
        dry_run: bool,
        summary: str | None,
        target: str | None,
        strategy: str | None,
        branch: str | None,
        check: str | None,
        allow: str | None,
        timeout: float | None,
        draft: bool = False,
        follow: bool = False,
        detach: bool = False,
        tree: str | None = None,
    ) -> LandingResult:
        """Land the work of a worker that the caller manages. `allow` is a list of kinds with commas between them."""
        request.require_command("reintegrate")
        principal = request.principal
        check_command(check)
        landing.check_flags(strategy=strategy, branch=branch)
        landing.check_pull_request_flags(mode, draft=draft, follow=follow)
        if detach and not follow:
            raise FleetError(ErrorCode.USAGE, "--detach goes only with --follow", "add --follow, or leave --detach out")
        worker = self._access.find_managed(principal, worker_id, "land the work of")
        workspace = require_workspace(self._store, worker)
        if principal.worker and target not in (None, workspace.checkout.target):
            raise FleetError(ErrorCode.FORBIDDEN, "a worker can land only on the branch that the work came from", "")
        if principal.worker and branch:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot use --branch", "leave it out")
        if principal.worker and allow:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot use --allow", "ask your manager to land the work")
        if check and principal.worker and principal.worker.launch.placement:
            self._refuse_check_at_home(workspace)
        if not worker.launch.writes:
            hint = f"name the worker that owns the workspace: agent_fleet land {workspace.checkout.owner}"
            raise FleetError(ErrorCode.USAGE, f"{worker.id} only reads that workspace", hint)
        params = LandingParams(
            worker=worker.id,
            workspace=workspace.id,
            mode=mode or "",
            dry_run=dry_run,
            summary=summary,
            target=target,
            strategy=strategy or "",
            branch=branch,
            check=check,
            allow=screening.parse_allowances(allow),
            tree=tree,
            draft=draft,
            follow=follow,
        )
        is_repeat = self._store.jobs.get(landing.job_id(request.id)) is not None
        if follow and not is_repeat and (fixing := following.job_in_a_round(self._store, params)):
            result = pull_request_progress.result_so_far(fixing, workspace)  # That job pushes the work itself.
        else:
            # A tool's result would get each line of progress as a warning.
            result = await self._start_and_wait(request, params, timeout, shows_progress=not request.as_tool)
        if follow and not detach and result.landing.follow:
            await pull_request_progress.until_settled(self._core.records, request, result, timeout)
        return result

    async def land_own(self, request: RequestContext, params: LandingParams, timeout: float | None) -> LandingResult:
        """Land the work of the worker that is calling, as `complete` does."""
        request.require_command("complete")
        if self._access.own_worker(request.principal).id != params.worker:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker can hand in only its own work", "ask your manager")
        return await self._start_and_wait(request, params, timeout, shows_progress=False)

    def _refuse_check_at_home(self, workspace: Workspace) -> None:
        """Refuse `--check` from a controller on another host, if the check's command would run on the home machine."""
        if check_hosts.placement_of_checks(self._core, workspace) is None:
            problem = "a worker on another host cannot use --check, because a landing's checks run at home"
            raise FleetError(ErrorCode.FORBIDDEN, problem, "have the worker run that command before you land its work")

    def _is_being_landed(self, request: RequestContext, workspace: Workspace) -> bool:
        """Return whether this request has started a landing before, or another landing of the workspace is open."""
        if self._store.jobs.get(landing.job_id(request.id)):
            return True
        landings = (job for job in self._store.jobs.open() if job.kind == "landing")
        return any(LandingParams.model_validate(job.params).workspace == workspace.id for job in landings)

    def _check_is_at_rest(self, worker: Worker) -> None:
        if worker.ended_at is None and not self._core.records.workers.is_at_rest(worker):
            if error := UnreachableHosts(self._core).error(worker, f"cannot land {worker.id}: its turn has not ended"):
                raise error
            hint = f"wait for its turn to end first: agent_fleet wait {worker.id}"
            if worker.question:
                hint = f"{grant_requests.how_to_answer(worker)}, and let its turn end"
            raise FleetError(ErrorCode.BUSY, f"cannot land {worker.id}: it is {worker.state}", hint)

    async def _start_and_wait(
        self, request: RequestContext, params: LandingParams, timeout: float | None, *, shows_progress: bool
    ) -> LandingResult:
        """Start a landing, or join the one that is under way, and return its result."""
        check_timeout(timeout)
        workers = self._core.records.workers
        project = await project_settings.load_for_landing(self._core, workers.find(params.worker), request.env)
        async with synced_environment(self._core.paths, request.env) as env:
            # Nothing may be awaited between these checks and the start, or a turn could begin meanwhile.
            worker = workers.find(params.worker)
            if not params.completes:
                workspace = require_workspace(self._store, worker)
                if not params.dry_run and not self._is_being_landed(request, workspace):
                    self._check_is_at_rest(worker)
            task = board.last_claimed_by(self._store, worker)
            params.task = task.id if task else None
            job = landing.start(self._engine, request.id, params, project=project, caller=request.principal, env=env)
        request.note_job(job.parent or job.id)
        waiting = self._follow(request, job.id) if shows_progress else self._engine.until_at_rest(job.id)
        job = await request.within(timeout, waiting, _still_landing)
        self._access.dismiss(request, job.id, "notice", "failure")
        for warning in dict.fromkeys([*job.warnings, *job.result.get("warnings", [])]):
            request.warn(warning)
        if reason := job.reason:
            hint = reason.hint
            if job.is_open and not request.principal.worker:
                hint += f"\nor end the landing: agent_fleet pipeline cancel {job.parent or job.id}"
            error = FleetError(reason.code, reason.message, hint, landing=job.result)
            if reason.code == ErrorCode.CHECK_FAILED:
                await hidden_paths.add_to_landing_hint(self._core, request.principal, worker, error)
            raise error
        view = LandingView.from_stored(job.result)
        if follow_job := self._store.jobs.get(job.result.get("followJob", "")):
            view.follow = pull_request_progress.view_of(follow_job)
        return LandingResult(landing=view)

    async def _follow(self, request: RequestContext, job_id: str) -> Job:
        """Wait until a landing has ended or waits for a person, and tell the caller of each step as it begins."""
        reported: set[str] = set()

        def job_at_rest() -> Job | None:
            job = self._store.jobs[job_id]
            for line in landing_progress.lines_so_far(self._store, job):
                if line not in reported:
                    reported.add(line)
                    request.inform(line)
            for warning in job.warnings if job.state == "active" else []:
                if warning.startswith(WAIT_WARNING) and warning not in reported:
                    reported.add(warning)
                    request.warn(warning)
            return job if self._engine.is_at_rest(job) else None

        return await self._core.records.changes.until([job_id], job_at_rest)


def _still_landing() -> FleetError:
    hint = "run the same command again to go on waiting, or read the result later with `agent_fleet inbox`"
    return FleetError(ErrorCode.TIMEOUT, "the landing goes on", hint)
