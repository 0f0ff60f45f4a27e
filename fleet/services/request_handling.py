"""Does what every request needs before and after its command, whichever front end it came through."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.manifest.model import Command
from fleet.model.principal import Principal
from fleet.model.states import AWAKE, ENDED, Delivery
from fleet.model.worker import Worker
from fleet.results.footer import Footer
from fleet.services import token_limits
from fleet.services.access import Access
from fleet.services.host_agents import adopt_agent
from fleet.services.reading import Reading, Shown
from fleet.services.request import AgentProcess, Drain, RequestContext
from fleet.services.spawn_placement import SpawnPlacement
from fleet.services.workspace_reading import WorkspaceReading
from fleet.settings import harnesses as harness_catalog
from fleet.wire import Json
from fleet.workers import host_rights
from fleet.workers.core import Core
from fleet.workers.declared import admit_declared


class RequestService:
    """Identifies callers, and makes the changes that go with a request but are no part of its command."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._records = core.records

    def worker_of_unit(self, unit: str) -> Worker | None:
        """Return the worker whose current run is this unit, if there is one."""
        worker = self._records.store.worker(self._core.paths.worker_of_unit(unit))
        return worker if worker and worker.unit == unit and worker.state in AWAKE else None

    def find_agent(self, ancestors: Iterable[tuple[int, int, list[str]]]) -> AgentProcess | None:
        """Return the harness process that a caller runs under, if there is one.

        `ancestors` has the PID, the start time and the names of each of the caller's parent processes, nearest first.
        """
        harnesses = {each.command: each.name for each in harness_catalog.harnesses(self._core.paths.config).values()}
        for pid, start_ticks, names in ancestors:
            for name in names:
                if name in harnesses:
                    return AgentProcess(harnesses[name], pid, start_ticks)
        return None

    def context_of_worker(
        self, unit: str, *, request_id: str, sent_at: float, cwd: object, send: Callable[[Json], None], drain: Drain
    ) -> RequestContext:
        """Return the context of a request from a worker's unit. Nothing that the worker says of itself is trusted."""
        worker = self.worker_of_unit(unit)
        if worker is None:
            raise FleetError(ErrorCode.FORBIDDEN, "this run has ended", "")
        if worker.launch.placement:
            cwd = host_rights.folder_of_request(worker, cwd, self._core.paths)
        return RequestContext(
            principal=Principal(worker.id, worker),
            # A worker picks its own ids, and so could pass somebody else's request for a repeat of its own.
            id=hashlib.sha256(f"{worker.run_id}{request_id}".encode()).hexdigest()[:12],
            sent_at=sent_at,
            cwd=cwd if isinstance(cwd, str) else worker.launch.cwd,
            env=saved_environment(self._core.paths, worker.spawn_id),
            send_progress=send,
            drain=drain,
        )

    async def prepare(self, request: RequestContext, command: Command) -> None:
        """Renew a calling worker's lease, and do what the command's `needs` ask for.

        These are the side effects that a command which only reads may have. A front end that wants none skips this.
        """
        request.require_command(command.name)
        if request.principal.worker:
            self._renew_lease(request.principal.worker)
        else:
            await self._prepare_for_manager(request, command)
        if "saved_settings" in command.needs:
            # A settings file that is empty or cut short may be in the middle of a save, and would give wider rights.
            for warning in await self._core.config_cache.until_saved():
                request.warn(warning)

    async def within_token_limits(self, request: RequestContext, command: Command, arguments: Json) -> RequestContext:
        """Refuse what a caller's API token does not allow, and return the request with which to run the command."""
        return await token_limits.limited(self._core, request, command, arguments)

    def acknowledge(self, request: RequestContext, reading: Reading[Shown]) -> Shown:
        """Mark as read the caller's mail that repeats a wait's result. Then return that result, or raise its error."""
        return reading.acknowledge(self._records.store, request)

    def record_snapshot(self, request: RequestContext, reading: WorkspaceReading[Shown]) -> Shown:
        """Store the snapshot that a read has taken of a workspace. Then return the read's result, or raise its failure.

        This refreshes the counts of changes that `list` and `status` show. An agent's tool call stores nothing, because
        the agent is told that the tool is read-only.
        """
        if not request.as_tool:
            reading.save(self._records)
        return reading.result()

    def redact(self, principal: Principal, fields: Json) -> Json:
        """Return these fields of a request with the caller's secrets replaced by a mark. Only a worker has any."""
        return self._records.redactor.redact_fields(principal.worker, fields) if principal.worker else fields

    def footer(self, request: RequestContext) -> Footer:
        """Return the keys that are added to every result: the count of unread mail, and a worker's pending notice."""
        principal = request.principal
        if principal.is_operator and not request.as_tool:
            return Footer()
        footer = Footer(unread=self._records.store.mail.count_unread(principal.mailbox))
        worker = self._records.workers.current(principal.worker) if principal.worker else None
        if worker and worker.notice and worker.state not in ENDED:
            with self._records.workers.changing(worker, needs_reconcile=False):
                footer.notice, worker.notice = self._records.store.as_on_host(worker, worker.notice), ""
        return footer

    def _renew_lease(self, worker: Worker) -> None:
        messages = self._records.store.open_messages(worker.spawn_id)
        is_writing_handoff = any(each.is_checkpoint and each.state is not Delivery.QUEUED for each in messages)
        if not is_writing_handoff:
            with self._records.workers.changing(worker, needs_reconcile=worker.stalled):
                self._records.renew_lease(worker)

    async def _prepare_for_manager(self, request: RequestContext, command: Command) -> None:
        config_cache, principal = self._core.config_cache, request.principal
        config_cache.note_search_path(request.env)  # A harness that has moved is looked for there.
        await adopt_agent(self._core, request.env)
        if "manager_process" in command.needs and request.agent and not principal.is_operator:
            self._records.store.mail.note_process(principal.name, (request.agent.pid, request.agent.start_ticks))
        if "environment" in command.needs:
            config_cache.remember(request.env)
        # An agent is told that a tool is read-only. Scripts, though, rely on `list` to start the declared workers.
        if "declared_workers" in command.needs and not (command.reads and request.as_tool):
            placement = SpawnPlacement(self._core, Access(self._records, self._core.paths))
            for warning in await admit_declared(self._core, request.env, placement.admit):
                request.warn(warning)
