"""Carries a person's keystrokes into a sandbox and the program's output back, for `shell` and `open`."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import select
import signal
import socket
import struct
import termios
import tty
from collections.abc import Iterator

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import terminal_frames
from fleet.hosts.terminal_frames import Frame

# This matches control strings, with which a program could set the clipboard or the title, or talk to tmux.
_CONTROL_STRING = re.compile(
    rb"(?:\x1b[\]PX^_k]|\xc2[\x90\x98\x9d-\x9f])[^\x07\x1b]*(\x07|\x1b\\|(?=\x1b[^\\])|\x1b?\Z)|[\x1b\xc2]\Z"
)
_COLOUR_QUESTION = re.compile(rb"\x1b\](1[01]|4;\d+);\?(\x07|\x1b\\)")
# A terminal skips control characters inside a sequence, so they could hide the start of a control string.
_SPLIT_ESCAPE = re.compile(rb"\x1b[\x00-\x1f\x7f]*(?=[^\x00-\x1f\x7f]|\Z)")
_HELD_BYTES = 4096
_CANCEL = b"\x18"
_END_OF_INPUT = b"\x04"
# A shell loses an end of input that was typed ahead of its prompt, so it is typed again after each such silence.
_REPEAT_END_SECONDS = 0.5
_CHUNK_BYTES = 2**16
# A process that is left running could write for ever, so only this much output is shown after the program exits.
_LAST_CHUNKS = 64
# This turns off mouse reports, bracketed paste and focus reports, shows the cursor, and resets the colours.
_RESET = b"\x1b[?1000;1002;1003;1004;1006;2004l\x1b[?25h\x1b[0m"


class Filter:
    """Removes control strings from a program's output. The program may still draw, and ask for the colours."""

    def __init__(self) -> None:
        # The start of a control string that the last chunk left unfinished.
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return the part of a chunk of output that is safe to show now."""
        text = _SPLIT_ESCAPE.sub(b"\x1b", self._held + chunk)
        self._held = b""
        return _CONTROL_STRING.sub(self._replacement, text)

    def _replacement(self, found: re.Match[bytes]) -> bytes:
        is_unfinished = found.end() == len(found.string) and found[1] not in (b"\x07", b"\x1b\\")
        if is_unfinished and len(found[0]) < _HELD_BYTES:
            self._held = found[0]
            return b""
        # Without a character in its place, the bytes around a control string could join into another.
        return found[0] if _COLOUR_QUESTION.fullmatch(found[0]) else _CANCEL


def relay_terminal(connection: socket.socket) -> int:
    """Relay keys and output until the program in the sandbox exits, and return its exit status.

    Over `connection`, the shim first passes the program's pseudo-terminal, and in the end sends that status.
    For a worker on another host, the connection carries the keys and the output themselves.
    """
    pty = _receive_pty(connection)
    if pty is None:
        return _relay_remote_terminal(connection)
    screen = Filter()
    _copy_size(pty)
    signal.signal(signal.SIGWINCH, lambda *_: _copy_size(pty))
    os.set_blocking(pty, False)
    connection.sendall(b"\0")  # The size is set, so the program may start.
    sources = [0, pty, connection.fileno()]
    typed = b""
    with _raw_mode(), contextlib.closing(open(pty, "rb", buffering=0)):
        while True:
            seconds = None if 0 in sources else _REPEAT_END_SECONDS
            readable, writable, _ = select.select(sources, [pty] if typed else [], [], seconds)
            if not readable and not typed:
                typed = _END_OF_INPUT
            if writable:
                with contextlib.suppress(BlockingIOError):
                    written = os.write(pty, typed)
                    typed = typed[written:]
            if pty in readable and not _show_output(pty, screen):
                sources.remove(pty)
            if connection.fileno() in readable:
                return _finish(connection, pty, screen)
            if 0 in readable:
                keys = os.read(0, _CHUNK_BYTES)
                typed += keys or _END_OF_INPUT
                if not keys:
                    sources.remove(0)


def _relay_remote_terminal(connection: socket.socket) -> int:
    """Exchange keys, sizes and output as frames with a host, until its program exits, and return the exit status."""
    resized, note_resize = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(note_resize, b"\0"))
    connection.setblocking(False)
    screen, frames = Filter(), terminal_frames.Decoder()
    unsent, keyboard = _size_frame(), [0]
    with _raw_mode():
        while True:
            sources = [connection.fileno(), resized, *(keyboard if len(unsent) < _CHUNK_BYTES else [])]
            seconds = None if keyboard else _REPEAT_END_SECONDS
            readable, writable, _ = select.select(sources, [connection] if unsent else [], [], seconds)
            if not readable and not unsent:
                unsent = terminal_frames.encode(Frame.DATA, _END_OF_INPUT)
            if connection.fileno() in readable:
                status = _show_frames(connection, frames, screen)
                if status is not None:
                    return status
            if writable:
                with contextlib.suppress(OSError):  # The host's last output and the exit status may still come.
                    unsent = unsent[connection.send(unsent) :]
            if resized in readable:
                os.read(resized, _CHUNK_BYTES)
                unsent += _size_frame()
            if 0 in readable:
                keys = os.read(0, _CHUNK_BYTES)
                unsent += terminal_frames.encode(Frame.DATA, keys or _END_OF_INPUT)
                keyboard = [0] if keys else []


def _size_frame() -> bytes:
    size = bytes(8)
    with contextlib.suppress(OSError):
        size = fcntl.ioctl(1, termios.TIOCGWINSZ, size)
    return terminal_frames.encode(Frame.SIZE, struct.pack("!4H", *struct.unpack("4H", size)))


def _show_frames(connection: socket.socket, frames: terminal_frames.Decoder, screen: Filter) -> int | None:
    """Print the output that a host has sent, and return the program's exit status once that has come."""
    with contextlib.suppress(ValueError, ConnectionError), open(1, "wb", closefd=False) as output:
        chunk = connection.recv(_CHUNK_BYTES)
        for kind, payload in frames.feed(chunk):
            if kind is Frame.EXIT:
                if not payload.isdigit():
                    raise FleetError(ErrorCode.NOT_RUNNING, "the worker has ended")
                return int(payload[:3])
            output.write(screen.feed(payload))
        if chunk:
            return None
    hint = "see `agent_fleet host list`, and open the terminal again"
    raise FleetError(ErrorCode.HOST_UNREACHABLE, "the link to the worker's host has ended", hint)


def _receive_pty(connection: socket.socket) -> int | None:
    """Return the pseudo-terminal that the shim passes, or None if the terminal is on another host."""
    message, descriptors, _, _ = socket.recv_fds(connection, 1024, 1)
    if message == terminal_frames.START and not descriptors:
        return None
    if not descriptors or not os.isatty(descriptors[0]):
        why = message.decode(errors="replace") or "the worker has ended"
        raise FleetError(ErrorCode.SANDBOX, f"cannot open a terminal: {why}")
    return descriptors[0]


def _copy_size(pty: int) -> None:
    with contextlib.suppress(OSError):
        size = fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))
        fcntl.ioctl(pty, termios.TIOCSWINSZ, size)


def _show_output(pty: int, screen: Filter) -> bool:
    """Print one chunk of the program's output, and return whether there was any."""
    try:
        chunk = os.read(pty, _CHUNK_BYTES)
    except OSError:  # The last process has closed the terminal, or there is no more output just now.
        return False
    with open(1, "wb", closefd=False) as output:
        output.write(screen.feed(chunk))
    return bool(chunk)


def _finish(connection: socket.socket, pty: int, screen: Filter) -> int:
    """Print the program's last output, and return its exit status."""
    for _ in range(_LAST_CHUNKS):
        if not _show_output(pty, screen):
            break
    status = connection.recv(16)
    if not status.isdigit():
        raise FleetError(ErrorCode.NOT_RUNNING, "the worker has ended")
    return int(status)


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Put the terminal in raw mode for the block, if standard input is one, and reset it afterwards."""
    before = termios.tcgetattr(0) if os.isatty(0) else None
    if before:
        tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        if before:
            os.write(1, _RESET)
            # The flush keeps an answer that the terminal still owes the program from reaching the person's shell.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def check_terminal(name: str, hint: str) -> None:
    """Refuse to run the command `name` unless standard input and output are both terminals."""
    if not (os.isatty(0) and os.isatty(1)):
        raise FleetError(ErrorCode.USAGE, f"`{name}` needs a terminal", hint)
