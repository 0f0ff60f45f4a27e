"""Checks a worker's authority in the commands that can also run without the daemon."""

from __future__ import annotations

from fleet.launch.resolve import LaunchPlan
from fleet.paths import FleetPaths
from fleet.routing.route import SpawnOptions
from fleet.services.access import Access
from fleet.services.local_context import CallerContext
from fleet.services.request import RequestContext
from fleet.workers import admission, delegation
from fleet.workers.records import Records


class CallerContexts:
    """Builds the context that a command with `where="either"` gets when it runs in the daemon."""

    def __init__(self, records: Records, paths: FleetPaths, access: Access) -> None:
        self._records = records
        self._paths = paths
        self._access = access

    def of(self, request: RequestContext) -> CallerContext:
        """Return the context of a request's caller."""
        authority = None
        if request.principal.worker:
            authority = _CallingWorker(request, records=self._records, paths=self._paths, access=self._access)
        return CallerContext(paths=self._paths, cwd=request.cwd, env=request.env, worker=authority)


class _CallingWorker:
    """Implements `WorkerAuthority`, which explains each method, from the daemon's records."""

    def __init__(self, request: RequestContext, *, records: Records, paths: FleetPaths, access: Access) -> None:
        self._request = request
        self._principal = request.principal
        self._records = records
        self._paths = paths
        self._access = access

    @property
    def is_sandboxed(self) -> bool:
        return self._principal.is_sandboxed

    def require_user(self, action: str) -> None:
        self._access.require_user(self._principal, action)

    def require_controller(self, action: str) -> None:
        self._access.require_controller(self._principal, action)

    def check_current_folder(self) -> None:
        delegation.check_request(
            self._records.store,
            self._access.own_worker(self._principal),
            SpawnOptions(),
            caller_cwd=self._request.cwd,
            env=self._request.env,
            paths=self._paths,
        )

    def check_manages(self, worker_id: str, verb: str) -> None:
        self._access.find_managed(self._principal, worker_id, verb)

    def plan_spawn(self, options: SpawnOptions, worker_id: str | None, *, fresh: bool) -> LaunchPlan:
        spawn = admission.SpawnRequest(
            spawn_id=self._request.id,
            worker_id=worker_id,
            task=None,
            options=options,
            fresh=fresh,
            tethered=False,
            caller=self._principal,
            caller_cwd=self._request.cwd,
            env=self._request.env,
        )
        return admission.plan(self._records, self._paths, spawn)
