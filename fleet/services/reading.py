"""Lets a service that waits for something report it without changing the caller's inbox."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from fleet.errors import FleetError
from fleet.results.base import Result
from fleet.services.request import RequestContext
from fleet.store.database import Store

Shown = TypeVar("Shown", bound=Result)


@dataclass(frozen=True)
class Reading(Generic[Shown]):
    """Holds what a wait has found. The caller's mail about it stays unread until the reading is acknowledged."""

    result: Shown
    # These are the ids of the caller's inbox items that say no more than the result does.
    repeated_items: Sequence[str] = ()
    # This is set if the worker or the job that was waited for has failed. It carries the result.
    failure: FleetError | None = None

    def acknowledge(self, store: Store, request: RequestContext) -> Shown:
        """Mark the repeated items as read. Then return the result, or raise the failure."""
        if self.repeated_items:
            store.mail.mark_read(request.principal.mailbox, self.repeated_items, request.id)
        if self.failure:
            raise self.failure
        return self.result
