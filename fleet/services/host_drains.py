"""Drains a host of its workers, and lets it take runs again."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.hosts.registry import Host
from fleet.model.workspace import Workspace
from fleet.reconcile.moves import Move, Stay, Wait
from fleet.results.host_drains import HostDrainResult, HostResumeResult, StayingWorkspace
from fleet.services.hosts import require_operator
from fleet.services.request import RequestContext, check_timeout
from fleet.workers.changes import HOSTS, JOURNAL, WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import moving


class HostDrainService:
    """Begins and ends the drain of a host. The moves go on by themselves if the caller leaves."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def drain(self, request: RequestContext, name: str, *, timeout: float | None = None) -> HostDrainResult:
        """Have a host take no new runs, and wait until each workspace there has left or is known to stay."""
        request.require_command("host drain")
        require_operator(request)
        check_timeout(timeout)
        self._find(name)
        workspaces = moving.workspaces_on(self._core, name)
        moving.set_draining(self._core, name)
        # This holds why each workspace is still there, by its id. A workspace that has left has no entry.
        obstacles = {each.id: Stay("its move has not finished") for each in workspaces}

        def result() -> HostDrainResult:
            return HostDrainResult(
                host=name,
                moved=[each.checkout.owner for each in workspaces if each.id not in obstacles],
                staying=[_staying(each, obstacles[each.id]) for each in workspaces if each.id in obstacles],
            )

        def timed_out() -> FleetError:
            problem = f"{name} is not empty after {timeout:g} s:{_listed(result())}"
            hint = "the drain goes on; run the same command again to go on waiting"
            return FleetError(ErrorCode.TIMEOUT, problem, hint, **result().to_json())

        following = asyncio.gather(*(self._follow(request, each, name, obstacles) for each in workspaces))
        await request.within(timeout, following, timed_out)
        if obstacles:
            code = ErrorCode.BUSY if self._core.hosts.is_reachable(name) else ErrorCode.HOST_UNREACHABLE
            hints = dict.fromkeys(obstacle.hint for obstacle in obstacles.values() if obstacle.hint)
            state = "takes no new runs, but" if self._find(name).draining else "was resumed meanwhile, so"
            problem = f"{name} {state} these workers are still there:{_listed(result())}"
            raise FleetError(code, problem, "\n".join(hints), **result().to_json())
        return result()

    async def resume(self, request: RequestContext, name: str) -> HostResumeResult:
        """Let a host take runs again. The workers that have moved stay where they are."""
        request.require_command("host resume")
        require_operator(request)
        host = self._find(name)
        from fleet.hosts.nomad.cluster import Cluster  # A fleet with no hosts must not pay for this import.

        try:  # This ends a drain that Nomad's own operator has begun.
            await Cluster(self._core.paths, self._core.config_cache.config).set_eligible(host, True)
        except FleetError as error:
            request.warn(f"Nomad may still keep runs off {name}: {error.message}")
        moving.set_draining(self._core, name, False)
        if not self._core.hosts.is_reachable(name):
            request.warn(f"{name} is unreachable, and takes runs once it is back")
        return HostResumeResult(host=name, was_draining=host.draining)

    def _find(self, name: str) -> Host:
        hosts = self._core.hosts.all()
        if name not in hosts:
            raise unknown("host", name, hosts, "see `agent_fleet host list`")
        return hosts[name]

    async def _follow(
        self, request: RequestContext, workspace: Workspace, host: str, obstacles: dict[str, Stay]
    ) -> None:
        """Move one workspace off a host, and keep its entry in `obstacles` up to date until it has left or stays."""
        core = self._core
        while decision := moving.take_step(core, workspace.id, host):
            if isinstance(decision, Stay):
                obstacles[workspace.id] = decision
                return
            if isinstance(decision, Move):
                try:
                    await moving.move(core, workspace.id, host)
                except FleetError as error:
                    obstacles[workspace.id] = Stay(error.message, error.hint)
                    return
                continue
            if isinstance(decision, Wait):
                obstacles[workspace.id] = Stay(decision.why)
                request.inform(f"waiting to move {workspace.checkout.owner}: {decision.why}")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(moving.CHECK_SECONDS):
                    await core.records.changes.next_change([HOSTS, JOURNAL, WORKSPACES])
        del obstacles[workspace.id]


def _staying(workspace: Workspace, obstacle: Stay) -> StayingWorkspace:
    return StayingWorkspace(worker=workspace.checkout.owner, reason=obstacle.why)


def _listed(result: HostDrainResult) -> str:
    return "".join(f"\n  {each.worker}: {each.reason}" for each in result.staying)
