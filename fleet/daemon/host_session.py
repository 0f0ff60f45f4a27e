"""Serves one connection to another host: it supervises the workers there, and answers what its runner asks."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Iterable, Iterator

from fleet.daemon.wiring import BEFORE_REMOTE_RUN, HOME_CALL_CLASSES, WHILE_CONNECTED
from fleet.daemon.worker_socket import WorkerSocket
from fleet.runner.remote.connection import HostConnection, unreachable
from fleet.runner.remote.runner import RemoteRunner
from fleet.runner.remote.session_calls import Caller, HomeCalls, SessionCalls
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.preparation import Preparer
from fleet.workers.core import Core

# A host that only answers pings would otherwise count as connecting for ever. Deleting old runs can take a while.
_TAKE_OVER_SECONDS = 300
# A client needs only a few. Nomad's server takes 100 from one address, and all hosts reach it from the same address.
_MAX_NOMAD_CONNECTIONS = 16


class HostSession(HomeCalls):
    """Lasts as long as one link. For its host, each new session is a recovery, as each new daemon is for the home.

    The host is less trusted than the home, so every call is limited to the workers that were placed on it.
    """

    def __init__(self, core: Core, workers: WorkerSocket, connection: HostConnection) -> None:
        self._core = core
        self._workers = workers
        self._connection = connection
        self._name = connection.host.name
        self._runner = RemoteRunner(core.paths, connection, core.config_cache)
        self._preparer = Preparer(core, self._runner, BEFORE_REMOTE_RUN)
        self._is_ready = asyncio.Event()
        self._nomad_places = asyncio.Semaphore(_MAX_NOMAD_CONNECTIONS)

    async def serve(self) -> None:
        """Serve the connection, and raise the error that ends it."""
        core, connection = self._core, self._connection
        instances = {HomeCalls: self} | {each: each(core, connection) for each in HOME_CALL_CLASSES}
        try:
            with _running([connection.serve(instances), self._supervise()]) as tasks:
                await asyncio.gather(*tasks)
        finally:
            self._preparer.cancel_all()
            self._is_ready.set()  # Whoever still waits then finds its stream closed.

    async def units_changed(self) -> None:
        self._runner.on_units_changed()

    async def serve_worker(self, caller: Caller, stream: socket.socket) -> None:
        await self._is_ready.wait()
        reader, writer = await asyncio.open_unix_connection(sock=stream)
        at_home = caller._replace(unit=self._connection.unit_at_home(caller.unit))
        await self._workers.serve_remote(reader, writer, at_home, host=self._name, preparer=self._preparer)

    async def serve_nomad(self, stream: socket.socket) -> None:
        from fleet.hosts.nomad import relay  # A fleet with no hosts must not pay for this import.

        if self._nomad_places.locked():
            stream.close()
            return
        async with self._nomad_places:
            await relay.carry_to_server(self._core.paths, stream)

    async def _supervise(self) -> None:
        core, connection = self._core, self._connection
        runs = [worker.run_id for worker in core.records.workers.awake() if worker.runs_on == self._name]
        try:
            async with asyncio.timeout(_TAKE_OVER_SECONDS):
                await connection.call(SessionCalls.take_over, connection.host.nomad_port)
                await self._runner.delete_runs_except(runs)
        except TimeoutError:
            raise unreachable(self._name, f"its runner was not ready after {_TAKE_OVER_SECONDS} s") from None
        supervisor = Supervisor(core, self._preparer, self._runner, host=self._name)
        await supervisor.watch_units()
        core.hosts.note_ready(connection)
        with _running([supervisor.run(), *(each(core, connection) for each in WHILE_CONNECTED)]) as tasks:
            await asyncio.sleep(0)  # Those tasks begin before any shim is served.
            self._is_ready.set()
            await asyncio.gather(*tasks)


@contextlib.contextmanager
def _running(work: Iterable[Awaitable[object]]) -> Iterator[list[asyncio.Task[object]]]:
    """Run each awaitable as a task for as long as the block lasts. Only the block can report a task's error."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
