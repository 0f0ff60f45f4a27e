"""Sends the input files of a utility sandbox to another host, and brings its output files home."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
from pathlib import Path
from typing import BinaryIO

from fleet.errors import ErrorCode, FleetError
from fleet.runner.remote.connection import HostConnection, unreachable
from fleet.runner.remote.context import HostContext
from fleet.workers import file_transfer


async def send(host: HostConnection, file: BinaryIO, path: Path, *, mode: int = 0o600) -> None:
    """Copy a file to a host. `path` is the home's name for the new file, and lies in the fleet's state folder."""
    file.flush()
    size = os.fstat(file.fileno()).st_size
    with file_transfer.sending(file) as stream:
        await host.call(UtilityFileCalls.write, host.to_host(str(path)), stream, size=size, mode=mode)


async def fetch(host: HostConnection, path: Path, *, most_bytes: int) -> None:
    """Copy the start of a host's file to the home's path for it, if the host has that file.

    The copy is a plain file of at most `most_bytes`, whatever the host sends.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path, "xb") as file:
        async with file_transfer.receiving(file, most_bytes=most_bytes) as stream:
            size = await host.call(UtilityFileCalls.read, host.to_host(str(path)), stream, most_bytes=most_bytes)
        received_bytes = file.tell()
    if size is None:
        path.unlink()
    elif received_bytes != min(size, most_bytes):  # The link has ended after the call's result.
        raise unreachable(host.host.name, f"only {received_bytes:,} bytes of {path.name} arrived")


class UtilityFileCalls:
    """Answers the home's calls about the files of utility sandboxes, on a host. Each path is one on that host."""

    def __init__(self, context: HostContext) -> None:
        self._context = context

    async def write(self, path: str, stream: socket.socket, *, size: int, mode: int) -> None:
        """Make a new file from a stream, in a folder that no worker's command has used yet."""
        Path(path).parent.mkdir(exist_ok=True)
        with open(path, "xb") as file:
            await file_transfer.receive(stream, file, size=size)
            os.fchmod(file.fileno(), mode)

    async def read(self, path: str, stream: socket.socket, *, most_bytes: int) -> int | None:
        """Send the start of a file that an ended sandbox has left, and return its whole size, or None if it is missing.

        Anything but a plain file is refused.
        """
        with stream:
            if not os.path.lexists(path):
                return None
            if not stat.S_ISREG(os.lstat(path).st_mode):
                raise FleetError(ErrorCode.GIT, f"its {Path(path).name} is not a plain file")
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW)) as file:
                await file_transfer.send(file, stream, most_bytes=most_bytes)
                return os.fstat(file.fileno()).st_size

    async def move(self, source: str, target: str) -> None:
        """Rename a file or a folder, and do nothing if that fails."""
        with contextlib.suppress(OSError):
            os.rename(source, target)
