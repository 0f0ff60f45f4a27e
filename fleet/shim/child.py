"""A process that the shim started: the harness, or a check."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Mapping

from fleet.shim.loop import Lines, Loop, Reader, Writer
from fleet.wire import MAX_LINE_BYTES

_TAIL_BYTES = 8192


class Child:
    def __init__(
        self,
        loop: Loop,
        argv: list[str],
        env: Mapping[str, str],
        on_exit: Callable[[int], None],
        on_line: Callable[[bytes], None] | None = None,
        given: bytes = b"",
    ) -> None:
        """Without `on_line`, its stdout joins its stderr in `output`, and `given` is all of its input."""
        self._on_exit = on_exit
        self._tail = b""
        self.running = True
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        theirs = [stdin[0], (stdout if on_line else stderr)[1], stderr[1]]
        try:
            self._pid = os.posix_spawn(
                argv[0],
                argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(theirs)],
                # Its own session, so that an agent's `kill 0` doesn't reach the shim.
                setsid=True,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
            )
        finally:
            for fd in (stdin[0], stdout[1], stderr[1]):
                os.close(fd)
        self.stdin = Writer(loop, stdin[1])
        on_stdout = Lines(MAX_LINE_BYTES, on_line).feed if on_line else self.keep
        self._readers = [Reader(loop, stdout[0], on_stdout), Reader(loop, stderr[0], self.keep)]
        if not on_line:
            self.stdin.write(given, then_close=True)

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def keep(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def signal(self, number: int) -> None:
        if self.running:
            os.kill(self._pid, number)

    def kill_with_descendants(self) -> None:
        """For a restart within one run. The end of a run needs none of this: it empties the cgroup."""
        doomed = [self._pid] if self.running else []
        for pid in doomed:
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with open(f"/proc/{pid}/task/{thread}/children") as children:
                        doomed += map(int, children.read().split())
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def reap(self) -> None:
        """If it has exited, take its last output and report that."""
        pid, status = os.waitpid(self._pid, os.WNOHANG) if self.running else (0, 0)
        if pid:
            self.running = False
            self.stdin.close()
            for reader in self._readers:
                reader.drain()
            self._on_exit(os.waitstatus_to_exitcode(status))
