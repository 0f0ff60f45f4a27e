"""Makes the landings of one repository take turns, in the order in which they became ready.

Landings that merge into a local branch go one at a time. The others move nothing that they share, so they have a
second queue, in which `queueSlots` of them go at once.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fleet.model.workspace import Work
from fleet.workspaces.landing_state import Landing


@dataclass(eq=False)
class QueuedLanding:
    """Describes a landing that has passed its gates, and now waits to be checked or is being checked."""

    landing: Landing
    work: Work
    # The number of the landing's attempt. Each time that the work goes back to its worker begins a new one.
    attempt: int
    # This is set when the landing is first in the queue, or has been landed as a part of another's batch.
    may_go_on: asyncio.Event = field(default_factory=asyncio.Event)
    # The smallest batch with this landing that has failed its checks. One of its landings is at fault.
    failed_batch: list[QueuedLanding] = field(default_factory=list)
    # Whether the landing must be checked alone, because the target could not be moved to its batch.
    goes_alone: bool = False

    @property
    def moves_target(self) -> bool:
        """Return whether the landing merges into a local branch."""
        return self.landing.mode == "direct" and not self.landing.params.dry_run

    @property
    def queue_key(self) -> tuple[str, bool]:
        """Return the key of the queue that the landing waits in."""
        return self.landing.context.job.repository, self.moves_target


_queues: dict[tuple[str, bool], list[QueuedLanding]] = {}


def queue_of(queued: QueuedLanding) -> list[QueuedLanding]:
    """Return the landings that are in the same queue now, in order."""
    return list(_queues.get(queued.queue_key, []))


@contextlib.asynccontextmanager
async def turn(queued: QueuedLanding) -> AsyncIterator[None]:
    """Join the queue, enter the block when the landing may go on, and leave the queue after it."""
    queue = _queues.setdefault(queued.queue_key, [])

    def let_first_go_on() -> None:
        count = 1 if queued.moves_target else queued.landing.core.config_cache.config.queue_slots
        for first in queue[:count]:
            first.may_go_on.set()

    queue.append(queued)
    try:
        let_first_go_on()
        await queued.may_go_on.wait()
        yield
    finally:
        queue.remove(queued)
        let_first_go_on()
        if not queue:
            del _queues[queued.queue_key]
