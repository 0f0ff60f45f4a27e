"""Keeps the store's facts about the hosts current, so that a view of a worker never has to ask its host."""

from __future__ import annotations

from fleet.hosts.translation import Translation
from fleet.model.host import KnownHost
from fleet.paths import FleetPaths
from fleet.runner.remote.hosts import Hosts
from fleet.workers.records import Records


def update(records: Records, paths: FleetPaths, hosts: Hosts) -> None:
    """Note each host's state, and tell whoever follows a worker whose host has gone or come back."""
    before, now = records.store.hosts, {}
    for name, host in hosts.all().items():
        state, translation = hosts.state(name), Translation(paths, host.layout)
        # A reload begins a new attempt to connect, during which a host that was unreachable must still be shown so.
        was_unreachable = name in before and before[name].unreachable_since is not None
        since = state.since if state.problem and (was_unreachable or not state.is_connecting) else None
        now[name] = KnownHost(translation.to_host, translation.unit_on_host, since)
    records.store.hosts = now
    changed = {name for name in now.keys() & before if now[name].unreachable_since != before[name].unreachable_since}
    for worker in records.store.live_workers() if changed else ():
        if (worker.runs_on or worker.host) in changed:
            records.changes.notify(worker.id)
