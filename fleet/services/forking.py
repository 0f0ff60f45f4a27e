"""Starts a new worker from a copy of another worker's workspace and conversation."""

from __future__ import annotations

from dataclasses import replace

from fleet.model.worker import Worker
from fleet.results.forking import ForkResult
from fleet.routing.options import none_if_auto
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.services.access import Access
from fleet.services.inputs import check_text
from fleet.services.request import RequestContext
from fleet.services.spawning import SpawningService
from fleet.services.views import worker_view
from fleet.supervisor.timers import Timers
from fleet.teams import forks
from fleet.workers.admission import SpawnRequest
from fleet.workers.core import Core


class ForkService:
    """Serves the `fork` command. The caller must manage the original worker, and be allowed to spawn."""

    def __init__(self, core: Core, access: Access, *, spawning: SpawningService, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access
        self._spawning = spawning
        self._timers = timers

    async def fork(
        self,
        request: RequestContext,
        worker_id: str,
        task: str | None,
        *,
        new_id: str | None,
        harness: str | None,
        model: str | None,
    ) -> ForkResult:
        """Start the fork, and return once it is ready or queued. A repeated request gets the fork that it made."""
        request.require_command("fork")
        original = self._access.find_managed(request.principal, worker_id, "fork")
        request.require_command("spawn")  # A role that may not spawn must not get a new worker in this way.
        if task is not None:
            check_text("task", task)
        worker = self._store.worker_of_spawn(request.id)
        if worker is None:
            forks.check_id_is_new(self._core, new_id)
            spawn = self._request(request, original, harness=none_if_auto(harness), model=none_if_auto(model))
            worker = await forks.fork(self._core, original, spawn._replace(worker_id=new_id, task=task))
        self._timers.ensure_background_support(request.principal, request.send_progress)
        worker = await self._spawning.until_ready(request, worker)
        has_session = worker.conversation.session_id == original.conversation.session_id
        return ForkResult(
            worker=worker_view(self._store, worker),
            resumed=False,
            task_delivered=task is not None,
            warnings=worker.warnings,
            forked_from=original.id,
            context="session" if has_session and worker.conversation.has_history else "transcript",
        )

    def _request(
        self, request: RequestContext, original: Worker, *, harness: str | None, model: str | None
    ) -> SpawnRequest:
        core, launch = self._core, original.launch
        if harness and forks.harness_named(core, harness, request.env) == launch.harness:
            harness = None
        options = forks.options_like(core, original, harness=harness, model=model)
        warnings = []
        if not launch.hardened:
            earlier = launch.earlier_sandbox
            profile = earlier.permission_profile if earlier else DEFAULT_PERMISSION_PROFILE
            options = replace(options, permission_profile=profile, network=earlier.network if earlier else None)
            warnings.append(f"{launch.permission_profile} never carries over to a new spawn, so the fork is {profile}")
        elif original.ended_at is not None:
            options = forks.without_granted_network(core, original, options, request.env)
            if options.network != launch.network:
                warnings.append(
                    f"the grant of --network {launch.network} ended with {original.id}, so the fork has --network "
                    f"{options.network}; to widen it again, use `agent_fleet grant`"
                )
        return SpawnRequest(
            spawn_id=request.id,
            worker_id=None,
            task=None,
            options=forks.within_rights_of(core, request.principal, options),
            fresh=False,
            tethered=False,
            caller=request.principal,
            caller_cwd=launch.cwd,
            env=request.env,
            warnings=warnings,
        )
