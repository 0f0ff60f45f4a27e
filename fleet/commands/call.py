"""What the daemon gives a command."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from fleet.jobs.engine import JobEngine
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.services.container import Services
from fleet.services.request import RequestContext
from fleet.wire import Json
from fleet.workers.core import Core


@dataclass(frozen=True)
class Call:
    """Holds one request, and the services that can carry it out."""

    request: RequestContext
    services: Services

    # TRANSITIONAL: all that follows goes once the commands are thin.

    @property
    def id(self) -> str:
        return self.request.id

    @property
    def sent_at(self) -> float:
        return self.request.sent_at

    @property
    def caller(self) -> Principal:
        return self.request.principal

    @property
    def cwd(self) -> str | None:
        return self.request.cwd

    @property
    def env(self) -> Mapping[str, str]:
        return self.request.env

    @property
    def watched(self) -> bool:
        return self.request.watched

    @property
    def send_progress(self) -> Callable[[Json], None]:
        return self.request.send_progress

    @property
    def drain(self) -> Callable[[], Awaitable[None]]:
        return self.request.drain

    @property
    def core(self) -> Core:
        return self.services.core

    @property
    def engine(self) -> JobEngine:
        return self.services.engine

    @property
    def paths(self) -> FleetPaths:
        return self.services.core.paths

    @property
    def repository(self) -> str:
        return self.services.access.repository(self.request)

    def ensure_background_support(self) -> None:
        self.services.timers.ensure_background_support(self.caller, self.send_progress)

    def manages(self, worker: Worker) -> bool:
        return self.services.access.manages(self.caller, worker)

    def manager_is_alive(self, worker: Worker) -> bool | None:
        return self.services.access.manager_is_alive(self.request, worker)

    def can_adopt(self, worker: Worker, *, force: bool = False) -> bool:
        return self.services.access.can_adopt(self.request, worker, force=force)

    def is_in_this_repository(self, worker: Worker) -> bool:
        return worker.launch.repository == self.repository

    def dismiss(self, sender: str, *kinds: str) -> None:
        self.services.access.dismiss(self.request, sender, *kinds)
