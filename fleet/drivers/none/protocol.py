"""Its program is `cat`, which just stays."""

from __future__ import annotations

from fleet.drivers.base import Driver
from fleet.wire import Json


class Protocol(Driver):
    def arguments(self) -> list[str]:
        return []

    def start(self) -> None:
        self.ready("", resumed=False)

    def receive(self, message: Json) -> None:
        """It says nothing."""

    def deliver(self, message_id: str, text: str) -> None:
        self.failed([message_id], "other", "this worker has no harness")

    def interrupt(self) -> None:
        """It has no turns."""

    def describe(self, errand: str) -> None:
        self.described(errand, {}, None)
