"""Uses a Nomad cluster that a team already runs. agent-fleet then starts no server and no client of its own."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError
from fleet.hosts.nomad import jobs, objects, program, secret_files
from fleet.hosts.nomad.agent import Agent
from fleet.hosts.nomad.api import Access, Api, Refused
from fleet.hosts.registry import Host
from fleet.paths import FleetPaths, decode_file, expand, read_small_file, user_home, write_atomically

HINT = "check hosts.nomad in the config. After a change to a NOMAD_* variable, repeat `agent_fleet host add`"
_WHY_IT_MUST_BE_SECURED = (
    "a job can run any program outside the sandbox, so a worker that could reach an open cluster could leave its "
    "sandbox. Turn on TLS and ACLs there, or remove hosts.nomad from the config to let agent-fleet run its own Nomad"
)
_POLICY = 'the token needs `node { policy = "read" }`, and list-jobs, read-job and submit-job in its namespace'
_RAW_EXEC = 'add `plugin "raw_exec" { config { enabled = true } }` to the configuration of its client, and restart it'
_FILE_VARIABLES = ("NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY")
_VARIABLES = ("NOMAD_ADDR", "NOMAD_TOKEN", "NOMAD_NAMESPACE", "NOMAD_REGION", "NOMAD_TLS_SERVER_NAME", *_FILE_VARIABLES)
_SECONDS_FOR_THE_PROBE = 90
# These are the exit statuses of the probe in task.sh, each with the fault and its remedy.
_PROBE_FAULTS = {
    10: ("is on another machine than {host}", "name the right node with --node"),
    11: (
        "cannot run a program as the account on {host}",
        "run Nomad's client as that account, or as root with util-linux's setpriv installed",
    ),
    12: (
        "cannot reach the systemd user manager of the account on {host}",
        "turn on lingering with `sudo loginctl enable-linger {uid}`, and let Nomad's client see /run/user/{uid}",
    ),
}


class MachineFacts(BaseModel):
    """Holds the facts by which a host is recognised among a cluster's nodes."""

    hostname: str
    addresses: list[str]
    # This goes into a job, where Nomad would expand `${...}`.
    machine_id: Annotated[str, Field(pattern="^[0-9A-Za-z]{0,64}$")]


def is_configured(config: Config) -> bool:
    """Return whether the config points at an existing cluster. Nomad's variables alone never select one."""
    return bool(config.hosts.nomad.model_dump(exclude_defaults=True))


def check_same_kind(hosts: Iterable[Host], config: Config) -> None:
    """Refuse a fleet whose hosts were added with its own server if the config now names a cluster, or the reverse."""
    is_teams = is_configured(config)
    if others := ", ".join(host.name for host in hosts if bool(host.nomad_port) == is_teams):
        then, now = (
            ("this fleet's own Nomad", "names") if is_teams else ("an existing Nomad cluster", "no longer names")
        )
        message = f"{others} joined through {then}, but hosts.nomad in the config {now} an existing cluster"
        hint = "undo that change to the config, or remove those hosts with `agent_fleet host remove` and add them again"
        raise FleetError(ErrorCode.HOST_SETUP, message, hint)


def describe_machine() -> MachineFacts:
    """Return the facts about the machine on which this process runs."""
    import psutil

    interfaces = psutil.net_if_addrs().values()
    addresses = [each.address for found in interfaces for each in found if each.family != socket.AF_PACKET]
    return MachineFacts(
        hostname=socket.gethostname(),
        addresses=[address for address in addresses if not address.startswith("127.") and address != "::1"],
        machine_id=read_small_file(Path("/etc/machine-id")).strip(),
    )


def saved_access(paths: FleetPaths, config: Config) -> Access:
    """Return the cluster's address and credentials, from the config and the variables that `host add` saved.

    The files that hold the credentials are hidden from every sandbox that starts afterwards.
    """
    variables = _saved_variables(paths)
    access = _access(config, variables)
    files = [config.hosts.nomad.token_file, access.client_key or access.client_cert]
    secret_files.add(paths, expand(filter(None, files), user_home(variables)))
    return access


async def check(config: Config, env: Mapping[str, str]) -> list[objects.Node]:
    """Check that the cluster has TLS and ACLs, and that the token can read it. Return its nodes."""
    access = await asyncio.to_thread(_access, config, env)
    anonymous = await asyncio.to_thread(Api, access._replace(token=""))
    await _check_is_closed(anonymous)
    api = await asyncio.to_thread(Api, access._replace(hint=f"{_POLICY}. Otherwise {HINT}"))
    await api.get("/v1/jobs", objects.JOBS, prefix="agent-fleet-")
    return await api.get("/v1/nodes", objects.NODES)


async def join(
    paths: FleetPaths,
    config: Config,
    env: Mapping[str, str],
    host: Host,
    facts: MachineFacts,
    *,
    node: str | None = None,
) -> str:
    """Find a host's node, check with a job that it can hold reservations, and return its id.

    `node` is the node's name or the start of its id. Without it, the node is found by the host's name and addresses.
    """
    found = _find_node(await check(config, env), host, facts, node)
    program.check_version(found.version, f"the node {found.name}")
    if not found.runs_raw_exec:
        raise FleetError(ErrorCode.HOST_SETUP, f"the node {found.name} does not offer the raw_exec driver", _RAW_EXEC)
    api = await asyncio.to_thread(lambda: Api(_access(config, env)._replace(hint=_POLICY)))
    await _probe(api, host.model_copy(update={"node_id": found.id}), found, facts)
    # The daemon has no caller whose variables it could read later.
    variables = {name: env[name] for name in ("HOME", *_VARIABLES) if env.get(name)}
    await asyncio.to_thread(write_atomically, _variables_file(paths), json.dumps(variables))
    await asyncio.to_thread(saved_access, paths, config)
    return found.id


def _variables_file(paths: FleetPaths) -> Path:
    return Agent.of(paths).folder / "variables.json"


def _saved_variables(paths: FleetPaths) -> dict[str, str]:
    try:
        return dict(json.loads(read_small_file(_variables_file(paths))))
    except ValueError:
        return {}


def _access(config: Config, env: Mapping[str, str]) -> Access:
    given, home = config.hosts.nomad, user_home(env)

    def file(key_value: str | None, variable: str) -> str | None:
        if key_value:
            return str(expand([key_value], home)[0])
        if env.get(variable) and not os.path.isabs(env[variable]):
            message = f"{variable} is a relative path, which the daemon could not find later"
            raise FleetError(ErrorCode.CONFIG, message, "set it to the file's full path")
        return env.get(variable) or None

    address = given.address or env.get("NOMAD_ADDR")
    if not address:
        message = "hosts.nomad in the config selects an existing Nomad cluster, but gives no address"
        raise FleetError(ErrorCode.CONFIG, message, "set hosts.nomad.address, or NOMAD_ADDR")
    if not address.startswith("https://"):
        raise FleetError(ErrorCode.HOST_SETUP, f"the Nomad cluster at {address} has no TLS", _WHY_IT_MUST_BE_SECURED)
    token = _read_token(expand([given.token_file], home)[0]) if given.token_file else env.get("NOMAD_TOKEN", "").strip()
    if not token:
        hint = f"set hosts.nomad.tokenFile, or NOMAD_TOKEN. The cluster must have ACLs, and {_POLICY}"
        raise FleetError(ErrorCode.CONFIG, f"there is no token for the Nomad cluster at {address}", hint)
    return Access(
        address=address,
        ca_cert=file(given.ca_cert, "NOMAD_CACERT"),
        client_cert=file(given.client_cert, "NOMAD_CLIENT_CERT"),
        client_key=file(given.client_key, "NOMAD_CLIENT_KEY"),
        token=token,
        hint=HINT,
        namespace=given.namespace or env.get("NOMAD_NAMESPACE") or "default",
        region=given.region or env.get("NOMAD_REGION"),
        tls_server_name=given.tls_server_name or env.get("NOMAD_TLS_SERVER_NAME"),
    )


def _read_token(path: Path) -> str:
    try:
        words = decode_file(path.read_bytes()).split()
    except (OSError, ValueError) as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot read hosts.nomad.tokenFile: {error}", HINT) from None
    if len(words) != 1:
        raise FleetError(ErrorCode.CONFIG, f"{path} does not hold one token", "put only the token's secret id in it")
    return words[0]


async def _check_is_closed(anonymous: Api) -> None:
    """Refuse a cluster that would take a job from a caller who has no token. A plan is a dry run, and runs nothing."""
    try:
        await anonymous.get("/v1/acl/policies", objects.ANYTHING)
    except Refused as refusal:
        if "disabled" in refusal.text:
            message = f"the Nomad cluster at {anonymous.access.address} has no ACLs"
            raise FleetError(ErrorCode.HOST_SETUP, message, _WHY_IT_MUST_BE_SECURED) from None
    job_id = "agent-fleet-check"
    try:
        await anonymous.post(f"/v1/job/{job_id}/plan", {"Job": jobs.for_no_node(job_id)["Job"]})
    except Refused as refusal:
        if refusal.status in (401, 403):
            return
        raise
    message = f"the Nomad cluster at {anonymous.access.address} takes jobs from callers who have no token"
    raise FleetError(ErrorCode.HOST_SETUP, message, _WHY_IT_MUST_BE_SECURED)


def _find_node(nodes: Sequence[objects.Node], host: Host, facts: MachineFacts, wanted: str | None) -> objects.Node:
    ready = [node for node in nodes if node.status == "ready"]
    if wanted:
        found = [node for node in ready if node.name == wanted] or [
            node for node in ready if node.id.startswith(wanted)
        ]
    else:
        short_name = facts.hostname.partition(".")[0]
        found = [node for node in ready if node.name.partition(".")[0] == short_name or node.address in facts.addresses]
    if len(found) == 1:
        return found[0]
    subject = repr(wanted) if wanted else f"the hostname or an address of {host.name}"
    message = f"{'several ready nodes match' if found else 'no ready node matches'} {subject} in the Nomad cluster"
    choices = ", ".join(f"{node.name} ({node.id[:8]})" for node in (found or ready)[:20])
    hint = f"name one with --node: {choices}" if choices else f"start a client of that cluster on {host.name}"
    raise FleetError(ErrorCode.HOST_SETUP, message, hint)


async def _probe(api: Api, host: Host, node: objects.Node, facts: MachineFacts) -> None:
    # The id does not begin as a reservation's does, or the daemon would purge the job as one whose run has ended.
    job_id = f"agent-fleet-probe-{os.urandom(6).hex()}"
    await api.post("/v1/jobs", jobs.probe(job_id, host, facts.machine_id))
    try:
        async with asyncio.timeout(_SECONDS_FOR_THE_PROBE):
            allocation = await _until_ended(api, job_id)
    except TimeoutError:
        message = f"the node {node.name} did not run a test job within {_SECONDS_FOR_THE_PROBE} s"
        hint = f"check that it is eligible and has room: nomad node status {node.id[:8]}"
        raise FleetError(ErrorCode.HOST_SETUP, message, hint) from None
    finally:
        with contextlib.suppress(FleetError):
            await api.delete(f"/v1/job/{job_id}", purge="true")
    if allocation.client_status == "complete":
        return
    events = [event for state in (allocation.task_states or {}).values() for event in state.events or []]
    for event in events:
        if event.exit_code in _PROBE_FAULTS:
            fault, remedy = (text.format(host=host.name, uid=host.uid) for text in _PROBE_FAULTS[event.exit_code])
            raise FleetError(ErrorCode.HOST_SETUP, f"the node {node.name} {fault}", remedy)
    steps = "; ".join(event.display_message for event in events)
    raise FleetError(
        ErrorCode.HOST_SETUP, f"a test job failed on the node {node.name}: {steps}", "see its client's log"
    )


async def _until_ended(api: Api, job_id: str) -> objects.Allocation:
    index = 0
    while True:
        allocations, index = await api.watch(f"/v1/job/{job_id}/allocations", objects.ALLOCATIONS, index, {})
        if allocations and allocations[0].has_ended:
            return allocations[0]
