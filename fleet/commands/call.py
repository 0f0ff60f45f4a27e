"""Defines what the daemon gives a command."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.services.container import Services
from fleet.services.request import RequestContext


@dataclass(frozen=True)
class Call:
    """Holds one request, and the services that can carry it out."""

    request: RequestContext
    services: Services
