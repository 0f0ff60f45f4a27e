"""Drives a sandbox without a harness. Its program is `cat`, which only keeps the unit running."""

from __future__ import annotations

from fleet.drivers.base import Driver
from fleet.wire import Json


class Protocol(Driver):
    """Drives a sandbox that has no harness. It reports that it is ready at once, and fails every message."""

    def arguments(self) -> list[str]:
        """Return no arguments."""
        return []

    def start(self) -> None:
        """Report that the sandbox is ready, since there is no handshake."""
        self.report_ready("", resumed=False)

    def receive(self, message: Json) -> None:
        """Do nothing, since `cat` prints nothing."""

    def deliver(self, message_id: str, text: str) -> None:
        """Fail the message, since there is no model to answer it."""
        self.report_failure([message_id], "other", "this worker has no harness")

    def interrupt(self) -> None:
        """Do nothing, since there are no turns."""

    def list_models(self, request_id: str) -> None:
        """Report that there are no models."""
        self.report_models(request_id, {}, None)
