"""Builds each service once, with the parts that it needs."""

from __future__ import annotations

from fleet.jobs.engine import JobEngine
from fleet.services.access import Access
from fleet.services.requests import RequestService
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

        # Teams.

        # What workers share.

        # Routing, roles and the host.
