"""Connects the parts that the supervisor, the jobs and the services are all built on."""

from __future__ import annotations

from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.runner.interface import HomeRunner, Runner
from fleet.runner.remote.hosts import Hosts
from fleet.runner.remote.runner import RemoteRunner
from fleet.settings.cache import ConfigCache
from fleet.workers import known_hosts
from fleet.workers.accounting import Accounting
from fleet.workers.callers import Callers
from fleet.workers.changes import HOSTS, WORKSPACES
from fleet.workers.heavy_queue import HeavyQueue
from fleet.workers.messaging import Messaging
from fleet.workers.observer import Observer
from fleet.workers.port_forwards import PortForwards
from fleet.workers.records import Records
from fleet.workers.shims import ShimConnections


class Core:
    """Holds the daemon's one instance of each shared part."""

    def __init__(self, paths: FleetPaths, records: Records, *, config_cache: ConfigCache, runner: HomeRunner) -> None:
        self.paths = paths
        self.records = records
        self.config_cache = config_cache
        self.runner = runner
        self.hosts = Hosts(paths, self._on_hosts_changed)
        self.port_forwards = PortForwards(records, self.hosts)
        self.messaging = Messaging(records)
        self.shims = ShimConnections(records, runner)
        self.accounting = Accounting(records, config_cache=config_cache, runner=runner)
        self.observer = Observer(paths, records, config_cache)
        self.accounting.on_call = self.observer.call_ended
        self.callers = Callers()
        self.heavy_queue = HeavyQueue(records, config_cache)

    def runner_of(self, worker: Worker) -> Runner:
        """Return the runner of the host on which a worker runs or last ran. Raise an error if that is unreachable."""
        host = worker.runs_on or worker.host
        return RemoteRunner(self.paths, self.hosts.connection(host), self.config_cache) if host else self.runner

    def _on_hosts_changed(self) -> None:
        known_hosts.update(self.records, self.paths, self.hosts)
        self.records.changes.notify(HOSTS)
        self.records.changes.notify(WORKSPACES)
