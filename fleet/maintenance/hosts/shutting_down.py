"""Stops or removes the fleet's units on the other hosts, for `shutdown` and `uninstall`."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor

from fleet.client import Client
from fleet.errors import FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.registry import Host
from fleet.maintenance.hosts.session import HOSTS_AT_ONCE, open_session
from fleet.results.stopping import StoppedHostView
from fleet.results.views import ReasonView


def stop_hosts(client: Client, *, removes_units: bool) -> list[StoppedHostView]:
    """Stop our units on every host, and say for each host whether that worked. No workspace is deleted."""

    def stop(host: Host) -> StoppedHostView:
        problem = None
        try:
            with contextlib.ExitStack() as stack:
                session = open_session(stack, ssh.with_live_agent(host, client.env))
                if removes_units:
                    session.do("remove", name=host.layout.name, paths=[])
                else:
                    session.do("stop_units", name=host.layout.name)
        except FleetError as error:
            problem = ReasonView(code=error.code, message=error.message, hint=error.hint)
        return StoppedHostView(name=host.name, problem=problem)

    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        return list(pool.map(stop, registry.read_all(client.paths).values()))
