"""Puts the web application together, and serves it on a socket."""

from __future__ import annotations

import os
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from fleet import upgrade_guard
from fleet.client import Client
from fleet.credentials.web_secrets import listener_identity
from fleet.errors import FleetError
from fleet.web import api, browser, responses
from fleet.web.daemon_calls import DaemonCalls
from fleet.web.options import ServerOptions
from fleet.web.protection import Protection

# Beyond this many open connections, a new request gets the status 503.
_MOST_CONNECTIONS = 256


def serve(listener: socket.socket, options: ServerOptions, client: Client, *, is_unit: bool = False) -> None:
    """Serve until a signal ends the server. Its calls use the fleet, the folder and the variables of `client`."""
    application = Starlette(
        routes=[
            *api.ROUTES,
            *browser.ROUTES,
            Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
        ],
        exception_handlers={FleetError: responses.on_fleet_error, HTTPException: responses.on_http_error},
    )
    application.router.redirect_slashes = False
    application.state.calls = DaemonCalls(client)
    protection = Protection(
        application, client.paths, options=options, listener=listener_identity(listener), is_unit=is_unit
    )
    application.state.protection = protection
    if is_unit:
        upgrade_guard.guard_against_upgrades()
    config = uvicorn.Config(
        protection,
        http="h11",
        ws="none",
        lifespan="off",
        log_level="error",
        server_header=False,
        proxy_headers=False,
        limit_concurrency=_MOST_CONNECTIONS,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    """Exits at once on a signal. Streams never end by themselves, and the daemon notices each call that hangs up."""

    def handle_exit(self, *_: object, **__: object) -> None:
        os._exit(0)
