"""Connects the parts that the supervisor, the jobs and the services are all built on."""

from __future__ import annotations

from pathlib import Path

from fleet.credentials.logins import Logins
from fleet.paths import FleetPaths
from fleet.settings.cache import ConfigCache
from fleet.systemd.manager import SystemdClient
from fleet.workers.callers import Callers
from fleet.workers.messaging import Messaging
from fleet.workers.records import Records
from fleet.workers.shims import ShimConnections


class Core:
    """Holds the daemon's one instance of each shared part. It has no behaviour of its own."""

    def __init__(self, paths: FleetPaths, runtime: Path, records: Records, systemd: SystemdClient) -> None:
        self.paths = paths
        self.runtime = runtime
        self.records = records
        self.systemd = systemd
        self.config_cache = ConfigCache(paths, records.store)
        self.logins = Logins(paths, runtime, systemd)
        self.messaging = Messaging(records)
        self.shims = ShimConnections(records)
        self.callers = Callers()
