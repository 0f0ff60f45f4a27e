"""Joins a terminal in a sandbox on this host to a stream of the link, for `shell` and `open` at home."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import struct
import termios
import threading
from pathlib import Path

from fleet.hosts.terminal_frames import MAX_FRAME_BYTES, START, Decoder, Frame, encode
from fleet.runner.remote.context import HostContext

# A process that is left running could write for ever, so only this much output is sent after the program exits.
_LAST_CHUNKS = 64


class TerminalCalls:
    """Answers the home's call for a terminal, by receiving that terminal from a shim on this host."""

    def __init__(self, context: HostContext) -> None:
        self._context = context

    async def listen(self, run_id: str, request_id: str, stream: socket.socket) -> str:
        """Return the path of a socket in a run's sandbox. The first terminal that arrives there is relayed."""
        path = self._context.paths.run_runtime_dir(self._context.runtime, run_id) / f"{request_id}.sock"
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(str(path))
            listener.listen()
        except OSError:
            listener.close()
            raise
        threading.Thread(target=_serve, args=[listener, path, stream], daemon=True).start()
        return str(path)


def _serve(listener: socket.socket, path: Path, stream: socket.socket) -> None:
    """Wait for the sandbox to pass its terminal, and relay that until the program exits or the person leaves."""
    with stream, contextlib.suppress(OSError, ValueError):
        with listener:
            readable, _, _ = select.select([listener, stream], [], [])
            path.unlink(missing_ok=True)
            if stream in readable:
                return
            program, _ = listener.accept()
        with program:
            message, descriptors, _, _ = socket.recv_fds(program, 1024, 1)
            if not descriptors:
                stream.sendall(message.removeprefix(START))  # It says why there is no terminal.
                return
            with open(descriptors[0], "rb", buffering=0) as terminal:
                if terminal.isatty():
                    _Relay(terminal.fileno(), program, stream).run()


class _Relay:
    """Copies between a pseudo-terminal and the stream. `program` is the connection that brings the exit status."""

    def __init__(self, pty: int, program: socket.socket, stream: socket.socket) -> None:
        self._pty = pty
        self._program = program
        self._stream = stream
        self._frames = Decoder()
        self._typed = b""
        self._has_started = False

    def run(self) -> None:
        """Relay until the program exits or the stream ends."""
        os.set_blocking(self._pty, False)
        self._stream.sendall(START)
        sources = [self._pty, self._program.fileno()]
        while True:
            # The keys of a program that does not read stay in the stream, whose sender then waits.
            keys = [self._stream.fileno()] if len(self._typed) < MAX_FRAME_BYTES else []
            readable, writable, _ = select.select([*sources, *keys], [self._pty] if self._typed else [], [])
            if writable:
                with contextlib.suppress(BlockingIOError):
                    self._typed = self._typed[os.write(self._pty, self._typed) :]
            if self._pty in readable and not self._send_output():
                sources.remove(self._pty)
            if self._program.fileno() in readable:
                self._finish()
                return
            if self._stream.fileno() in readable and not self._receive():
                return

    def _receive(self) -> bool:
        """Take the next frames from the person, and return whether the person is still there."""
        chunk = self._stream.recv(MAX_FRAME_BYTES)
        for kind, payload in self._frames.feed(chunk):
            if kind is Frame.DATA:
                self._typed += payload
            elif kind is Frame.SIZE:
                fcntl.ioctl(self._pty, termios.TIOCSWINSZ, struct.pack("4H", *struct.unpack("!4H", payload)))
                if not self._has_started:
                    self._has_started = True
                    self._program.sendall(b"\0")
        return bool(chunk)

    def _send_output(self) -> bool:
        """Send one chunk of the program's output, and return whether there was any."""
        try:
            chunk = os.read(self._pty, MAX_FRAME_BYTES)
        except OSError:  # The last process has closed the terminal, or there is no more output just now.
            return False
        self._stream.sendall(encode(Frame.DATA, chunk))
        return bool(chunk)

    def _finish(self) -> None:
        for _ in range(_LAST_CHUNKS):
            if not self._send_output():
                break
        self._stream.sendall(encode(Frame.EXIT, self._program.recv(16)))
