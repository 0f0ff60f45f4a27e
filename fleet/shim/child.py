"""Starts and watches the shim's child processes: the harness, hooks and checks."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Mapping

from fleet.shim.loop import Lines, Loop, Reader, Writer
from fleet.wire import MAX_LINE_BYTES

_TAIL_BYTES = 8192


class Child:
    """Runs one process, and passes its output and its exit to callbacks in the event loop."""

    def __init__(
        self,
        loop: Loop,
        argv: list[str],
        env: Mapping[str, str],
        *,
        on_exit: Callable[[int], None],
        on_line: Callable[[bytes], None] | None = None,
        input_data: bytes = b"",
    ) -> None:
        """Start the process.

        With `on_line`, each line of its stdout is passed on, and its stdin stays open. Otherwise its stdout joins its
        stderr in `output`, and `input_data` is all of its input.
        """
        self._on_exit = on_exit
        self._tail = b""
        self.running = True
        stdin_read, stdin_write = os.pipe()
        stdout_read, stdout_write = os.pipe()
        stderr_read, stderr_write = os.pipe()
        child_ends = [stdin_read, stdout_write if on_line else stderr_write, stderr_write]
        try:
            self._pid = os.posix_spawn(
                argv[0],
                argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(child_ends)],
                # It gets a session of its own, so that an agent's `kill 0` doesn't reach the shim.
                setsid=True,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
            )
        finally:
            for fd in (stdin_read, stdout_write, stderr_write):
                os.close(fd)
        self.stdin = Writer(loop, stdin_write)
        on_stdout = Lines(MAX_LINE_BYTES, on_line).feed if on_line else self.keep_output
        self._readers = [Reader(loop, stdout_read, on_stdout), Reader(loop, stderr_read, self.keep_output)]
        if not on_line:
            self.stdin.write(input_data, then_close=True)

    @property
    def output(self) -> str:
        """Return the end of what the process has printed, apart from the lines that went to `on_line`."""
        return self._tail.decode(errors="replace")

    def keep_output(self, chunk: bytes) -> None:
        """Add to `output`, of which only the end is kept."""
        self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def signal(self, number: int) -> None:
        """Send a signal to the process, if it is still running."""
        if self.running:
            os.kill(self._pid, number)

    def kill_with_descendants(self) -> None:
        """Kill the process and all its descendants, for a restart. At the end of a run, systemd does this."""
        pids = [self._pid] if self.running else []
        for pid in pids:  # The list grows as children are found.
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with open(f"/proc/{pid}/task/{thread}/children") as children:
                        pids += map(int, children.read().split())
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def kill_helper(self, script: str) -> int | None:
        """Kill the process that this child has started with one of our scripts, and return its PID if there is one."""
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/task/{self._pid}/children") as children:
            for pid in map(int, children.read().split()):
                with open(f"/proc/{pid}/cmdline", "rb") as command_line:
                    if f"/{script}\0".encode() in command_line.read():
                        os.kill(pid, signal.SIGKILL)
                        return pid
        return None

    def reap(self) -> None:
        """If the process has exited, read its last output and call `on_exit`."""
        if not self.running:
            return
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        if pid:
            self.running = False
            self.stdin.close()
            for reader in self._readers:
                reader.drain()
            self._on_exit(os.waitstatus_to_exitcode(status))
