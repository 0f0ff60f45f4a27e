"""Makes the standard streams safe to use, and notices piped input that no command will read."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable


def use_utf8() -> None:
    """Start this process again in UTF-8 mode if the locale has another encoding, because the daemon uses UTF-8."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def reopen_closed() -> None:
    """Point each closed standard stream at /dev/null, so that no socket or file is opened under its number."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def stdin_was_closed() -> bool:
    """Return whether the process was started without a standard input."""
    return sys.__stdin__ is None


def has_waiting_input() -> bool:
    """Return whether a file or a pipe on standard input has unread data. This never blocks, and consumes nothing."""
    status = os.fstat(0)
    if stat.S_ISREG(status.st_mode):
        return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
    if not _is_pipe(status):
        return False
    # Most commands never get here, and should not wait for these imports.
    import fcntl
    import termios

    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False  # It is a socket that carries no data, such as a listening one.


def watch_for_input(on_input: Callable[[], None]) -> None:
    """Call `on_input` if data is waiting on standard input, or from another thread when some arrives."""

    def wait() -> None:
        import select

        select.select([0], [], [])
        if has_waiting_input():  # If not, the writer has closed the pipe without writing.
            on_input()

    if has_waiting_input():
        on_input()
    elif _is_pipe(os.fstat(0)):
        import threading  # Most commands never get here either.

        threading.Thread(target=wait, daemon=True).start()


def _is_pipe(status: os.stat_result) -> bool:
    # Node gives its child processes sockets in place of pipes.
    return stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
