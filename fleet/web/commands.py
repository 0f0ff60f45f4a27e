"""Defines the commands `web` and `web token`."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.results.web import WebResult, WebTokenResult
from fleet.services import web_tokens
from fleet.web import starting
from fleet.web.options import ServerOptions

ReadOnly = Annotated[bool, Arg("Allow only the commands that change nothing.")]
AllowGrants = Annotated[bool, Arg("Also allow grants, the approval of workers' requests, and `trusted` workers.")]


@command("web", where="here", served="people")
def web(
    client: Client,
    *,
    port: Annotated[
        int | None, Arg("Listen on this port. The default is a free port, or 7420 with `--install`.", "N")
    ] = None,
    no_open: Annotated[bool, Arg("Only print the link to sign in, and do not open the browser.")] = False,
    read_only: ReadOnly = False,
    allow_grants: AllowGrants = False,
    origin: Annotated[
        list[str] | None, Arg("Also accept browsers that reach the server at this address, as through a proxy.", "URL")
    ] = None,
    bind: Annotated[str | None, Arg("Listen on this IP address. Any but loopback needs TLS.", "ADDRESS")] = None,
    tls_cert: Annotated[str | None, Arg("Serve HTTPS with the certificate chain in this file.", "FILE")] = None,
    tls_key: Annotated[str | None, Arg("Read the certificate's private key from this file.", "FILE")] = None,
    install: Annotated[bool, Arg("Serve from a systemd user unit, which stays after this command.")] = False,
    uninstall: Annotated[bool, Arg("Stop that unit, and remove it.")] = False,
) -> WebResult | None:
    """Serve the web interface and the HTTP API, and open the browser.

    The server runs until you press Ctrl-C. If it is running already, the command only gives you a new link to sign in.
    `--read-only` and `--allow-grants` apply to that link.
    """
    access = web_tokens.access_for(read_only=read_only, allow_grants=allow_grants)
    options = ServerOptions.from_flags(port=port, bind=bind, origins=origin or [], tls_cert=tls_cert, tls_key=tls_key)
    if uninstall:
        if install or options != ServerOptions() or access != "standard":
            raise FleetError(ErrorCode.USAGE, "--uninstall takes no other flag", "leave the other flags out")
        return starting.uninstall(client)
    return starting.start(client, options, access=access, as_unit=install, opens_browser=not no_open)


@command("web token", where="here", served="people")
def token(
    client: Client,
    action: Annotated[str, Arg("What to do, which is `create`, `list` or `revoke`.")],
    name: Annotated[str | None, Arg("The token's name, such as `ci`.")] = None,
    *,
    read_only: ReadOnly = False,
    allow_grants: AllowGrants = False,
) -> WebTokenResult:
    """Create, list or revoke the bearer tokens of the HTTP API.

    `create` prints the token once. Only a hash of it is stored.
    """
    if action not in ("create", "list", "revoke"):
        raise unknown("action", action, ("create", "list", "revoke"))
    if action != "create" and (read_only or allow_grants):
        raise FleetError(ErrorCode.USAGE, "only `create` takes a token's access", "leave that flag out")
    if (name is None) != (action == "list"):
        problem = f"`{action}` needs the token's name" if name is None else "`list` takes no name"
        raise FleetError(ErrorCode.USAGE, problem, "for example: agent_fleet web token create ci")
    if name is None:
        return web_tokens.list_all(client.paths)
    if action == "revoke":
        return web_tokens.revoke(client.paths, name)
    return web_tokens.create(client.paths, name, web_tokens.access_for(read_only=read_only, allow_grants=allow_grants))
