"""Defines the library's entry points, `Fleet` and `AsyncFleet`, and their handles for workers.

Their methods for commands are in `generated.py`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
from collections.abc import AsyncGenerator, Generator, Mapping
from typing import Self

from fleet.errors import ErrorCode as ErrorCode
from fleet.errors import FleetError as FleetError
from fleet.library import events, generated, transports
from fleet.library.session import Session
from fleet.results.status import WorkerDetails
from fleet.results.usage import EventView
from fleet.results.views import WorkerWithReply
from fleet.wire import Json


class _Connected:
    """Holds the constructor that `Fleet` and `AsyncFleet` share."""

    def __init__(
        self,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        manager: str | None = None,
        url: str | None = None,
        token: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Use the fleet on this machine or, with `url` and `token`, the one that `agent_fleet web` serves there.

        `cwd` is the project's folder. `env` replaces this process's variables, and `manager` names the caller as
        `--manager` does. Nothing is started until the first call.
        """
        if url is None:
            if token or ssl_context:
                raise FleetError(ErrorCode.USAGE, "`token` and `ssl_context` need `url`", "add the server's address")
            folder = os.path.abspath(os.path.expanduser(cwd or "."))
            if not os.path.isdir(folder):
                raise FleetError(ErrorCode.USAGE, f"`cwd` is {folder}, which is not a folder", "check the path")
            variables = dict(os.environ if env is None else env)
            self._session = Session(lambda: transports.LocalConnection(env=variables, folder=folder, manager=manager))
            return
        transports.check_url(url)
        if env is not None or manager is not None:
            raise FleetError(ErrorCode.USAGE, "a server uses its own `env`, and acts as the operator", "leave that out")
        if not token:
            raise FleetError(ErrorCode.USAGE, "`url` needs `token`", "make one: agent_fleet web token create NAME")
        project = None if cwd is None else os.fspath(cwd)
        self._session = Session(
            functools.partial(
                transports.HttpConnection, url=url, token=token.strip(), project=project, ssl_context=ssl_context
            )
        )

    def close(self) -> None:
        """End the calls and streams that are under way. Spawned workers go on, as they do after a command."""
        self._session.close()


class _Handle:
    """Holds what `Worker` and `AsyncWorker` share."""

    def __init__(self, session: Session, worker_id: str) -> None:
        self._session = session
        self.id = worker_id
        self._last_seq = 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def _stream_arguments(self, until_ended: bool) -> Json:
        return {"id": self.id, "after": self._last_seq, "untilEnded": until_ended}

    def _event(self, entry: Json) -> events.Event:
        self._last_seq = entry["seq"]
        return events.from_json(entry)


class Worker(_Handle, generated.WorkerCommands["Worker"]):
    """Stands for one worker. Leaving a `with` block stops the worker, and keeps its conversation and its work."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self, *, timeout: float | None = None) -> WorkerWithReply:
        """Wait until the worker is done or asks a question, and return it with its latest reply."""
        return self._wait(timeout=timeout).workers[0]

    def status(self) -> WorkerDetails:
        """Return the worker's details."""
        return self._status().worker

    def events(self, *, until_ended: bool = False) -> Generator[events.Event]:
        """Yield what the worker says and does until it is idle. A later call goes on where this one ended."""
        with contextlib.closing(self._session.stream("worker-events", self._stream_arguments(until_ended))) as entries:
            yield from map(self._event, entries)

    def _handle(self, worker_id: str) -> Worker:
        return Worker(self._session, worker_id)


class AsyncWorker(_Handle, generated.AsyncWorkerCommands["AsyncWorker"]):
    """Stands for one worker, as `Worker` does, with methods to await."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def wait(self, *, timeout: float | None = None) -> WorkerWithReply:
        """Wait until the worker is done or asks a question, and return it with its latest reply."""
        return (await self._wait(timeout=timeout)).workers[0]

    async def status(self) -> WorkerDetails:
        """Return the worker's details."""
        return (await self._status()).worker

    async def events(self, *, until_ended: bool = False) -> AsyncGenerator[events.Event]:
        """Yield what the worker says and does until it is idle. A later call goes on where this one ended."""
        stream = self._session.stream_async("worker-events", self._stream_arguments(until_ended))
        async with contextlib.aclosing(stream) as entries:
            async for entry in entries:
                yield self._event(entry)

    def _handle(self, worker_id: str) -> AsyncWorker:
        return AsyncWorker(self._session, worker_id)


class Fleet(_Connected, generated.FleetCommands[Worker]):
    """Runs the commands of agent-fleet. Each is a method, and `task create` is `task_create`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def worker(self, worker_id: str) -> Worker:
        """Return a handle for the worker with this id. The id is not checked until the handle is used."""
        return Worker(self._session, worker_id)

    _handle = worker

    def follow_events(self, *, since: int | None = None) -> Generator[EventView]:
        """Yield the whole fleet's events without end, from the one after the number `since`, or from the latest."""
        with contextlib.closing(self._session.stream("events", {"follow": True, "since": since})) as entries:
            yield from (EventView.model_validate(entry, extra="ignore") for entry in entries)


class AsyncFleet(_Connected, generated.AsyncFleetCommands[AsyncWorker]):
    """Runs the commands of agent-fleet, as `Fleet` does, with methods to await."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def worker(self, worker_id: str) -> AsyncWorker:
        """Return a handle for the worker with this id. The id is not checked until the handle is used."""
        return AsyncWorker(self._session, worker_id)

    _handle = worker

    async def follow_events(self, *, since: int | None = None) -> AsyncGenerator[EventView]:
        """Yield the whole fleet's events without end, from the one after the number `since`, or from the latest."""
        async with contextlib.aclosing(
            self._session.stream_async("events", {"follow": True, "since": since})
        ) as entries:
            async for entry in entries:
                yield EventView.model_validate(entry, extra="ignore")
