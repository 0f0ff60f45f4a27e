"""Connects the parts that the supervisor, the jobs and the services are all built on."""

from __future__ import annotations

from fleet.paths import FleetPaths
from fleet.runner.interface import Runner
from fleet.settings.cache import ConfigCache
from fleet.workers.accounting import Accounting
from fleet.workers.callers import Callers
from fleet.workers.heavy_queue import HeavyQueue
from fleet.workers.messaging import Messaging
from fleet.workers.observer import Observer
from fleet.workers.records import Records
from fleet.workers.shims import ShimConnections


class Core:
    """Holds the daemon's one instance of each shared part. It has no behaviour of its own."""

    def __init__(self, paths: FleetPaths, records: Records, *, config_cache: ConfigCache, runner: Runner) -> None:
        self.paths = paths
        self.records = records
        self.config_cache = config_cache
        self.runner = runner
        self.messaging = Messaging(records)
        self.shims = ShimConnections(records, runner)
        self.accounting = Accounting(records, config_cache=config_cache, runner=runner)
        self.observer = Observer(paths, records, config_cache)
        self.accounting.on_call = self.observer.call_ended
        self.callers = Callers()
        self.heavy_queue = HeavyQueue(records, config_cache)
