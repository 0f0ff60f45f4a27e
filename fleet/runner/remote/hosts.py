"""Keeps a link open to each added host, and knows which of them can be reached."""

from __future__ import annotations

import asyncio
import sqlite3
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.registry import Host
from fleet.paths import FleetPaths
from fleet.runner.remote.connection import HostConnection, connect, unreachable

_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 4
# A runner of another build does not mend itself, and `host upgrade` has us connect again at once.
_WRONG_BUILD_RETRY_SECONDS = 60

# This serves one connection until it ends. It calls `Hosts.note_ready` once the host can take calls.
Session = Callable[[HostConnection], Awaitable[object]]


class LinkState(NamedTuple):
    """Says whether the home can reach a host, and since what time of day. A new daemon counts from its own start."""

    since: float
    # None while the host is reachable.
    problem: FleetError | None
    # Whether the first attempt to connect is still under way, so that nothing is known yet.
    is_connecting: bool = False


class Hosts:
    """Holds the added hosts and their links. With no hosts, it does nothing."""

    def __init__(self, paths: FleetPaths, on_change: Callable[[], None]) -> None:
        self._paths = paths
        self._on_change = on_change
        self._hosts: dict[str, Host] = {}
        self._states: dict[str, LinkState] = {}
        self._connections: dict[str, HostConnection] = {}
        self._tasks: dict[str, asyncio.Task[NoReturn]] = {}
        self._session: Session | None = None

    def start(self, session: Session) -> None:
        """Connect to each host from now on, and have `session` serve each connection."""
        self._session = session
        try:
            self.reload()
        except FleetError as error:  # The workers at home go on, and each `host` command reports the damaged file.
            print(error.message, file=sys.stderr, flush=True)

    def reload(self, *, reconnect: str | None = None) -> None:
        """Read the list of hosts again. A link starts anew if its host is unreachable, or is named in `reconnect`."""
        self._hosts = registry.read_all(self._paths)
        # A host that was already unreachable has been so since then, and not since this new attempt.
        away_since = {name: state.since for name, state in self._states.items() if state.problem}
        for name in list(self._tasks):
            if name not in self._hosts or name not in self._connections or name == reconnect:
                self._tasks.pop(name).cancel()
                self._connections.pop(name, None)
                del self._states[name]
        for name, host in self._hosts.items():
            if name in self._connections:
                self._connections[name].host = host
            elif self._session:
                self._states[name] = LinkState(
                    away_since.get(name, time.time()), unreachable(name, "it is not connected yet"), True
                )
                self._tasks[name] = asyncio.create_task(self._stay_connected(name, self._session))
        self._on_change()

    def all(self) -> dict[str, Host]:
        """Return the hosts by their names."""
        return self._hosts

    def state(self, name: str) -> LinkState:
        """Return the state of the link to a host. A host that has been removed counts as unreachable."""
        return self._states.get(name) or LinkState(0, unreachable(name, "it is not one of this fleet's hosts"))

    def is_reachable(self, name: str) -> bool:
        """Return whether a host can take calls now."""
        return name in self._connections

    def connection(self, name: str) -> HostConnection:
        """Return the connection to a host, or raise an error that says why there is none."""
        if problem := self.state(name).problem:
            raise FleetError(ErrorCode.HOST_UNREACHABLE, problem.message, problem.hint)
        return self._connections[name]

    def connections(self) -> list[HostConnection]:
        """Return the connections to all reachable hosts."""
        return list(self._connections.values())

    def note_ready(self, connection: HostConnection) -> None:
        """Make a new connection the one that calls to its host use."""
        name = connection.host.name
        self._connections[name] = connection
        self._states[name] = LinkState(time.time(), None)
        self._on_change()

    async def _stay_connected(self, name: str, session: Session) -> NoReturn:
        delay = _FIRST_RETRY_SECONDS
        while True:
            began = time.monotonic()
            problem = await self._connect_once(name, session)
            earlier = self._states[name]
            if earlier.problem is None and time.monotonic() - began > _LAST_RETRY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            if earlier.problem is None or earlier.is_connecting:
                print(problem.message, file=sys.stderr, flush=True)
            self._connections.pop(name, None)
            self._states[name] = LinkState(earlier.since if earlier.problem else time.time(), problem)
            self._on_change()
            await asyncio.sleep(_WRONG_BUILD_RETRY_SECONDS if problem.code == ErrorCode.HOST_VERSION else delay)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def _connect_once(self, name: str, session: Session) -> FleetError:
        """Connect to a host and serve it, and return why that has ended. Nothing that a host does ends the daemon."""
        try:
            async with connect(self._paths, self._hosts[name]) as connection:
                await session(connection)
        except FleetError as error:
            is_about_link = error.code in (ErrorCode.HOST_UNREACHABLE, ErrorCode.HOST_VERSION)
            return error if is_about_link else unreachable(name, error.message)
        except (sqlite3.Error, OSError) as error:
            return unreachable(name, str(error))
        except Exception as error:
            traceback.print_exception(error)
            return unreachable(name, repr(error))
        return unreachable(name, "the connection has ended")
