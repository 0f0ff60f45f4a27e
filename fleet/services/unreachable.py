"""Tells callers about workers whose hosts cannot be reached, so that no command waits for one in silence."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Iterator, Sequence
from typing import NoReturn, TypeVar

from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.reconcile import watchdog
from fleet.services.request import RequestContext
from fleet.supervisor.watchdog import seconds_away
from fleet.workers.changes import HOSTS
from fleet.workers.core import Core
from fleet.workspaces.moving import host_of

Result = TypeVar("Result")
_CHECK_SECONDS = 0.25


class UnreachableHosts:
    """Finds out whether a worker's host is unreachable, and puts into words what then becomes of the worker."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._records = core.records

    def host_of(self, worker: Worker, *, for_seconds: float = 0) -> str | None:
        """Return a worker's host if that has been unreachable for longer than the given time."""
        if worker.launch.placement is None:
            return None
        host = host_of(self._core, self._records.workers.current(worker))
        return host if host and seconds_away(self._core, host) > for_seconds else None

    async def until_known(self, workers: Sequence[Worker]) -> None:
        """Wait until the first attempt to connect to each of these workers' hosts has succeeded or failed."""
        hosts = {host for worker in workers if (host := host_of(self._core, worker))}

        def find_known() -> bool | None:
            return None if any(self._core.hosts.state(host).is_connecting for host in hosts) else True

        await self._records.changes.until([HOSTS], find_known)

    def warn(self, request: RequestContext, worker: Worker) -> None:
        """Warn the caller if a live worker's host is unreachable."""
        if (host := self.host_of(worker)) and self._records.workers.current(worker).state not in ENDED:
            request.warn(f"{worker.id} is on {host}, which is unreachable. {self._outlook(worker, host)}")

    @contextlib.contextmanager
    def warning_meanwhile(self, request: RequestContext, workers: Sequence[Worker]) -> Iterator[None]:
        """Warn the caller of each of these workers whose host is or becomes unreachable while the block lasts."""
        remote = [worker for worker in workers if worker.launch.placement]

        async def keep_warning() -> NoReturn:
            while True:
                for worker in remote:
                    self.warn(request, worker)  # The client shows each warning once.
                await self._records.changes.next_change([HOSTS])

        for worker in remote:
            if (seconds := worker.conversation.copy_at_home.fenced_until - time.time()) > 0:
                request.inform(f"{worker.id} starts in {seconds:.0f} s, when its earlier run must have ended")
        task = asyncio.create_task(keep_warning()) if remote else None
        try:
            yield
        finally:
            if task:
                task.cancel()

    async def unless_cut_off(
        self, worker: Worker, work: Awaitable[Result], problem: str, *, grace: float = watchdog.GRACE_SECONDS
    ) -> Result:
        """Await some work, but raise an error that begins with `problem` if a worker's host stays unreachable."""
        if worker.launch.placement is None:
            return await work
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_CHECK_SECONDS))[0]:
                if self.host_of(worker, for_seconds=grace) and (error := self.error(worker, problem)):
                    raise error
            return task.result()
        finally:
            task.cancel()

    async def until_started(self, request: RequestContext, worker: Worker, starting: Awaitable[Worker]) -> Worker:
        """Await a worker's start. If its host drops, go on waiting only if the worker can move or its caller stays."""
        with self.warning_meanwhile(request, [worker]):
            if worker.tethered or watchdog.may_move(worker):
                return await starting
            return await self.unless_cut_off(worker, starting, f"{worker.id} has not started yet")

    async def has_ended(self, worker: Worker, *, grace: float = watchdog.GRACE_SECONDS) -> bool:
        """Wait until a stopping worker has ended, and return True. Return False if its host stays unreachable."""
        try:
            await self.unless_cut_off(worker, self._records.workers.until_ended(worker), "", grace=grace)
        except FleetError:
            return False
        return True

    async def until_ended(self, request: RequestContext, worker: Worker) -> Worker:
        """Return a stopping worker's record once it has ended, or with a warning if its host stays unreachable."""
        if not await self.has_ended(worker):
            request.warn(f"{worker.id} has not ended yet, because its host is unreachable. Its stop is recorded")
        return self._records.workers.current(worker)

    def error(self, worker: Worker, problem: str, /, **details: object) -> FleetError | None:
        """Return the error for a request that has no result because a worker's host is unreachable, if that is so."""
        host = self.host_of(worker)
        if host is None:
            return None
        hint = f"see `agent_fleet host list`. To give the worker up: agent_fleet stop --force {worker.id}"
        message = f"{problem}, because its host, {host}, is unreachable. {self._outlook(worker, host)}"
        return FleetError(ErrorCode.HOST_UNREACHABLE, message, hint, **details)

    def _outlook(self, worker: Worker, host: str) -> str:
        if self._records.workers.current(worker).state is State.STOPPING:
            return f"It is stopped when {host} returns"
        is_pinned = worker.launch.placement is not None and worker.launch.placement.host == host
        if watchdog.may_move(worker) and not is_pinned:
            return f"It goes on when {host} returns, or else on another host, and its messages are kept"
        return f"It goes on when {host} returns, and its messages are kept"
