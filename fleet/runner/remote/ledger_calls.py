"""Sends a host's ledger home as it grows, and gives the host's gateway the budgets that the home sends.

The host sends new records without being asked, and ahead of each shim's events. The home therefore has a turn's usage
when it sees the turn end, and needs no round trip for it.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time
from typing import Annotated, NamedTuple, NoReturn, Protocol, cast

from pydantic import Field

from fleet.metering import allowances, ledger
from fleet.runner.remote.context import HostContext
from fleet.wire import Json

_POLL_SECONDS = 1
# The home waits briefly for the estimate of a call that a harness has just hung up on.
_QUICK_POLL_SECONDS = 0.05

FileName = Annotated[str, Field(pattern=r"^[0-9a-f]{16}\.jsonl$")]
Position = Annotated[int, Field(ge=0, le=2**53)]


class SentExcerpt(NamedTuple):
    """Holds the records of one file of a host's ledger, between two positions. The home has yet to check them."""

    file: FileName
    start: Position
    end: Position
    records: Annotated[list[Json], Field(max_length=10_000)]
    is_finished: bool
    # When the excerpt was sent, by the host's clock.
    sent_at: Annotated[float, Field(allow_inf_nan=False)]


class LedgerInbox(Protocol):
    """Declares the call with which a host sends its ledger's records home."""

    async def receive(self, excerpt: SentExcerpt) -> None:
        """Take the next excerpt of one of the host's files."""


class LedgerCalls:
    """Answers the home's calls about a host's ledger and budgets."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._folder = allowances.ledger_folder(context.paths)
        self._positions: dict[str, int] = {}
        self._finished: set[str] = set()
        self._shim_has_spoken = asyncio.Event()
        self._polling: asyncio.Task[NoReturn] | None = None

    async def follow(self, positions: dict[str, int]) -> None:
        """Send every record after these positions, and each new record from now on."""
        self._positions, self._finished = positions, set()
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll_forever())
            self._context.before_relay += [self._send_new_records, self._shim_has_spoken.set]
        self._send_new_records()

    async def files(self) -> list[str]:
        """Return the names of the ledger's files."""
        return [path.name for path in self._folder.glob("*")]

    async def delete(self, names: list[FileName]) -> None:
        """Delete finished files whose records the home has stored."""
        ledger.delete(self._folder, names)
        self._finished -= set(names)
        self._positions = {name: position for name, position in self._positions.items() if name not in names}

    async def publish(self, figures: Json) -> None:
        """Give the gateway new budgets. This never awaits, so they are in force before any later message arrives."""
        try:
            allowances.publish(self._context.paths, cast(allowances.Allowances, figures))
        except OSError as error:
            print(f"cannot give the gateway the budgets: {error}", file=sys.stderr, flush=True)

    async def _poll_forever(self) -> NoReturn:
        """Send the records of the calls that no event of a shim follows."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._shim_has_spoken.wait(), _POLL_SECONDS)
            self._send_new_records()
            if self._shim_has_spoken.is_set():
                self._shim_has_spoken.clear()
                for _ in range(round(_POLL_SECONDS / _QUICK_POLL_SECONDS)):
                    await asyncio.sleep(_QUICK_POLL_SECONDS)
                    self._send_new_records()

    def _send_new_records(self) -> None:
        try:
            while excerpts := self._unsent_excerpts():
                for excerpt in excerpts:
                    self._send(excerpt)
        except OSError as error:
            print(f"cannot read the gateway's ledger: {error}", file=sys.stderr, flush=True)

    def _unsent_excerpts(self) -> list[ledger.Excerpt]:
        return [each for each in ledger.read(self._folder, self._positions) if each.file not in self._finished]

    def _send(self, excerpt: ledger.Excerpt) -> None:
        sent = SentExcerpt(
            file=excerpt.file,
            start=self._positions.get(excerpt.file, 0),
            end=excerpt.position,
            records=cast(list[Json], excerpt.records),
            is_finished=excerpt.is_finished,
            sent_at=time.time(),
        )
        self._context.notify_home(LedgerInbox.receive, sent)
        self._positions[excerpt.file] = excerpt.position
        if excerpt.is_finished:
            self._finished.add(excerpt.file)
