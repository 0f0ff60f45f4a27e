"""The person's end of `shell` and `open`: it carries keys one way and the screen the other."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import select
import signal
import socket
import termios
import tty
from collections.abc import Iterator

from fleet.errors import ErrorCode, FleetError

# A program may draw. It may not set the clipboard or the title, or speak to the terminal or to tmux in private.
_STRING = re.compile(
    rb"(?:\x1b[\]PX^_k]|\xc2[\x90\x98\x9d-\x9f])[^\x07\x1b]*(\x07|\x1b\\|(?=\x1b[^\\])|\x1b?\Z)|[\x1b\xc2]\Z"
)
_COLOUR_QUESTION = re.compile(rb"\x1b\](1[01]|4;\d+);\?(\x07|\x1b\\)")
# A terminal skips these inside a sequence, so they could hide the start of one.
_SPLIT_ESCAPE = re.compile(rb"\x1b[\x00-\x1f\x7f]*(?=[^\x00-\x1f\x7f]|\Z)")
_HELD_BYTES = 4096
# Mouse reports, bracketed paste and focus reports off, and the cursor and plain colours on.
_AS_IT_WAS = b"\x1b[?1000;1002;1003;1004;1006;2004l\x1b[?25h\x1b[0m"


class Filter:
    def __init__(self) -> None:
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        def judged(found: re.Match[bytes]) -> bytes:
            is_unfinished = found.end() == len(text) and found[1] not in (b"\x07", b"\x1b\\")
            if is_unfinished and len(found[0]) < _HELD_BYTES:
                self._held = found[0]
            return found[0] if _COLOUR_QUESTION.fullmatch(found[0]) else b""

        text, self._held = _SPLIT_ESCAPE.sub(b"\x1b", self._held + chunk), b""
        # Or taking one out could join what is around it into another.
        return _STRING.sub(lambda found: judged(found) or (b"" if self._held else b"\x18"), text)


def relay_terminal(connection: socket.socket) -> int:
    """Until the program at the other end exits. Returns its status."""
    said, given, _, _ = socket.recv_fds(connection, 1024, 1)
    if not given or not os.isatty(given[0]):
        raise FleetError(
            ErrorCode.SANDBOX, f"cannot open a terminal: {said.decode(errors='replace') or 'the worker has ended'}"
        )
    far, screen, sources, typed = given[0], Filter(), [0, given[0], connection.fileno()], b""

    def resize(*_: object) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(far, termios.TIOCSWINSZ, fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))

    def show() -> bool:
        try:
            chunk = os.read(far, 2**16)
        except OSError:  # Its last user has closed it, or it has no more just now.
            return False
        with open(1, "wb", closefd=False) as output:
            output.write(screen.feed(chunk))
        return bool(chunk)

    resize()
    signal.signal(signal.SIGWINCH, resize)
    os.set_blocking(far, False)
    connection.sendall(b"\0")
    with _raw(), contextlib.closing(open(far, "rb", buffering=0)):
        while True:
            readable, writable, _ = select.select(sources, [far] if typed else [], [])
            if writable:
                with contextlib.suppress(BlockingIOError):
                    typed = typed[os.write(far, typed) :]
            if far in readable and not show():
                sources.remove(far)
            if connection.fileno() in readable:
                for _ in range(64):
                    if not show():
                        break
                status = connection.recv(16)
                if not status.isdigit():
                    raise FleetError(ErrorCode.NOT_RUNNING, "the worker has ended")
                return int(status)
            if 0 in readable:
                typed += (keys := os.read(0, 2**16)) or b"\x04"
                sources = sources if keys else sources[1:]


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    before = termios.tcgetattr(0) if os.isatty(0) else None
    if before:
        tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        if before:
            os.write(1, _AS_IT_WAS)
            # With a flush, since an answer that the terminal owed that program must not reach the person's shell.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def check_terminal(name: str, hint: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise FleetError(ErrorCode.USAGE, f"`{name}` needs a terminal", hint)
