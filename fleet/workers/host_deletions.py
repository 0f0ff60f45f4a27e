"""Deletes the conversations of forgotten workers on other hosts, at once or when each host is next reachable."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
from collections.abc import Iterable

from fleet.background import in_the_background
from fleet.errors import FleetError
from fleet.model.worker import Worker
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.upkeep_calls import UpkeepCalls
from fleet.store.database import Store
from fleet.workers.core import Core

_WAIT_SECONDS = 10
# Any conversations beyond these are left to `cleanup`, which finds them by their age.
_MOST_PENDING = 5000


def note_forgotten(core: Core, worker: Worker, conversations: Iterable[str]) -> None:
    """Record that a worker's conversations are to be deleted on every host, since it may have moved between them."""
    store, forgotten = core.records.store, [(worker.id, each) for each in conversations]
    for name in core.hosts.all() if worker.host else ():
        _save_pending(store, name, [*_pending(store, name), *forgotten][-_MOST_PENDING:])


async def delete_soon(core: Core, worker: Worker) -> list[str]:
    """Have each reachable host delete what is pending, and wait for the worker's own. Warn if it has not done so."""
    for connection in core.hosts.connections() if worker.host else ():
        if connection.host.name != worker.host:
            in_the_background(delete_pending(core, connection))
    if worker.host not in core.hosts.all():
        return []
    with contextlib.suppress(FleetError, TimeoutError):
        await asyncio.wait_for(delete_pending(core, core.hosts.connection(worker.host)), _WAIT_SECONDS)
    if (worker.id, worker.conversation.id) not in _pending(core.records.store, worker.host):
        return []
    return [f"{worker.host} has not deleted the conversation of {worker.id} yet, and will once it can be reached"]


async def delete_pending(core: Core, connection: HostConnection) -> None:
    """Have a host delete the conversations that are pending for it. After a failure, they stay pending."""
    store, name = core.records.store, connection.host.name
    if not (pending := _pending(store, name)):
        return
    try:
        await connection.call(UpkeepCalls.delete_conversations, pending)
    except FleetError as error:
        print(f"cannot delete forgotten conversations: {error.message[:500]!r}", file=sys.stderr, flush=True)
        return
    deleted = set(pending)
    _save_pending(store, name, [each for each in _pending(store, name) if each not in deleted])


def _pending(store: Store, host: str) -> list[tuple[str, str]]:
    return [tuple(each) for each in json.loads(store.setting(f"forgotten on {host}") or "[]")]


def _save_pending(store: Store, host: str, conversations: list[tuple[str, str]]) -> None:
    store.save_setting(f"forgotten on {host}", json.dumps(conversations))
