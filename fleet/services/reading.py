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
    """Holds the result of a wait, and the caller's inbox items that report the same event.

    Those items stay unread until `acknowledge` is called.
    """

    result: Shown
    # These are the ids of the caller's inbox items that say no more than the result does.
    repeated_items: Sequence[str] = ()
    # This is set if the worker or the job that was waited for has failed. It carries the result.
    failure: FleetError | None = None

    def acknowledge(self, store: Store, request: RequestContext) -> Shown:
        """Mark as read the inbox items that repeat the result. Then return the result, or raise the failure."""
        if self.repeated_items and request.principal.access != "read":
            store.mail.mark_read(request.principal.mailbox, self.repeated_items, request.id)
        if self.failure:
            raise self.failure
        return self.result
