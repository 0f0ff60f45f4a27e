"""Defines who makes a request."""

from __future__ import annotations

from typing import NamedTuple

from fleet.model.worker import Worker
from fleet.wire import OPERATOR


class Principal(NamedTuple):
    """Identifies a caller: the operator, a manager with a name, or a worker."""

    name: str
    # Set for a call from inside a unit, which is known by its cgroup.
    worker: Worker | None = None

    @property
    def mailbox(self) -> str:
        """Return the name of the caller's inbox."""
        return self.worker.mailbox if self.worker else self.name

    @property
    def is_operator(self) -> bool:
        """Return whether the caller is the user, who manages every worker."""
        return self.mailbox == OPERATOR

    @property
    def is_sandboxed(self) -> bool:
        """Return whether the caller is a worker from which the host's folders are hidden."""
        return self.worker is not None and self.worker.launch.hardened
