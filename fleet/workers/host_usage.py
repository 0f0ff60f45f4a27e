"""Passes the usage that other hosts report to the fleet's accounting."""

from __future__ import annotations

from typing import NoReturn

from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.ledger_calls import SentExcerpt
from fleet.workers.core import Core


class LedgerInbox:
    """Takes the records that one host sends from its ledger."""

    def __init__(self, core: Core, connection: HostConnection) -> None:
        self._accounting = core.accounting
        self._host = connection.host.name

    # The host calls this method by the name of the protocol in `ledger_calls.py`, so the classes share their name.
    async def receive(self, excerpt: SentExcerpt) -> None:
        """Queue the next excerpt of one of the host's files. This never awaits, so it comes before later events."""
        self._accounting.receive(self._host, excerpt)


async def follow_ledger(core: Core, connection: HostConnection) -> NoReturn:
    """Store a host's usage and send it its budgets, for as long as it is connected."""
    await core.accounting.follow_host(connection)
