"""Who makes a request."""

from __future__ import annotations

from typing import NamedTuple

from fleet.model.worker import Worker
from fleet.wire import OPERATOR


class Principal(NamedTuple):
    name: str
    # Set for a call from inside a unit, which is known by its cgroup.
    worker: Worker | None = None

    @property
    def mailbox(self) -> str:
        return self.worker.mailbox if self.worker else self.name

    @property
    def is_operator(self) -> bool:
        return self.mailbox == OPERATOR

    @property
    def is_sandboxed(self) -> bool:
        return self.worker is not None and self.worker.launch.hardened
