"""Ends a wait that depends on a host when that host gets unreachable, and lets a job wait for the host instead."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator
from typing import TypeVar

from fleet.accepted_work import Postponed, settings_loader
from fleet.errors import ErrorCode, FleetError
from fleet.workers.changes import HOSTS
from fleet.workers.core import Core

Result = TypeVar("Result")


async def while_reachable(core: Core, host: str | None, waiting: Awaitable[Result]) -> Result:
    """Await something that depends on a host, but raise an error once that is unreachable. None means the home."""
    if host is None:
        return await waiting
    task = asyncio.ensure_future(waiting)
    problem = asyncio.create_task(core.records.changes.until([HOSTS], lambda: core.hosts.state(host).problem))
    try:
        await asyncio.wait([task, problem], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        raise FleetError(ErrorCode.HOST_UNREACHABLE, problem.result().message, problem.result().hint)
    finally:
        task.cancel()
        problem.cancel()


@contextlib.contextmanager
def jobs_wait_for_hosts() -> Iterator[None]:
    """Turn the error for an unreachable host into `Postponed`, if this is accepted work.

    The job then lets go of its locks, so that its workspace can move, and runs its current step again.
    """
    try:
        yield
    except FleetError as error:
        if error.code == ErrorCode.HOST_UNREACHABLE and settings_loader.get():
            # The cause changes from one attempt to the next, and each new text would be a new notice.
            raise Postponed(error.message.partition(": ")[0]) from error
        raise
