"""Defines who makes a request."""

from __future__ import annotations

from typing import Literal, NamedTuple

from fleet.model.worker import Worker
from fleet.wire import OPERATOR

# What a token of the HTTP API allows: reads alone, all but wider or unsandboxed workers, or everything.
TokenAccess = Literal["read", "standard", "full"]
# A caller that has this variable, and the jobs and controllers that it starts, can start only sandboxed workers.
SANDBOXED_ONLY = "AGENT_FLEET_SANDBOXED_ONLY"


class Principal(NamedTuple):
    """Identifies a caller: the operator, a manager with a name, or a worker."""

    name: str
    # This is set for a call from inside a worker's unit, which the daemon recognises by its cgroup.
    worker: Worker | None = None
    # Only a caller of the HTTP API can have less than `full`.
    access: TokenAccess = "full"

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
        """Return whether the caller is a worker from which the home's folders are hidden, as a remote worker is."""
        launch = self.worker.launch if self.worker else None
        return launch is not None and (launch.hardened or launch.placement is not None)
