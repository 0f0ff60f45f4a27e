"""Defines `grant`, which widens a live worker's sandbox, and the command with which a worker asks for that."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import to_spawn_options
from fleet.launch.widening import Widening
from fleet.results.grants import GrantRequestResult, GrantResult

_HIGHEST_PORT = 65535


@command("grant", scope="controller", needs=("saved_settings",))
async def grant(
    call: Call,
    id: WorkerId,
    *,
    read: Annotated[list[str] | None, Arg("Let the worker read these paths.", "PATH")] = None,
    write: Annotated[list[str] | None, Arg("Let the worker write to these paths.", "PATH")] = None,
    env: Annotated[
        list[str] | None, Arg("Pass on your variable NAME, or set one with NAME=VALUE.", "NAME[=VALUE]")
    ] = None,
    socket: Annotated[list[str] | None, Arg("Let the worker connect to these Unix sockets.", "PATH")] = None,
    mcp: Annotated[list[str] | None, Arg("Give the worker these MCP servers.", "NAME")] = None,
    allow_host: Annotated[list[str] | None, Arg("Add these hosts to the network's allowlist.", "HOST[:PORT]")] = None,
    network: Annotated[str | None, Arg("Widen network access to `allowlist` or `open`.", "MODE")] = None,
    port: Annotated[
        list[str] | None,
        Arg(
            "Make these ports of a closed network reachable on the host's loopback.",
            "PORT",
            details="Use this to open the worker's dev server in your browser.",
        ),
    ] = None,
    approve: Annotated[bool, Arg("Grant what the worker has asked for.")] = False,
    deny: Annotated[bool, Arg("Refuse what the worker has asked for.")] = False,
    force: Annotated[bool, Arg("Restart the worker even if that ends processes which it left running.")] = False,
) -> GrantResult:
    """Widen a live worker's sandbox, or answer its request for that.

    The worker keeps its conversation and its earlier grants. A host or a port takes effect at once. Anything else takes
    a restart, which waits for the end of the worker's turn, and ends none of its processes unless you add `--force`.
    """
    options = to_spawn_options(
        {"read": read, "write": write, "env": env, "socket": socket, "mcp": mcp, "allow_host": allow_host}
    )
    ports = tuple(_port_number(each) for written in port or [] for each in written.split(","))
    asked = Widening(options.grants, base=call.request.cwd or "/", network=network or None, ports=ports, force=force)
    return await call.services.grants.grant(call.request, id, asked, approve=approve, deny=deny)


@command("intercom request", scope="worker", served="workers")
async def request(
    call: Call,
    kind: Annotated[str, Arg("One of read, write, host, env, socket or mcp.")],
    value: Annotated[str, Arg("The path, host or name.")],
    reason: Annotated[str, Arg("Why you need it.")],
    *,
    timeout: Annotated[float | None, Arg("Stop waiting after this many seconds.", "SECONDS", for_people=True)] = None,
) -> GrantRequestResult:
    """Ask a person for access that your sandbox lacks."""
    return await call.services.grants.request(call.request, kind, value, reason=reason, timeout=timeout)


def _port_number(written: str) -> int:
    text = written.strip()
    if not (text.isascii() and text.isdigit() and 0 < int(text) <= _HIGHEST_PORT):
        hint = f"give the port that the worker's server listens on, from 1 to {_HIGHEST_PORT}"
        raise FleetError(ErrorCode.USAGE, f"--port cannot be {written[:40]!r}", hint)
    return int(text)
