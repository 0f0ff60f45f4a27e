"""Plans the new launch record of a live worker that gets more grants. It reads the host, and changes nothing."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys
from fleet.config.values import host_and_port
from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import bounds
from fleet.launch.system_prompt import base_prompt, without_unapproved_notes
from fleet.model.enumerations import NETWORKS, Network
from fleet.model.launch import Grants, Launch
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.sandbox import network, remote_grants
from fleet.sandbox.grants import GrantRequest, grant
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings.load import Settings, load

_FLAGS = {
    "read": "--read",
    "write": "--write",
    "hosts": "--allow-host",
    "variables": "--env",
    "sockets": "--socket",
    "mcp": "--mcp",
}


class Widening(NamedTuple):
    """Holds what a caller wants to add to a live worker's sandbox."""

    grants: keys.Project
    # The folder that relative paths start from.
    base: str
    network: str | None = None
    ports: tuple[int, ...] = ()
    # Whether a restart may end the processes that the worker has left running.
    force: bool = False
    # Whether the worker asked for these paths. They may then not be links, or the user would approve another path.
    is_requested: bool = False


class WideningPlan(NamedTuple):
    """Holds a worker's launch record with the new grants, and the other facts that are needed to apply them."""

    launch: Launch
    # These are all the grants that the caller named, with paths resolved, including any that the worker already had.
    named: Grants
    # The values of all of the worker's granted variables, the earlier ones included.
    granted_env: dict[str, str]
    ports: list[int]
    # These flags describe what is new, without variables' values. The proxy applies `live_flags` without a restart.
    live_flags: list[str]
    restart_flags: list[str]
    warnings: list[str]
    settings: Settings


def plan_widening(worker: Worker, asked: Widening, env: Mapping[str, str], paths: FleetPaths) -> WideningPlan:
    """Check the requested grants as a spawn would, and add them to the worker's. `env` has the caller's variables."""
    before = worker.launch
    # What the next run hides depends on the variables of the original spawn, which may differ from the caller's.
    spawn_env = saved_environment(paths, worker.spawn_id)
    earlier_env = saved_environment(paths, worker.spawn_id, "granted")
    settings = load(paths.config, spawn_env)
    profile = settings.permission(before.permission_profile)
    hidden = bounds(profile, spawn_env, paths) if before.hardened and not before.placement else None
    # The worker's own home, cache and artifacts are in the state folder.
    writable = [paths.state, *map(Path, before.grants.write)]
    requests = [GrantRequest(asked.grants, Path(asked.base))]
    if before.placement:
        granted = remote_grants.plan_at_home(requests, env, is_sandboxed=before.hardened)
    else:
        granted = grant(requests, Path(before.cwd), hidden, env, writable=writable)
    if asked.is_requested and hidden:
        _check_no_link(worker, asked.grants, granted.grants)
    mode = _network_after(worker, asked)

    added = _new_grants(granted.grants, before, mode)
    added.variables = [name for name, value in granted.variables.items() if earlier_env.get(name) != value]
    ports = [port for port in dict.fromkeys(asked.ports) if port not in worker.published_ports and mode != "open"]
    launch = _widened(worker, added, mode, profile)
    _check_ports(worker, launch, asked.ports)

    live_flags = [f"--port {port}" for port in ports]
    restart_flags: list[str] = []
    if mode != before.network:
        flags = restart_flags if mode == "open" else live_flags
        flags.append(f"--network {mode}")
    for kind, values in added:
        for value in values:
            is_live = kind == "hosts" and not network.changes_environment(value)
            flags = live_flags if is_live else restart_flags
            flags.append(f"{_FLAGS[kind]} {shlex.quote(value)}")
    return WideningPlan(
        launch=launch,
        named=granted.grants,
        granted_env=earlier_env | granted.variables,
        ports=[*worker.published_ports, *ports],
        live_flags=live_flags,
        restart_flags=restart_flags,
        warnings=[*granted.warnings, *_warnings_of_needless_flags(worker, asked, mode)],
        settings=settings,
    )


def has_host(grants: Grants, written: str) -> bool:
    """Return whether the grants list this exact host name, either with the same port or without a port."""
    host, port = host_and_port(written)
    listed = set(map(host_and_port, grants.hosts))
    return (host, port) in listed or (host, 0) in listed


def _new_grants(named: Grants, before: Launch, mode: Network) -> Grants:
    """Return the grants that the worker lacks so far, apart from the variables."""
    new = Grants()
    for kind in ("read", "write", "sockets", "mcp", "hosts"):
        held = getattr(before.grants, kind)
        setattr(new, kind, [each for each in dict.fromkeys(getattr(named, kind)) if each not in held])
    if mode == "open":
        new.hosts = []
    return new


def _widened(worker: Worker, added: Grants, mode: Network, profile: PermissionProfile) -> Launch:
    before = worker.launch
    launch = before.model_copy(deep=True)
    for kind, values in added:
        setattr(launch.grants, kind, list(dict.fromkeys([*getattr(before.grants, kind), *values])))
    is_folder_granted = before.cwd in added.write
    launch.network = mode
    launch.writes |= is_folder_granted
    launch.departs_from_profile |= is_folder_granted or mode != before.network
    # The base prompt says what the sandbox allows.
    old_prompt = base_prompt(before, profile, worker_id=worker.id, manager=worker.manager)
    new_prompt = base_prompt(launch, profile, worker_id=worker.id, manager=worker.manager)
    launch.brief = before.brief.replace(old_prompt, new_prompt)
    if (launch.grants, launch.network) != (before.grants, before.network):
        launch.brief = without_unapproved_notes(launch.brief)
    return launch


def _network_after(worker: Worker, asked: Widening) -> Network:
    before = worker.launch.network
    mode = next((each for each in NETWORKS if each == (asked.network or before)), None)
    if mode is None:
        raise FleetError(ErrorCode.USAGE, f"--network cannot be {asked.network!r}", "choose allowlist or open")
    if NETWORKS.index(mode) < NETWORKS.index(before):
        problem = f"cannot narrow the network of {worker.id} from {before} to {mode}: a grant only widens a sandbox"
        hint = f"agent_fleet stop {worker.id} && agent_fleet spawn --id {worker.id} --network {mode}"
        raise FleetError(ErrorCode.USAGE, problem, hint)
    if asked.grants.allow_hosts and mode == "none":
        problem = "--allow-host would open a network that admits only the model"
        raise FleetError(ErrorCode.USAGE, problem, "add --network allowlist")
    return mode


def _check_no_link(worker: Worker, asked: keys.Project, granted: Grants) -> None:
    written = [*asked.read, *asked.write, *asked.sockets]
    for path, target in zip(written, [*granted.read, *granted.write, *granted.sockets], strict=True):
        if path != target:
            problem = f"cannot approve the request of {worker.id}: {path} is a link that leads to {target}"
            hint = f"if it may have that, grant it by its own name. Then: agent_fleet grant {worker.id} --deny"
            raise FleetError(ErrorCode.BAD_PATH, problem, hint)


def _check_ports(worker: Worker, launch: Launch, ports: tuple[int, ...]) -> None:
    """Refuse to publish a port that the worker's loopback already forwards to the host, since that would be a loop."""
    ways_out = {network.PROXY_PORT, *network.loopback_ports(launch.grants.hosts)}
    for port in (*worker.published_ports, *ports):
        if port in ways_out and launch.network != "open":
            problem = f"port {port} cannot lead both into and out of the network of {worker.id}"
            raise FleetError(ErrorCode.USAGE, problem, "have one of the two servers listen on another port")


def _warnings_of_needless_flags(worker: Worker, asked: Widening, mode: Network) -> list[str]:
    """Return a warning for each kind of flag that has no effect, because the worker already has that access."""
    grants, warnings = asked.grants, []
    if not worker.launch.hardened and (grants.read or grants.write or grants.sockets):
        warnings.append(f"{worker.id} has no sandbox, so it reaches every path and socket already")
    if mode == "open" and grants.allow_hosts:
        warnings.append(f"--allow-host changes nothing, since the network of {worker.id} is open")
    if mode == "open" and asked.ports:
        shares = "has an open network" if worker.launch.placement else "shares your network and so your loopback"
        warnings.append(f"--port changes nothing, since {worker.id} {shares}")
    return warnings
