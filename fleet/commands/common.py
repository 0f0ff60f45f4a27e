"""Arguments and steps that several commands share."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

from fleet.commands.registry import Arg, Call
from fleet.errors import FleetError

if TYPE_CHECKING:
    from fleet.store.records import Worker

MAX_TEXT_BYTES = 16 * 2**20

WorkerId = Annotated[str, Arg("The worker's id.")]
Timeout = Annotated[float | None, Arg("Give up after this many seconds.", "SECONDS")]

Result = TypeVar("Result")


def check_text(name: str, text: str) -> None:
    if not text.strip():
        raise FleetError("usage", f"the {name} is empty", "say what the worker should do")
    if (size := len(text.encode())) > MAX_TEXT_BYTES:
        hint = "put it in a file in the workspace, and name that file"
        raise FleetError("too_large", f"the {name} has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}", hint)


def check_command(command: str | None) -> None:
    if command is not None and (not command.strip() or "\0" in command or len(command.encode()) > 100_000):
        raise FleetError("usage", "cannot run that check", "give --check a shell command of at most 100 kB")


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and timeout < 0:
        raise FleetError("usage", f"the timeout is {timeout:g}", "give a number of seconds, 0 or more")


async def within(call: Call, timeout: float | None, work: Awaitable[Result], late: Callable[[], FleetError]) -> Result:
    """The time counts from when the caller first asked, even if the daemon has restarted since."""
    import asyncio

    elapsed = max(0, time.time() - call.sent_at)  # The clock may have gone back.
    try:
        async with asyncio.timeout(None if timeout is None else timeout - elapsed):
            return await work
    except TimeoutError:
        raise late() from None


def find_own(call: Call, worker_id: str, verb: str) -> Worker:
    from fleet.workers.authority import check_manages

    worker = find_visible(call, worker_id)
    check_manages(call.fleet.ledger.store, call.caller, worker, verb)
    return worker


def find_visible(call: Call, worker_id: str) -> Worker:
    """Outside a sandbox, any. Inside, only the caller's own workers, and itself."""
    if (me := call.caller.worker) is None:
        return call.fleet.ledger.find(worker_id)
    worker = call.fleet.ledger.store.worker(worker_id)
    if worker is None or not (worker.id == me.id or call.manages(worker)):
        raise FleetError("not_yours", f"you manage no worker {worker_id[:80]!r}", "see `agent_fleet intercom team`")
    return worker


def as_worker(call: Call) -> Worker:
    if call.caller.worker is None:
        raise FleetError("usage", "only a worker can do this", "run it from inside one")
    return call.fleet.ledger.current(call.caller.worker)
