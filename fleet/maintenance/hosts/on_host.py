"""Does the part of a host's setup that needs agent-fleet itself. It runs on the host, with its user's variables.

The bootstrap program runs this module with a `Request` on standard input, and passes its output on to the home.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from fleet import system_programs
from fleet.client import Client
from fleet.errors import FleetError
from fleet.hosts.nomad import client as nomad_client
from fleet.hosts.nomad import program, team
from fleet.hosts.registry import Host
from fleet.launch.caller_setup import find_program
from fleet.maintenance import doctor
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.host_checks import check_lingering, check_systemd
from fleet.sandbox import fallback
from fleet.settings.load import Settings
from fleet.systemd.diagnosis import EXECUTOR, ends_at_logout, namespace_fix
from fleet.systemd.manager import SystemdClient

MODULE = "fleet.maintenance.hosts.on_host"

_ShortText = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,500}$")]


class Request(BaseModel):
    """Holds the home's request to a host: to run the checks, or to install Nomad's client."""

    action: Literal["check", "install_client"]
    host: Host
    # Whether the host needs a Nomad client of ours, which it does unless it is in a team's cluster.
    needs_nomad: bool = True
    starts_harnesses: bool = False
    may_enable_lingering: bool = False
    keys: dict[str, Any] | None = None


class Report(BaseModel):
    """Holds what was found on the host. The home saves some of it, and so bounds it."""

    checks: list[Diagnostic] = []
    # The harnesses that workers can use, each with its command.
    harnesses: Annotated[dict[_ShortText, _ShortText], Field(max_length=100)] = {}
    total_memory_mb: Annotated[int, Field(ge=0, lt=2**31)] = 0
    # The facts by which the machine is found among the nodes of a team's cluster.
    machine_facts: team.MachineFacts | None = None


def _check(request: Request, client: Client) -> Report:
    checks = list(_check_manager(request, client))
    can_start_units = all(check.status != "failure" for check in checks)
    config_check, settings = doctor.check_config(client)
    checks += [config_check, doctor.check_git(client)]
    if request.needs_nomad:
        checks.append(_check_nomad(client))
    if can_start_units:
        checks.append(asyncio.run(_check_namespaces(client)))
    harnesses = _installed_harnesses(client, settings)
    if request.starts_harnesses and can_start_units and harnesses:
        started = doctor.check_by_starting(
            client, settings, with_config=config_check.status != "failure", can_start_units=True
        )
        broken = {check.name for check in started if check.status == "failure" and check.name in harnesses}
        harnesses = {name: command for name, command in harnesses.items() if name not in broken}
        checks += [_as_left_out(check) if check.name in broken and harnesses else check for check in started]
    else:
        checks.append(_describe_unstarted(harnesses, settings))
    return Report(
        checks=checks,
        harnesses=harnesses,
        total_memory_mb=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20,
        machine_facts=None if request.needs_nomad else team.describe_machine(),
    )


def _check_manager(request: Request, client: Client) -> Iterator[Diagnostic]:
    """Check the user manager. A host needs the system's own, since only that starts units at boot."""
    if not os.path.isdir("/run/systemd/system"):
        hint = "use a machine or a container that boots with systemd"
        yield Diagnostic("user manager", "failure", "the host was not booted with systemd", hint=hint)
        return
    for check in check_systemd(client, with_units=False):
        yield _settle_lingering(request, check) if check.name == "lingering" and check.status != "ok" else check


def _settle_lingering(request: Request, check: Diagnostic) -> Diagnostic:
    """Turn lingering on if the request allows that. Without it, a lost link would end every worker on the host."""
    if not ends_at_logout():
        return check._replace(detail="it is off, so agent-fleet's units may not start at boot")
    off = check._replace(detail="it is off, so workers would end whenever the link to the home is lost")
    if not request.may_enable_lingering:
        return off
    with contextlib.suppress(OSError):
        subprocess.run(check.as_user, stdin=subprocess.DEVNULL, capture_output=True)
    again = check_lingering()
    return again if again.status == "ok" else off._replace(status="failure")


def _check_nomad(client: Client) -> Diagnostic:
    try:
        return Diagnostic("Nomad", "ok", program.find(client.env))
    except FleetError as error:
        return Diagnostic.failed("Nomad", error)


async def _check_namespaces(client: Client) -> Diagnostic:
    """Start a unit in user and mount namespaces of its own, as every sandbox is started."""
    unit = f"{client.paths.name}-check-{os.urandom(4).hex()}.service"
    properties = {"ExecStart": [system_programs.find("true") or "/bin/true"], "PrivateUsers": True, "PrivateTmp": True}
    with contextlib.closing(await SystemdClient.connect(client.user_manager.runtime)) as systemd:
        if await systemd.succeeds(unit, {"Type": "oneshot", **properties}):
            return Diagnostic("namespaces", "ok", "systemd can make them for a sandbox")
    detail = f"systemd cannot make them, so a sandbox is at best {fallback.LABEL}"
    return Diagnostic("namespaces", "warning", detail, hint=namespace_fix(EXECUTOR))


def _installed_harnesses(client: Client, settings: Settings) -> dict[str, str]:
    return {
        name: harness.command
        for name, harness in settings.harnesses.items()
        if name not in settings.config.disabled_harnesses and find_program(harness.command, client.env)
    }


def _describe_unstarted(harnesses: dict[str, str], settings: Settings) -> Diagnostic:
    if harnesses:
        return Diagnostic("harnesses", "ok", f"{', '.join(harnesses)}; they were not started, or asked for a login")
    hint = "; or ".join(settings.harnesses[name].install for name in settings.config.routing.preference)
    return Diagnostic("harnesses", "failure", "none is on the PATH of the login shell", hint=hint)


def _as_left_out(check: Diagnostic) -> Diagnostic:
    """Turn the failure of one harness into a warning, since the host is still of use for the others."""
    return check._replace(status="warning", detail=f"{check.detail}\nIts workers are not placed on this host.")


async def _install_client(request: Request, client: Client) -> Report:
    keys = nomad_client.ClientKeys.model_validate(request.keys)
    with contextlib.closing(await SystemdClient.connect(client.user_manager.runtime)) as systemd:
        await nomad_client.install(request.host, keys, program.find(client.env), systemd)
    return Report()


def _main() -> None:
    request = Request.model_validate_json(sys.stdin.buffer.read())
    os.chdir("/")  # The harnesses are then started in an empty folder, since no worker may work here.
    client = Client(os.environ, lambda _: None)
    client.paths = request.host.layout.paths(client.paths.config)
    try:
        report = _check(request, client) if request.action == "check" else asyncio.run(_install_client(request, client))
    except FleetError as error:
        report = Report(checks=[Diagnostic.failed("setup", error)])
    print(report.model_dump_json())


if __name__ == "__main__":
    _main()
