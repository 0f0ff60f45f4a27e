"""Serves one connection from the home, on the runner's standard streams, and exits when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import stat
import sys
from pathlib import Path
from typing import NoReturn

import psutil

from fleet.background import in_the_background
from fleet.errors import ErrorCode, FleetError
from fleet.host_runner.calls import CALL_CLASSES
from fleet.host_runner.worker_relay import WorkerRelay
from fleet.hosts.build import build_id
from fleet.hosts.calls import Dispatcher
from fleet.hosts.layout import HostLayout
from fleet.hosts.link import Link
from fleet.hosts.nomad import client
from fleet.paths import trim_log
from fleet.runner.interface import Runner
from fleet.runner.remote.connection import GREETING
from fleet.runner.remote.context import HostContext
from fleet.runner.remote.session_calls import HomeCalls, SessionCalls
from fleet.systemd.manager import SystemdClient
from fleet.systemd.peers import peer_pid

# Nomad's client needs only a few. Any process on the host can connect, and must not use up the link's streams.
_MAX_NOMAD_CONNECTIONS = 64
_TAKE_OVER_SECONDS = 5


async def serve(layout: HostLayout) -> NoReturn:
    """State our build, and answer the home's calls. Workers do not depend on this process, so it just exits."""
    # A command over SSH may lack this variable.
    runtime = Path(os.environ.setdefault("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}"))
    reader, writer = await _standard_streams()
    link = Link(reader, writer, is_home=False)
    try:
        context = HostContext(layout, runtime, systemd=await SystemdClient.connect(runtime), link=link)
    except FleetError as error:
        sys.exit(f"{error.message}; {error.hint}")  # The home shows this as the reason why the host is unreachable.
    os.environ.update({**context.environment(), "XDG_RUNTIME_DIR": str(runtime)})
    _redirect_output(layout.log)
    writer.write(b"\n" + GREETING + build_id().encode() + b"\n")

    instances = {Runner: context.runner, SessionCalls: _Session(context)}
    dispatcher = Dispatcher(instances | {each: each(context) for each in CALL_CLASSES})
    tasks = [asyncio.create_task(link.run(dispatcher)), asyncio.create_task(context.systemd.closed())]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    sys.stderr.flush()
    os._exit(0)


async def _standard_streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Return streams on copies of standard input and output, which no child process inherits."""
    if stat.S_ISSOCK(os.fstat(1).st_mode):  # Some builds of sshd give a command one socket in place of two pipes.
        return await asyncio.open_unix_connection(sock=socket.socket(fileno=os.dup(1)))
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, outgoing)
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


def _redirect_output(log: Path) -> None:
    """Keep all else that we or our children print off the link."""
    trim_log(log)
    with open(os.devnull) as nothing, log.open("a") as file:
        os.dup2(nothing.fileno(), 0)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


class _Session(SessionCalls):
    """Opens the sockets on which the host's workers and its Nomad client reach the home."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._nomad_connections: set[asyncio.Task[None]] = set()
        self._servers: list[object] = []

    async def take_over(self, nomad_port: int) -> None:
        context = self._context
        path = context.paths.worker_socket(context.runtime)
        await asyncio.to_thread(_end_listener, path)
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        await context.runner.watch_units(lambda: context.notify_home(HomeCalls.units_changed))
        relay = WorkerRelay(context)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            # asyncio lets go of a handler's task when its caller disconnects, while the relay still waits for the home.
            in_the_background(relay.serve(reader, writer))

        self._servers.append(await asyncio.start_unix_server(accept, path, backlog=socket.SOMAXCONN))
        if nomad_port:
            listener = _listen_for_nomad(*client.server_address(context.layout))
            self._servers.append(asyncio.create_task(self._accept_nomad(listener)))
            await client.start(context.layout, context.systemd)

    async def ping(self) -> None:
        pass

    async def _accept_nomad(self, listener: socket.socket) -> NoReturn:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            if len(self._nomad_connections) >= _MAX_NOMAD_CONNECTIONS:
                connection.close()
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            task = asyncio.create_task(self._carry_home(connection))
            self._nomad_connections.add(task)
            task.add_done_callback(self._nomad_connections.discard)

    async def _carry_home(self, connection: socket.socket) -> None:
        with contextlib.suppress(FleetError):  # The client sees its connection end, and tries again.
            await self._context.call_home(HomeCalls.serve_nomad, connection)


def _end_listener(path: Path) -> None:
    """End the runner that listens on the workers' socket, if there is one. After a partition it may still be there."""
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError, psutil.Error):
        connection.settimeout(_TAKE_OVER_SECONDS)
        connection.connect(str(path))
        earlier = psutil.Process(peer_pid(connection))
        earlier.send_signal(signal.SIGKILL)
        earlier.wait(_TAKE_OVER_SECONDS)


def _listen_for_nomad(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port))
    except OSError as error:
        problem = f"cannot listen on port {port} for Nomad's client: {os.strerror(error.errno or 0)}"
        raise FleetError(ErrorCode.HOST_SETUP, problem, "end the program that has that port") from None
    listener.setblocking(False)
    return listener
