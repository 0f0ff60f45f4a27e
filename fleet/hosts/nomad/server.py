"""Sets up, starts and removes the fleet's own Nomad server, which runs at home as a user unit."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import fcntl
import hmac
import json
import os
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.nomad import objects
from fleet.hosts.nomad.agent import LOOPBACK, Agent, RpcAddresses, write_changed
from fleet.hosts.nomad.api import Access, Api, Refused
from fleet.hosts.nomad.client import ClientKeys
from fleet.paths import FleetPaths, read_small_file, tail, write_atomically
from fleet.systemd.manager import SystemdClient
from fleet.wire import Json

_SECONDS_TO_START = 120
_POLL_SECONDS = 0.1
# A server that has had this many processes without answering is not going to start.
_MOST_STARTS = 3


def unit_name(paths: FleetPaths) -> str:
    """Return the name of the server's unit."""
    return Agent.of(paths).unit


def rpc_address(paths: FleetPaths) -> tuple[str, int] | None:
    """Return the address on which the server listens for clients, or None if the fleet has no server."""
    config = Agent.of(paths).read_config()
    return (config["addresses"]["rpc"], config["ports"]["rpc"]) if config else None


def access(paths: FleetPaths) -> Access:
    """Return the address and the credentials of the server's API."""
    agent = Agent.of(paths)
    port, token = agent.read_http_port(), read_small_file(_token_file(agent)).strip()
    repair = "`agent_fleet host add`, repeated for any host, repairs it"
    if not (port and token):
        raise FleetError(ErrorCode.HOST_SETUP, f"the files of Nomad's server are missing from {agent.folder}", repair)
    return Access(
        address=f"https://{LOOPBACK}:{port}",
        ca_cert=str(agent.ca_file),
        client_cert=str(_operator_file(agent)),
        client_key=None,
        token=token,
        hint=f"start it with `systemctl --user start {agent.unit}`. Its log is {agent.log}, and {repair}",
    )


async def install(paths: FleetPaths, program: str, systemd: SystemdClient) -> None:
    """Make the server's keys, configuration and unit, start it, and wait until it accepts our token.

    A repeat keeps the keys, and replaces whatever is missing or out of date.
    """
    agent = Agent.of(paths)
    async with _locked(agent):
        is_running = bool(await systemd.main_pid(agent.unit))
        files = await asyncio.to_thread(_files, agent, paths, is_running=is_running)
        await agent.install(program, files, systemd)
        await agent.start(systemd)
        await _until_token_works(agent, await asyncio.to_thread(lambda: Api(access(paths))), systemd)


async def start(paths: FleetPaths, systemd: SystemdClient) -> None:
    """Start the server, if the fleet has one."""
    await Agent.of(paths).start(systemd)


async def stop(paths: FleetPaths, systemd: SystemdClient) -> None:
    """Stop the server. Workers that are running carry on."""
    await systemd.stop_and_wait(unit_name(paths))


async def remove(paths: FleetPaths, systemd: SystemdClient) -> None:
    """Stop the server, and delete its unit and its files, or what was saved about a team's cluster."""
    await Agent.of(paths).remove(systemd)


def client_keys(paths: FleetPaths, host_name: str) -> ClientKeys:
    """Return the identity of a host's client. It includes no token, so the host can neither post nor read jobs."""
    from fleet.hosts.nomad import certificates

    agent = Agent.of(paths)
    authority = _authority_file(agent).read_text()
    # The certificate is kept, so that repeating `host add` changes nothing and restarts nothing.
    identity_file = agent.folder / "clients" / f"{host_name}.pem"
    if not identity_file.exists():
        write_atomically(identity_file, certificates.issue(authority, "client"))

    # These are derived, so that a host that has lost its files comes back as the node that the server knows.
    def derive(purpose: str) -> str:
        digest = hmac.digest(authority.encode(), f"{purpose} {host_name}".encode(), "sha256")
        return str(uuid.UUID(bytes=digest[:16]))

    return ClientKeys(
        ca_cert=certificates.certificate_of(authority),
        identity=identity_file.read_text(),
        node_id=derive("node"),
        node_secret=derive("secret"),
    )


@contextlib.asynccontextmanager
async def _locked(agent: Agent) -> AsyncIterator[None]:
    """Hold a lock on the server's folder, because two `host add` commands must not both make its keys."""
    agent.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(agent.folder, os.O_RDONLY)
    try:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def _files(agent: Agent, paths: FleetPaths, *, is_running: bool) -> dict[Path, str]:
    """Make the secrets that are missing, and return the text of each file that the server reads."""
    # This import takes a tenth of a second, which a daemon that only places runs need not wait for.
    from fleet.hosts.nomad import certificates

    authority = read_small_file(_authority_file(agent))
    if not authority:
        for outdated in (agent.identity_file, _operator_file(agent), *agent.folder.glob("clients/*.pem")):
            outdated.unlink(missing_ok=True)
        authority = certificates.new_authority()
    write_changed(
        {
            _authority_file(agent): authority,
            _token_file(agent): read_small_file(_token_file(agent)) or str(uuid.uuid4()),
            _operator_file(agent): read_small_file(_operator_file(agent)) or certificates.issue(authority, "cli"),
        }
    )
    return {
        agent.ca_file: certificates.certificate_of(authority),
        agent.identity_file: read_small_file(agent.identity_file) or certificates.issue(authority, "server"),
        agent.config_file: json.dumps(_config(agent, registry.fleet_id(paths), is_running=is_running), indent=2),
    }


def _config(agent: Agent, fleet_id: str, *, is_running: bool) -> Json:
    rpc = RpcAddresses.of(fleet_id)
    gossip_key = agent.read_config().get("server", {}).get("encrypt") or base64.b64encode(os.urandom(32)).decode()
    return {
        **agent.common_config(),
        "name": "home",
        "addresses": {"rpc": rpc.server, "serf": rpc.server},
        "ports": {"http": agent.choose_http_port(is_running=is_running), "rpc": rpc.port, "serf": rpc.port + 1},
        "advertise": {"http": LOOPBACK, "rpc": f"{rpc.relay}:{rpc.port}", "serf": rpc.server},
        # Every caller has a loopback address, so one host or one worker could use up the limit of all the others.
        "limits": {"http_max_conns_per_client": 0, "rpc_max_conns_per_client": 0},
        "server": {
            "enabled": True,
            "bootstrap_expect": 1,
            # TLS does not cover the port on which servers find each other.
            "encrypt": gossip_key,
            # With one scheduler, the jobs that wait are placed in the order in which they came.
            "num_schedulers": 1,
            "default_scheduler_config": {"scheduler_algorithm": "spread"},
            # The link already says which hosts can take a run. A node that Nomad has given up is slow to come back.
            "heartbeat_grace": "5m",
            # By default the allocations of ended runs would stay in every list for a day.
            "eval_gc_threshold": "5m",
            "batch_eval_gc_threshold": "5m",
        },
    }


async def _until_token_works(agent: Agent, api: Api, systemd: SystemdClient) -> None:
    """Wait for the server, and give it our token if it has none. We choose the token, so a crash cannot lose it."""
    deadline = time.monotonic() + _SECONDS_TO_START
    pids = set()
    while True:
        try:
            if await _accepts_token(api):
                return
            await _bootstrap(api)
            # A server that has just restarted refuses every token until it has read its log, which it now has.
            if await _accepts_token(api):
                return
            break
        except FleetError as error:
            pids.add(await systemd.main_pid(agent.unit))
            if time.monotonic() > deadline or len(pids - {0}) > _MOST_STARTS:
                message = f"Nomad's server did not start: {error.message}\n{tail(agent.log, 4)}".strip()
                raise FleetError(ErrorCode.HOST_SETUP, message, f"see {agent.log}") from None
            await asyncio.sleep(_POLL_SECONDS)
    hint = f"stop it with `systemctl --user stop {agent.unit}`, delete {agent.data}, and try again"
    raise FleetError(ErrorCode.HOST_SETUP, f"Nomad's server does not accept the token in {_token_file(agent)}", hint)


async def _accepts_token(api: Api) -> bool:
    try:
        await api.get("/v1/nodes", objects.NODES)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        return False
    return True


async def _bootstrap(api: Api) -> None:
    """Make our token the server's first, unless the server already has one."""
    try:
        await api.post("/v1/acl/bootstrap", {"BootstrapSecret": api.access.token})
    except Refused as refusal:
        if "already done" not in refusal.text:
            raise


def _authority_file(agent: Agent) -> Path:
    return agent.folder / "authority.pem"


def _operator_file(agent: Agent) -> Path:
    return agent.folder / "operator.pem"


def _token_file(agent: Agent) -> Path:
    return agent.folder / "token"
