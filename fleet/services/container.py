"""Builds each service once, with the parts that it needs."""

from __future__ import annotations

from fleet.jobs.engine import JobEngine
from fleet.services.access import Access
from fleet.services.landing import LandingService
from fleet.services.requests import RequestService
from fleet.services.retention import RetentionService
from fleet.supervisor.timers import Timers
from fleet.workers.core import Core


class Services:
    """Holds the daemon's services. A front end does everything through these."""

    def __init__(self, core: Core, engine: JobEngine, timers: Timers) -> None:
        self.core, self.engine, self.timers = core, engine, timers
        access = Access(core.records, core.paths)
        self.access = access
        self.requests = RequestService(core)

        # Workers.

        # Messages.

        # Workspaces and what they leave behind.
        self.landing = LandingService(core, engine, access)
        self.retention = RetentionService(core, access)

        # Teams.

        # What workers share.

        # Routing, roles and the host.
