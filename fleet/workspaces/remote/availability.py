"""Makes sure that a reachable host has a remote workspace, before one of our own commands runs in that workspace."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import eligibility
from fleet.hosts.registry import Host
from fleet.model.launch import Placement
from fleet.model.workspace import Workspace
from fleet.runner.remote.connection import HostConnection
from fleet.workers.core import Core
from fleet.workers.host_waiting import jobs_wait_for_hosts
from fleet.workspaces.remote import filling


async def make_available(core: Core, workspace_id: str, env: Mapping[str, str]) -> Workspace:
    """Fill a remote workspace on a suitable host if no host has it, and return its record. A job waits for a host."""
    with jobs_wait_for_hosts():
        async with filling.lock(workspace_id):
            workspace = await filling.check_files(core, workspace_id)
            if workspace.host:
                await filling.send_commits(core, workspace, env)
            else:
                warnings = await filling.fill(core, workspace, _choose_host(core, workspace), env)
                filling.warn_owner(core, workspace, warnings)
    return filling.current(core, workspace_id)


def is_unreachable(core: Core, workspace: Workspace) -> bool:
    """Say whether a workspace's files are on a host that the home has no link to."""
    return workspace.host is not None and not core.hosts.is_reachable(workspace.host)


def require_reachable(core: Core, workspace: Workspace) -> None:
    """Raise the error that says why a workspace's host is unreachable, if it is. A job waits for the host instead."""
    if workspace.host:
        with jobs_wait_for_hosts():
            core.hosts.connection(workspace.host)


def hold_job(core: Core, workspace: Workspace) -> None:
    """Postpone the calling job while a workspace's host is unreachable. Any other caller goes on."""
    with contextlib.suppress(FleetError):
        require_reachable(core, workspace)


def _choose_host(core: Core, workspace: Workspace) -> HostConnection:
    """Return the reachable host on which a workspace's workers are best run next. They will be placed there."""
    store = core.records.store
    awake = [worker for worker in core.records.workers.awake() if worker.runs_on]
    for worker in awake:
        if worker.runs_on and not worker.launch.is_utility and store.workspace_of(worker) == workspace:
            return core.hosts.connection(worker.runs_on)
    owner = None if workspace.checkout.is_scratch else store.worker(workspace.checkout.owner)
    placement = (owner.launch.placement if owner else None) or workspace.placement or Placement()
    allowed = eligibility.candidates(core.hosts.all(), placement)
    load = Counter(worker.runs_on for worker in awake)

    def rank(host: Host) -> tuple[bool | int, ...]:
        lacks_harness = owner is not None and owner.launch.harness not in host.harnesses
        is_other_host = owner is None or owner.host != host.name
        return lacks_harness, host.draining, is_other_host, load[host.name]

    if reachable := [host for host in allowed if core.hosts.is_reachable(host.name)]:
        return core.hosts.connection(min(reachable, key=rank).name)
    if len(allowed) == 1:
        return core.hosts.connection(allowed[0].name)
    problem = f"no host that may have the workspace of {workspace.checkout.owner} is reachable"
    raise FleetError(ErrorCode.HOST_UNREACHABLE, problem, "`agent_fleet host list` shows each host's state")
