"""Holds what the connections of one run share: its routes, credentials, certificate and meter."""

from __future__ import annotations

import functools
import json
import os
import ssl
import sys

from fleet.gateway.bodies import Allowance
from fleet.gateway.credentials import Credential
from fleet.gateway.interfaces import Meter
from fleet.gateway.strangers import Strangers
from fleet.gateway_types import GatewayRun, Route
from fleet.paths import FleetPaths
from fleet.proxy.host_filter import HostFilter

_MOST_LOG_LINES = 20


class Run:
    """Holds the state of the gateway for one run. `host_filter` decides on the connections that no route takes."""

    def __init__(self, settings: GatewayRun, paths: FleetPaths, *, host_filter: HostFilter, meter: Meter) -> None:
        self.settings = settings
        self.host_filter = host_filter
        self.meter = meter
        self.allowance = Allowance()
        # In an open network, any user of the host can connect to the run's port.
        self.strangers = Strangers()
        sources = (route["credential"] for route in settings["routes"])
        self._credentials = {json.dumps(source): Credential(source, paths) for source in sources if source}
        self._logged: set[str] = set()

    def credential_of(self, route: Route) -> Credential | None:
        """Return a route's credential, or None if its server needs none."""
        return self._credentials.get(json.dumps(route["credential"]))

    def filter_of(self, route: Route) -> HostFilter:
        """Return the filter that connects to a route's server.

        The run's own proxy is never used for that. A parent worker may have chosen it, and would see the credential.
        """
        policy = self.settings["routePolicy"]
        return self.host_filter.through(policy) if route.get("followsNetwork") else HostFilter(policy, lambda _: None)

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        """Return the context with which the gateway answers as the routes' HTTPS servers."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module loads a key only from a file.
        with open(os.memfd_create("certificate"), "w") as file:
            file.write(self.settings["certificate"])
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def log(self, text: str) -> None:
        """Log a refusal or a failure once. A worker that causes many different ones cannot flood the log."""
        if text not in self._logged and len(self._logged) < _MOST_LOG_LINES:
            self._logged.add(text)
            line = text.encode("unicode_escape").decode()
            print(f"{self.settings['worker']}: {line}", file=sys.stderr, flush=True)
