"""Lists the other hosts, and does the daemon's part of adding and removing them."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.build import build_id
from fleet.hosts.nomad.cluster import Cluster, NodeState
from fleet.hosts.registry import Host
from fleet.model.worker import Worker
from fleet.paths import PACKAGE
from fleet.results.base import timestamp
from fleet.results.hosts import DaemonBuildResult, HostListResult, HostReleaseResult, HostView
from fleet.results.views import ReasonView
from fleet.services.request import RequestContext
from fleet.workers import conversation_saving
from fleet.workers.changes import HOSTS
from fleet.workers.core import Core
from fleet.workspaces import snapshots
from fleet.workspaces.moving import give_up_host, host_of, workspaces_on

_LINK_SECONDS = 60
# A new daemon has this long for its first attempt to connect, so that a list does not call every host unreachable.
_FIRST_ATTEMPT_SECONDS = 15
_NOMAD_SECONDS = 10


class HostService:
    """Serves the `host` commands, which only the operator may use."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._hosts = core.hosts
        self._store = core.records.store

    async def list_all(self, request: RequestContext) -> HostListResult:
        """Return each host with the state of its link and of its Nomad node."""
        request.require_command("host list")
        require_operator(request)
        # This reports a damaged file. The lists differ if `host add` was interrupted just after it saved a host.
        if await asyncio.to_thread(registry.read_all, self._core.paths) != self._hosts.all():
            self._hosts.reload()

        def find_all_tried() -> bool | None:
            return None if any(self._hosts.state(name).is_connecting for name in self._hosts.all()) else True

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_ATTEMPT_SECONDS):
                await self._core.records.changes.until([HOSTS], find_all_tried)
        hosts = list(self._hosts.all().values())
        nodes, nomad_problem = await self._ask_nomad(hosts)
        views = [self._view(host, nodes.get(host.name), nomad_problem) for host in hosts]
        return HostListResult(hosts=views, build=(await _daemon_build()).build)

    async def greet(self, request: RequestContext) -> DaemonBuildResult:
        """Refuse any caller but the operator, and return the daemon's build."""
        request.require_command("host-greet")
        require_operator(request)
        return await _daemon_build()

    async def connect(self, request: RequestContext, name: str, *, restart: bool) -> DaemonBuildResult:
        """Read the list of hosts again, and wait until one host's link is up and its Nomad node is ready."""
        request.require_command("host-connect")
        require_operator(request)
        self._hosts.reload(reconnect=name if restart else None)
        host = registry.find(self._hosts.all(), name)

        def find_reachable() -> bool | None:
            problem = self._hosts.state(name).problem
            if problem and problem.code == ErrorCode.HOST_VERSION:
                raise FleetError(problem.code, problem.message, problem.hint)
            return None if problem else True

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINK_SECONDS):
                await self._core.records.changes.until([HOSTS], find_reachable)
        if problem := self._hosts.state(name).problem:
            hint = f"the daemon keeps trying. See {host.layout.log} on the host, and `agent_fleet host list`"
            raise FleetError(problem.code, f"{name} is set up, but the daemon cannot use it: {problem.message}", hint)
        await self._cluster().until_ready(host)
        return await _daemon_build()

    async def release(self, request: RequestContext, name: str, *, force: bool, dry_run: bool) -> HostReleaseResult:
        """Take a host off the list. Refuse while it has workers or unlanded work, unless `force` gives those up."""
        request.require_command("host-release")
        require_operator(request)
        if not force:
            self._refuse_if_in_use(name)
        if dry_run:
            return HostReleaseResult(given_up=[])
        if not force and name in self._hosts.all():
            await self._check_home_has_everything(name)
            self._refuse_if_in_use(name)
        paths = self._core.paths
        # Nothing is awaited since the check, so no worker has been placed on the host in between.
        if name in registry.read_all(paths):
            registry.begin_removal(paths, name)
        self._hosts.reload()
        host = registry.find(registry.unfinished(paths), name)
        given_up = await give_up_host(self._core, name)
        if self._hosts.all() and host.node_id:  # After the last host, the whole server is deleted.
            try:
                await self._cluster().forget(host)
            except FleetError as error:
                request.warn(f"Nomad still lists the node of {name}, but places nothing there: {error.message}")
        return HostReleaseResult(given_up=given_up)

    def _cluster(self) -> Cluster:
        return Cluster(self._core.paths, self._core.config_cache.config)

    async def _ask_nomad(self, hosts: list[Host]) -> tuple[dict[str, NodeState], FleetError | None]:
        """Return the state of each host's node, or the reason why Nomad cannot be asked."""
        try:
            async with asyncio.timeout(_NOMAD_SECONDS):
                return await self._cluster().nodes(hosts) if hosts else {}, None
        except FleetError as error:
            return {}, error
        except TimeoutError:
            return {}, FleetError(ErrorCode.HOST_SETUP, f"Nomad did not answer in {_NOMAD_SECONDS} s")

    def _view(self, host: Host, node: NodeState | None, nomad_problem: FleetError | None) -> HostView:
        link = self._hosts.state(host.name)
        draining = host.draining or (node is not None and node.is_draining)
        problem = link.problem or nomad_problem
        if problem is None and node and node.problem and not (draining and node.status == "ready"):
            hint = f"if that lasts, `agent_fleet host upgrade {host.name}` checks the host and repairs its client"
            problem = FleetError(ErrorCode.HOST_SETUP, node.problem, hint if node.status != "ready" else "")
        return HostView(
            name=host.name,
            target=host.target,
            reachable=link.problem is None,
            since=timestamp(link.since),
            problem=ReasonView(code=problem.code, message=problem.message, hint=problem.hint) if problem else None,
            draining=draining,
            build=host.build,
            labels=host.labels,
            harnesses=list(host.harnesses),
            memory_mb=host.memory_mb,
            reserved_mb=node.memory_mb - node.free_mb if node else None,
            workers=[worker.id for worker in self._workers_on(host.name) if not worker.launch.is_utility],
        )

    def _workers_on(self, name: str) -> list[Worker]:
        """Return the live workers that run on a host, and those that rest there between runs."""
        return [worker for worker in self._store.live_workers() if host_of(self._core, worker) == name]

    async def _check_home_has_everything(self, name: str) -> None:
        """Read a host's workspaces again, since a person may have worked there, and refuse if a file is only there."""
        core = self._core
        give_up = f"to keep only what the home has saved: agent_fleet host remove {name} --force"
        await core.records.changes.until([HOSTS], lambda: not self._hosts.state(name).is_connecting or None)
        for workspace in workspaces_on(core, name):
            try:
                await snapshots.snapshot(core, workspace.id, core.config_cache.env)
            except FleetError as error:
                error.add_hint(give_up)
                raise
        if problems := await conversation_saving.save_all_on(core, name):
            listed = "".join(f"\n  {worker_id}: {problem}" for worker_id, problem in problems.items())
            hint = f"raise hosts.maxSavedMegabytes, or forget those workers. Or, {give_up}"
            raise FleetError(ErrorCode.UNLANDED_WORK, f"{name} has files that the home lacks:{listed}", hint)

    def _refuse_if_in_use(self, name: str) -> None:
        on_host = self._workers_on(name)
        workers = [worker.id for worker in on_host if not worker.launch.is_utility]
        owners = [each.checkout.owner for each in self._store.workspaces.open() if each.host == name]
        if self._hosts.is_reachable(name):
            drain = f"move them to other hosts with `agent_fleet host drain {name}`"
        else:
            drain = f"if {name} is gone for good, give them up with `agent_fleet host remove {name} --force`"
        if workers:
            stop = "stop" if self._hosts.is_reachable(name) else "stop --force"
            hint = f"{drain}, or stop them: agent_fleet {stop} {' '.join(workers)}"
            raise FleetError(ErrorCode.NOT_EMPTY, f"{name} still has workers: {', '.join(workers)}", hint)
        if on_host:
            problem = f"{name} is still running a snapshot or a check in a workspace"
            raise FleetError(ErrorCode.BUSY, problem, "repeat the command when that has ended")
        if owners:
            problem = f"{name} has workspaces whose work has not landed: {', '.join(owners)}"
            hint = f"keep each with `agent_fleet land ID`, delete it with `agent_fleet forget ID --discard`, or {drain}"
            raise FleetError(ErrorCode.UNLANDED_WORK, problem, hint)


async def _daemon_build() -> DaemonBuildResult:
    return DaemonBuildResult(build=await asyncio.to_thread(build_id), package=str(PACKAGE))


def require_operator(request: RequestContext) -> None:
    """Refuse a `host` command to any manager but the operator, since hosts are shared by every manager's workers."""
    if not request.principal.is_operator:
        problem = f"only the operator may use the `host` commands, and you are the manager {request.principal.name}"
        raise FleetError(ErrorCode.FORBIDDEN, problem, "ask the user to run the command in a terminal of their own")
