"""Opens the link to one host over SSH, and makes calls on it."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import calls, ssh
from fleet.hosts.build import build_id
from fleet.hosts.link import Link, LinkClosed
from fleet.hosts.registry import Host
from fleet.hosts.translation import Translation
from fleet.model.launch import Checkout
from fleet.model.worker import Worker
from fleet.paths import FleetPaths

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# A runner's first line is this text and its build. Every release keeps that form, so that any two can compare builds.
GREETING = b"agent-fleet-runner "
_GREETING_SECONDS = 30
# The account's shell may print something of its own before it starts the runner.
_MAX_LINES_BEFORE_GREETING = 1000
_KEPT_ERROR_BYTES = 500


def unreachable(host: str, why: str) -> FleetError:
    """Return the error for a host that the home has no link to."""
    hint = "the home keeps trying to connect; `agent_fleet host list` shows each host's state"
    return FleetError(ErrorCode.HOST_UNREACHABLE, f"{host} is unreachable: {why}", hint)


class HostConnection(Translation):
    """Calls methods on one host for as long as its link lasts. The next link has a new `HostConnection`."""

    def __init__(self, paths: FleetPaths, host: Host, link: Link) -> None:
        super().__init__(paths, host.layout)
        self.host = host
        self._link = link

    async def call(
        self,
        method: Callable[Concatenate[Any, Parameters], Awaitable[Result]],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Run a method on the host, and return its checked result. Workers and checkouts get the host's paths.

        A socket among the arguments is joined to the one that the method gets, and is closed afterwards. If the link
        ends, that stream ends as if it were complete, so rely on what it carried only if this call returns.
        """
        try:
            payload = await self._link.call(*self._request(method, args, kwargs))
            result: Result = calls.decode_result(method, payload)
        except LinkClosed as closed:
            raise unreachable(self.host.name, str(closed)) from None
        except ValueError as error:
            why = f"it sent a malformed result for {method.__qualname__}"
            self._link.close(why)
            raise unreachable(self.host.name, why) from error
        except FleetError as error:
            raise FleetError(error.code, f"on {self.host.name}: {error.message}", error.hint) from None
        return result

    def notify(
        self,
        method: Callable[Concatenate[Any, Parameters], Awaitable[None]],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> None:
        """Have a method begin on the host before anything that is sent later arrives. Its outcome is not reported."""
        self._link.notify(self._request(method, args, kwargs).payload)

    async def serve(self, instances: Mapping[type, object]) -> NoReturn:
        """Run the link, and answer the host's calls of these classes' methods. The link's end raises an error."""
        try:
            await self._link.run(calls.Dispatcher(instances))
        except LinkClosed as closed:
            raise unreachable(self.host.name, str(closed)) from None

    def _request(self, method: calls.Method, args: tuple[object, ...], kwargs: Mapping[str, object]) -> calls.Request:
        named = {name: self._translated(value) for name, value in kwargs.items()}
        return calls.encode_call(method, [self._translated(value) for value in args], named)

    def _translated(self, value: object) -> object:
        if isinstance(value, Worker):
            return self.worker(value)
        return self.checkout(value) if isinstance(value, Checkout) else value


@contextlib.asynccontextmanager
async def connect(paths: FleetPaths, host: Host) -> AsyncIterator[HostConnection]:
    """Start the runner on a host, check that its build is ours, and yield the connection, which must then be served."""
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    with contextlib.closing(writer):
        with theirs:
            process = await _start_ssh(host, theirs)
        assert process.stderr
        errors = asyncio.create_task(_read_end(process.stderr))
        try:
            await _check_build(host, reader, errors)
            yield HostConnection(paths, host, Link(reader, writer, is_home=True))
        finally:
            errors.cancel()
            with contextlib.suppress(ProcessLookupError):
                process.kill()


async def _start_ssh(host: Host, stream: socket.socket) -> asyncio.subprocess.Process:
    command = ssh.command(host, [str(host.layout.launcher), "serve"])
    try:
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=stream.fileno(),
            stdout=stream.fileno(),
            stderr=asyncio.subprocess.PIPE,
            env=ssh.environment(host),
        )
    except OSError as error:
        raise unreachable(host.name, f"cannot run {host.ssh}: {error.strerror}") from None


async def _read_end(errors: asyncio.StreamReader) -> str:
    """Read the errors of ssh and of the runner until they end, and return the last of them."""
    end = b""
    while chunk := await errors.read(2**16):
        end = (end + chunk)[-_KEPT_ERROR_BYTES:]
    return " ".join(end.decode(errors="replace").split())


async def _check_build(host: Host, reader: asyncio.StreamReader, errors: asyncio.Task[str]) -> None:
    try:
        async with asyncio.timeout(_GREETING_SECONDS):
            build = await _read_build(reader)
            if build is None:
                raise unreachable(host.name, await errors or "the runner ended without a word")
    except TimeoutError:
        raise unreachable(host.name, f"its runner did not answer in {_GREETING_SECONDS} s") from None
    ours = await asyncio.to_thread(build_id)
    if build != ours:
        problem = f"{host.name} has agent-fleet {build[:100]}, but the home has {ours}"
        raise FleetError(ErrorCode.HOST_VERSION, problem, f"run `agent_fleet host upgrade {host.name}`")


async def _read_build(reader: asyncio.StreamReader) -> str | None:
    """Return the build in the runner's greeting, or None if no greeting comes."""
    with contextlib.suppress(ValueError, ConnectionError):  # The first means that a line is too long.
        for _ in range(_MAX_LINES_BEFORE_GREETING):
            _, greeting, build = (await reader.readline()).partition(GREETING)
            if greeting:
                return build.decode(errors="replace").strip()
    return None
