"""Defines `host list`, and the hidden commands through which `host add` and `host remove` tell the daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.hosts import DaemonBuildResult, HostListResult, HostReleaseResult

Name = Annotated[str, Arg("The name of the host.")]


@command("host list", served="people", reads=True)
async def list_hosts(call: Call) -> HostListResult:
    """List the other hosts, with the state, the memory and the workers of each."""
    return await call.services.hosts.list_all(call.request)


@command("host-greet", hidden=True)
async def greet(call: Call) -> DaemonBuildResult:
    """Refuse any caller but the operator, and say which build the daemon runs."""
    return await call.services.hosts.greet(call.request)


@command("host-connect", hidden=True)
async def connect(
    call: Call, name: Name, *, restart: Annotated[bool, Arg("Start its runner anew, even if one is connected.")] = False
) -> DaemonBuildResult:
    """Read the list of hosts again, and wait until one host can take workers."""
    return await call.services.hosts.connect(call.request, name, restart=restart)


@command("host-release", hidden=True)
async def release(
    call: Call,
    name: Name,
    *,
    force: Annotated[bool, Arg("Give up its workers and their work.")] = False,
    dry_run: Annotated[bool, Arg("Only refuse if it has workers or unlanded work.")] = False,
) -> HostReleaseResult:
    """Take a host off the list, unless it has workers or unlanded work."""
    return await call.services.hosts.release(call.request, name, force=force, dry_run=dry_run)
