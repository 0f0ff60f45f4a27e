"""Accepts the connections of one run's listeners, and serves each connection in a thread of its own."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
import threading
import traceback
from collections.abc import Callable

from fleet.proxy.streams import Stream

_RETRY_MILLISECONDS = 100


class Acceptor:
    """Serves listeners until it is closed, and then ends all their connections."""

    def __init__(self) -> None:
        # Every wait of every connection also watches this descriptor.
        self.stop = os.eventfd(0)
        self._changed = threading.Condition()
        self._threads = 0

    def serve(self, listener: socket.socket, serve: Callable[[Stream], None], most_connections: int) -> None:
        """Start serving a listener, and return at once. Connections over the limit wait in the listener's queue."""
        listener.setblocking(False)
        slots = threading.Semaphore(most_connections)

        def serve_one(connection: socket.socket) -> None:
            try:
                with connection, contextlib.closing(Stream(connection, self.stop)) as client:
                    serve(client)
            except OSError:
                pass  # One of the two sides has hung up.
            finally:
                slots.release()

        def accept() -> None:
            with listener:
                while slots.acquire() and not self._stops_before(listener):
                    try:
                        self._start(serve_one, listener.accept()[0])
                    except (OSError, RuntimeError):
                        # The process may be out of descriptors or threads for now.
                        slots.release()
                        self._stops_before(None)

        self._start(accept)

    def close(self) -> None:
        """Close the listeners, end every connection, and wait until their threads have finished."""
        os.eventfd_write(self.stop, 1)
        with self._changed:
            self._changed.wait_for(lambda: not self._threads)
        os.close(self.stop)

    def _stops_before(self, listener: socket.socket | None) -> bool:
        """Wait for a connection, or for a moment if there is no listener. Return whether the acceptor is closing."""
        poll = select.poll()
        poll.register(self.stop, select.POLLIN)
        if listener:
            poll.register(listener, select.POLLIN)
        return self.stop in dict(poll.poll(None if listener else _RETRY_MILLISECONDS))

    def _start(self, work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                work(*arguments)
            except Exception as error:
                log_failure(error)
            finally:
                with self._changed:
                    self._threads -= 1
                    self._changed.notify_all()

        with self._changed:
            threading.Thread(target=run, daemon=True).start()
            self._threads += 1


def log_failure(error: BaseException) -> None:
    """Log where an unexpected error was raised. Its message is left out, since it may quote a header or a body."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    print(f"unexpected {type(error).__name__}\n{frames}", end="", file=sys.stderr, flush=True)
