"""Defines what a service is told about a request, whichever front end it came through."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.model.principal import Principal
from fleet.wire import Json
from fleet.workers.authorization import check_may_use

Outcome = TypeVar("Outcome")
Drain = Callable[[], Awaitable[None]]


class AgentProcess(NamedTuple):
    """Identifies the harness under which a manager's command runs."""

    harness: str
    pid: int
    start_ticks: int

    @property
    def name(self) -> str:
        """Return the name of a manager that has not given one."""
        return f"{self.harness}-{self.pid}-{self.start_ticks}"


async def nothing_to_drain() -> None:
    """Return at once, for a caller whose progress does not go to a socket."""


@dataclass(frozen=True, kw_only=True)
class RequestContext:
    """Says who makes a request and from where, and carries progress back. Every service method takes one."""

    principal: Principal
    # This stays the same when a client repeats the request to a restarted daemon.
    id: str
    sent_at: float
    cwd: str | None
    env: Mapping[str, str]
    # Whether a person is there to see progress.
    watched: bool = False
    # Whether the request is an agent's tool call.
    as_tool: bool = False
    agent: AgentProcess | None = None
    # Each PID with its start time, where the daemon can't see the caller's processes.
    processes: Mapping[int, int] | None = None
    # Sends the caller {"warning": text}, {"info": text}, {"entry": entry} or {"job": id} before the result.
    send_progress: Callable[[Json], None]
    # Waits until the caller has read the progress so far. A service that streams entries awaits it after each one.
    drain: Drain = nothing_to_drain

    def require_command(self, name: str) -> None:
        """Refuse the caller unless it may use this command. Every service method starts with this check."""
        check_may_use(self.principal, COMMANDS[name])

    def warn(self, text: str) -> None:
        """Send the caller a warning before the result."""
        self.send_progress({"warning": text})

    def inform(self, text: str) -> None:
        """Send the caller a line of progress before the result."""
        self.send_progress({"info": text})

    def note_job(self, job_id: str) -> None:
        """Tell the caller which job it waits for. That job goes on if the caller is interrupted."""
        if not (self.as_tool or self.principal.worker):
            self.send_progress({"job": job_id})

    async def within(
        self, timeout: float | None, work: Awaitable[Outcome], on_timeout: Callable[[], FleetError]
    ) -> Outcome:
        """Await some work, and raise the error from `on_timeout` if it takes too long.

        The time counts from when the caller first asked, even if the daemon has restarted since.
        """
        elapsed = max(0, time.time() - self.sent_at)  # The clock may have gone back.
        try:
            async with asyncio.timeout(None if timeout is None else timeout - elapsed):
                return await work
        except TimeoutError:
            raise on_timeout() from None


def check_timeout(timeout: float | None) -> None:
    """Refuse a negative timeout."""
    if timeout is not None and timeout < 0:
        raise FleetError(ErrorCode.USAGE, f"the timeout cannot be {timeout:g}", "give a number of seconds, 0 or more")


def no_answer_yet() -> FleetError:
    """Return the error for a worker that has timed out while it waited for the answer to its question."""
    hint = "call again to go on waiting, or end your turn: the answer will then come as a message"
    return FleetError(ErrorCode.TIMEOUT, "there is no answer yet", hint)
