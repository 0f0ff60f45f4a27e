"""Sets up, starts and removes Nomad's client on a host, where it runs as a user unit. This code runs on the host."""

from __future__ import annotations

import asyncio
import json

from pydantic import BaseModel, Field

from fleet.hosts.layout import HostLayout
from fleet.hosts.nomad.agent import Agent, RpcAddresses
from fleet.hosts.registry import Host
from fleet.systemd.manager import SystemdClient
from fleet.wire import Json

# Without this list, a client asks the metadata addresses of four clouds, and looks for Consul and Vault.
_UNWANTED_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


class ClientKeys(BaseModel):
    """Holds all that a host needs in order to join the fleet's server as one node."""

    ca_cert: str
    # This is the client's certificate followed by its private key, as PEM.
    identity: str = Field(repr=False)
    node_id: str
    node_secret: str = Field(repr=False)


def unit_name(layout: HostLayout) -> str:
    """Return the name of the client's unit."""
    return _agent(layout).unit


def server_address(layout: HostLayout) -> tuple[str, int]:
    """Return the loopback address and the port at which the client expects the runner to offer the home's server."""
    addresses = RpcAddresses.of(layout.fleet_id)
    return addresses.relay, addresses.port


def choose_port(layout: HostLayout) -> int:
    """Return the port of `server_address`, for the host's record."""
    return server_address(layout)[1]


async def install(host: Host, keys: ClientKeys, program: str, systemd: SystemdClient) -> None:
    """Write the client's keys, configuration and unit. A running client is restarted only if one has changed."""
    agent = _agent(host.layout)
    is_running = bool(await systemd.main_pid(agent.unit))
    config = await asyncio.to_thread(_config, agent, host, is_running=is_running)
    files = {
        agent.ca_file: keys.ca_cert,
        agent.identity_file: keys.identity,
        agent.config_file: json.dumps(config, indent=2),
        # Nomad would choose these at random. The home chooses them, so that it knows which node is which host.
        agent.data / "client/client-id": keys.node_id,
        agent.data / "client/secret-id": keys.node_secret,
    }
    await agent.install(program, files, systemd)


async def start(layout: HostLayout, systemd: SystemdClient) -> None:
    """Start the client, if it is installed. A client that starts before the link is up joins 15 s late."""
    await _agent(layout).start(systemd)


async def remove(layout: HostLayout, systemd: SystemdClient) -> None:
    """End the client and its tasks, and delete its unit and its files."""
    await _agent(layout).remove(systemd)


def _agent(layout: HostLayout) -> Agent:
    return Agent.of(layout.paths(layout.state))


def _config(agent: Agent, host: Host, *, is_running: bool) -> Json:
    return {
        **agent.common_config(),
        "name": host.name,
        "ports": {"http": agent.choose_http_port(is_running=is_running)},
        "client": {
            "enabled": True,
            "servers": ["{}:{}".format(*server_address(host.layout))],
            "network_interface": "lo",
            "memory_total_mb": host.memory_mb,
            # Only memory decides a placement, and Nomad cannot measure the speed of every processor.
            "cpu_total_compute": 100_000,
            "disable_remote_exec": True,
            "options": {"fingerprint.denylist": _UNWANTED_FINGERPRINTS, "driver.allowlist": "raw_exec"},
            # These describe the node in `nomad node status`. No job relies on them, because a host can change them.
            "meta": {
                "fleet": host.fleet_id,
                "host": host.name,
                "build": host.build,
                "harnesses": ",".join(host.harnesses),
                "labels": ",".join(host.labels),
                "state": str(host.layout.state),
            },
        },
        "plugin": {"raw_exec": {"config": {"enabled": True}}},
    }
