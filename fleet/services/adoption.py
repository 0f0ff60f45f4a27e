"""Lets a manager take over another manager's workers."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.results.inbox import AdoptResult
from fleet.services import views
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.status import recent_workers
from fleet.settings.cache import ConfigCache
from fleet.workers.adoption import change_manager
from fleet.workers.records import Records


class AdoptionService:
    """Decides which workers a manager may adopt, and hands them over."""

    def __init__(self, records: Records, access: Access, *, paths: FleetPaths, config_cache: ConfigCache) -> None:
        self._records = records
        self._store = records.store
        self._access = access
        self._paths = paths
        self._config_cache = config_cache

    def adopt(
        self, request: RequestContext, ids: list[str] | None, *, all_orphans: bool = False, force: bool = False
    ) -> AdoptResult:
        """Take over the named workers, or this repository's orphans. A live manager's workers need `force`."""
        request.require_command("adopt")
        if ids and all_orphans:
            problem = "name the workers to adopt, or give --all, but not both"
            raise FleetError(ErrorCode.USAGE, problem, "leave out the names or --all")
        if not ids and not all_orphans:
            hint = "name the workers to adopt, or give --all; `agent_fleet list` shows their names"
            raise FleetError(ErrorCode.USAGE, "no worker was named", hint)
        found = [self._records.workers.find(each) for each in ids] if ids else self._orphans(request, force=force)
        workers = list({worker.id: worker for worker in found}.values())
        if not force:
            for worker in workers:
                self._check_manager_is_gone(request, worker)
        with self._store.transaction():
            for worker in workers:
                change_manager(self._records, self._paths, worker, request.principal.name)
        return AdoptResult(workers=[views.worker_view(self._store, worker) for worker in workers])

    def _orphans(self, request: RequestContext, *, force: bool) -> list[Worker]:
        """Return the workers that `--all` takes, and warn of any whose manager cannot be checked."""
        recent = recent_workers(self._store, self._config_cache.config)
        candidates = [worker for worker in recent if self._access.can_adopt(request, worker, force=True)]
        if force:
            return candidates
        unchecked = [worker.id for worker in candidates if self._access.manager_is_alive(request, worker) is None]
        if unchecked:
            request.warn(
                f"--all leaves out {', '.join(unchecked)}, because a manager that is only a name may still be running. "
                "To take them, name them or add --force"
            )
        return [worker for worker in candidates if self._access.can_adopt(request, worker)]

    def _check_manager_is_gone(self, request: RequestContext, worker: Worker) -> None:
        if worker.manager_mailbox != request.principal.mailbox and self._access.manager_is_alive(request, worker):
            problem = f"cannot adopt {worker.id}: its manager, {worker.manager}, is still running"
            raise FleetError(ErrorCode.NOT_YOURS, problem, "to take it anyway, add --force")
