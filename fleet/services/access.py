"""Finds the workers that a caller may see or manage. Services get their workers from here."""

from __future__ import annotations

from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import repository_of
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, start_ticks, user_home
from fleet.services.request import RequestContext
from fleet.wire import OPERATOR
from fleet.workers import authorization
from fleet.workers.records import Records


class Access:
    """Looks up workers for a caller, and checks that the caller may see or manage them."""

    def __init__(self, records: Records, paths: FleetPaths) -> None:
        self._records = records
        self._store = records.store
        self._paths = paths

    def manages(self, principal: Principal, worker: Worker) -> bool:
        """Return whether the principal is the operator, the worker's manager, or a manager above that one."""
        return authorization.manages(self._store, principal, worker)

    def find_visible(self, principal: Principal, worker_id: str) -> Worker:
        """Return a worker that the principal may see. A worker sees only itself and the workers that it manages."""
        if principal.worker is None:
            return self._records.workers.find(worker_id)
        worker = self._store.worker(worker_id)
        if worker is None or not (worker.id == principal.worker.id or self.manages(principal, worker)):
            problem = f"you manage no worker {worker_id[:80]!r}"
            raise FleetError(ErrorCode.NOT_YOURS, problem, "see `agent_fleet intercom team`")
        return worker

    def find_managed(self, principal: Principal, worker_id: str, verb: str) -> Worker:
        """Return a worker that the principal manages. `verb` names the refused action in the error."""
        worker = self.find_visible(principal, worker_id)
        authorization.check_manages(self._store, principal, worker, verb)
        return worker

    def own_worker(self, principal: Principal) -> Worker:
        """Return the current record of a principal that is a worker, and refuse any other principal."""
        if principal.worker is None:
            raise FleetError(
                ErrorCode.USAGE, "only a worker can do this", "have a worker run this command in its own shell"
            )
        return self._records.workers.current(principal.worker)

    def repository(self, request: RequestContext) -> str:
        """Return the git folder of the caller's repository. A worker always gets its own, whatever folder it names."""
        if request.principal.worker:
            return request.principal.worker.launch.repository
        return repository_of(Path(request.cwd or "/"), user_home(request.env), self._paths)

    def manager_is_alive(self, request: RequestContext, worker: Worker) -> bool | None:
        """Return whether a worker's manager still runs, or None if no process is known for that manager."""
        if worker.parent:
            parent = self._store.worker_of_mailbox(worker.parent)
            return parent is not None and parent.ended_at is None
        process = self._store.mail.process_of(worker.manager)
        if process is None:
            return None
        pid, started = process
        return started == (start_ticks(pid) if request.processes is None else request.processes.get(pid))

    def can_adopt(self, request: RequestContext, worker: Worker, *, force: bool = False) -> bool:
        """Return whether `adopt --all` takes a worker: it is in this repository, and its manager's process is gone."""
        if worker.parent or worker.manager in (OPERATOR, request.principal.mailbox):
            return False
        if worker.launch.repository != self.repository(request):
            return False
        return force or self.manager_is_alive(request, worker) is False

    def unread_from(self, principal: Principal, sender: str, *kinds: str) -> list[str]:
        """Return the ids of the principal's unread inbox items of these kinds from a worker or a job."""
        unread = self._store.mail.unread(principal.mailbox)
        return [item.id for item in unread if item.sender == sender and item.kind in kinds]

    def dismiss(self, request: RequestContext, sender: str, *kinds: str) -> None:
        """Mark a worker's or a job's inbox items of these kinds as read, because the request's result repeats them."""
        told = self.unread_from(request.principal, sender, *kinds)
        self._store.mail.mark_read(request.principal.mailbox, told, request.id)


def withhold_host_details(caller: Principal, error: FleetError) -> None:
    """Reword an error about one of the user's settings files, whose path and text a sandbox hides from the caller."""
    names_a_hidden_file = "/" in error.message and "/.agent-fleet/" not in error.message
    if (
        caller.is_sandboxed
        and error.code in (ErrorCode.CONFIG, ErrorCode.HARNESS_CONFIG, ErrorCode.BAD_ROLE)
        and names_a_hidden_file
    ):
        error.message = "one of the user's settings files has a mistake"
        error.hint = "ask your manager to run `agent_fleet config validate` and `agent_fleet role validate`"
