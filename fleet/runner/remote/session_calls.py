"""Declares the calls that begin a connection, and those with which a runner reaches the home."""

from __future__ import annotations

import socket
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field

ShortText = Annotated[str, Field(max_length=1000)]


class Caller(NamedTuple):
    """Describes a process in a worker's unit that has connected to a runner."""

    unit: ShortText
    cgroup: ShortText
    pid: int
    is_shim: bool


class SessionCalls(Protocol):
    """Declares the calls that the home makes on a host to begin a connection and to test it."""

    async def take_over(self, nomad_port: int) -> None:
        """End any earlier runner of this fleet, and listen for workers and, unless the port is 0, for Nomad."""

    async def ping(self) -> None:
        """Do nothing. The answer shows that the link still works."""


class HomeCalls(Protocol):
    """Declares the calls that a runner may make at home."""

    async def units_changed(self) -> None:
        """Note that one of the host's units may have changed."""

    async def serve_worker(self, caller: Caller, stream: socket.socket) -> None:
        """Serve one connection of a shim or of a worker's command, to its end."""

    async def serve_nomad(self, stream: socket.socket) -> None:
        """Join one connection of the host's Nomad client to the home's server."""
