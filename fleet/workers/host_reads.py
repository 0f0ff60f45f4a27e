"""Reads facts from a worker's host for a caller that must not wait long, or fail, because of that host."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleet.errors import FleetError
from fleet.model.worker import Worker
from fleet.runner.interface import Runner
from fleet.workers.core import Core

READ_SECONDS = 3

Found = TypeVar("Found")


async def read(core: Core, worker: Worker, ask: Callable[[Runner], Awaitable[Found]]) -> Found | None:
    """Return what `ask` reads on a worker's host. For a remote worker, return None if no host answers in time."""
    if worker.launch.placement is None:
        return await ask(core.runner)
    if not (worker.runs_on or worker.host):
        return None
    try:
        async with asyncio.timeout(READ_SECONDS):
            return await ask(core.runner_of(worker))
    except (FleetError, TimeoutError):
        return None
