"""Accepts a listener's connections, and serves each in a thread of its own."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable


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
            else:
                threading.Thread(target=serve_one, args=[client], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
