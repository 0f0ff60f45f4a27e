"""Reads and changes the nodes of the fleet's hosts, in its own Nomad or in a team's cluster."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.nomad import client, objects, server, team
from fleet.hosts.nomad.agent import Agent
from fleet.hosts.nomad.api import Api, Refused
from fleet.hosts.registry import Host
from fleet.paths import FleetPaths

_SECONDS_TO_JOIN = 120
_POLL_SECONDS = 0.2


class NodeState(NamedTuple):
    """Describes a host as Nomad sees it."""

    # This is `ready`, `initializing`, `disconnected`, `down`, or `missing` if Nomad does not know the node.
    status: str
    is_eligible: bool
    is_draining: bool
    memory_mb: int
    free_mb: int
    # This says why Nomad would place nothing on the host, even if it had room.
    problem: str | None


class Cluster:
    """Gives access to the Nomad that a fleet uses. Each call fails with HOST_SETUP while Nomad does not answer."""

    def __init__(self, paths: FleetPaths, config: Config) -> None:
        self._paths = paths
        self._config = config

    async def connect(self) -> Api:
        """Read the address and the credentials as they are now, and return a client for the API."""
        return await asyncio.to_thread(self._connect)

    async def nodes(self, hosts: Iterable[Host]) -> dict[str, NodeState]:
        """Return the state and the free memory of each host, by the host's name."""
        api = await self.connect()
        nodes = {node.id: node for node in await api.get("/v1/nodes", objects.NODES, resources="true")}
        query = {"namespace": "*", "resources": "true", "task_states": "false"}
        used: Counter[str] = Counter()
        for allocation in await api.get("/v1/allocations", objects.ALLOCATIONS, **query):
            if not allocation.has_ended:
                used[allocation.node_id] += allocation.memory_mb
        return {host.name: _state_of(host, nodes.get(host.node_id), used[host.node_id]) for host in hosts}

    async def until_ready(self, host: Host) -> None:
        """Wait until a host's client has joined the server, and offers the memory that the host was given."""
        deadline = time.monotonic() + _SECONDS_TO_JOIN
        while problem := await self._why_not_ready(host):
            if time.monotonic() > deadline:
                log = Agent.of(host.layout.paths(host.layout.state)).log
                hint = f"on {host.name}, see {log} and: systemctl --user status {client.unit_name(host.layout)}"
                raise FleetError(ErrorCode.HOST_SETUP, problem, hint if host.nomad_port else team.HINT)
            await asyncio.sleep(_POLL_SECONDS)

    async def set_eligible(self, host: Host, is_eligible: bool) -> None:
        """Let Nomad place runs on a host, which also cancels a drain of its node, or stop it from doing so.

        A node in a team's cluster is left as it is, because other people's jobs run there too.
        """
        if not host.nomad_port:
            return
        api = await self.connect()
        if is_eligible:
            await api.post(f"/v1/node/{host.node_id}/drain", {"DrainSpec": None, "MarkEligible": True})
        else:
            await api.post(f"/v1/node/{host.node_id}/eligibility", {"Eligibility": "ineligible"})

    async def forget(self, host: Host) -> None:
        """Delete a host's node from the fleet's own server. A node in a team's cluster is left as it is."""
        if not host.nomad_port:
            return
        api = await self.connect()
        try:
            await api.post(f"/v1/node/{host.node_id}/purge")
        except Refused as refusal:
            if "not found" not in refusal.text:
                raise

    def _connect(self) -> Api:
        paths, config = self._paths, self._config
        team.check_same_kind(registry.read_all(paths).values(), config)
        return Api(team.saved_access(paths, config) if team.is_configured(config) else server.access(paths))

    async def _why_not_ready(self, host: Host) -> str | None:
        try:
            api = await self.connect()
            nodes = await api.get("/v1/nodes", objects.NODES, resources="true", prefix=host.node_id)
        except FleetError as error:
            return error.message
        node = nodes[0] if nodes else None
        if node and host.nomad_port and _memory_of(node) != host.memory_mb:
            return f"Nomad's client on {host.name} has not yet started with its new settings"
        return _fault_of(host, node)


def problem_of(host: Host, node: objects.Node | None) -> str | None:
    """Return why Nomad would place nothing on a host's node even if it had room, or None."""
    if node is None or _fault_of(host, node):
        return _fault_of(host, node)
    if node.drain:
        return f"Nomad is draining {host.name}"
    if node.scheduling_eligibility != "eligible":
        remedy = f"agent_fleet host resume {host.name}" if host.nomad_port else "ask the cluster's operator"
        return f"{host.name} is marked ineligible in Nomad ({remedy})"
    return None


def _fault_of(host: Host, node: objects.Node | None) -> str | None:
    if node is None:
        return f"Nomad's client on {host.name} has not joined the server"
    if node.status != "ready":
        return f"Nomad's client on {host.name} is {node.status}"
    if not node.runs_raw_exec:
        return f"Nomad's client on {host.name} does not offer the raw_exec driver"
    return None


def _memory_of(node: objects.Node) -> int:
    total, reserved = (each.memory.mb if each else 0 for each in (node.node_resources, node.reserved_resources))
    return total - reserved


def _state_of(host: Host, node: objects.Node | None, used_mb: int) -> NodeState:
    memory_mb = _memory_of(node) if node else 0
    return NodeState(
        status=node.status if node else "missing",
        is_eligible=node is not None and node.scheduling_eligibility == "eligible",
        is_draining=node is not None and node.drain,
        memory_mb=memory_mb,
        free_mb=max(0, memory_mb - used_mb),
        problem=problem_of(host, node),
    )
