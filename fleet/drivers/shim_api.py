"""Declares the calls through which a driver talks to its harness and to the daemon."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Event


class ShimApi(Protocol):
    """Connects a driver to its harness, to the daemon and to the shim's event loop."""

    def write(self, message: Json) -> None:
        """Send one message to the harness."""

    def emit(self, event: Event) -> None:
        """Report an event to the daemon."""

    def has_state(self, pattern: str) -> bool:
        """Return whether a file in the harness's private state folder matches this glob."""

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call back once, after this many seconds."""

    def harness_output(self) -> str:
        """Return the end of what the harness has printed outside its protocol."""

    def restart(self) -> None:
        """Kill the harness, start it again, and call the driver's `start`."""

    def http(
        self,
        port: int,
        head: str,
        body: Json | None,
        *,
        done: Callable[[int, bytes], None],
        on_line: Callable[[bytes], None] | None,
    ) -> None:
        """Make an HTTP request on loopback, and pass the answer's status and body to `done`.

        `head` is the request line and the headers. With `on_line`, the answer is a stream, and is passed on by lines.
        """
