"""Makes the landings of one repository take turns, in the order in which they became ready."""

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


_queues: dict[str, list[QueuedLanding]] = {}


def queue_of(queued: QueuedLanding) -> list[QueuedLanding]:
    """Return the landings that are in the same repository's queue now, in order."""
    return list(_queues.get(queued.landing.context.job.repository, []))


@contextlib.asynccontextmanager
async def turn(queued: QueuedLanding) -> AsyncIterator[None]:
    """Join the repository's queue, enter the block when the landing may go on, and leave the queue after it."""
    repository = queued.landing.context.job.repository
    queue = _queues.setdefault(repository, [])
    queue.append(queued)
    try:
        queue[0].may_go_on.set()
        await queued.may_go_on.wait()
        yield
    finally:
        queue.remove(queued)
        if queue:
            queue[0].may_go_on.set()
        else:
            del _queues[repository]
