"""Accepts a listener's connections, and serves each in a thread of its own."""

from __future__ import annotations

import contextlib
import errno
import socket
import threading
import time
from collections.abc import Callable

_RETRY_SECONDS = 0.1


def serve_in_threads(
    listener: socket.socket, serve: Callable[[socket.socket], None], slots: threading.BoundedSemaphore
) -> None:
    """Start serving a listener, and return at once. Each open connection takes one of the slots."""

    def serve_one(client: socket.socket) -> None:
        try:
            with client, contextlib.suppress(OSError):
                serve(client)
        finally:
            slots.release()

    def accept() -> None:
        while slots.acquire():
            try:
                client, _ = listener.accept()
            except ConnectionError:
                slots.release()
            except OSError as error:
                slots.release()
                if error.errno not in (errno.EMFILE, errno.ENFILE):
                    raise
                time.sleep(_RETRY_SECONDS)  # The other listeners' connections have used up the descriptors for now.
            else:
                threading.Thread(target=serve_one, args=[client], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
