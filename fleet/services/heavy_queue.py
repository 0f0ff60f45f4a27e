"""Gives callers slots in the queue for heavy commands. The commands themselves run in the callers' own processes."""

from __future__ import annotations

import asyncio

from fleet.errors import shorten
from fleet.results.base import timestamp
from fleet.results.heavy_queue import QueuedCommandView, QueueResult
from fleet.services.request import RequestContext
from fleet.workers.core import Core

_COMMAND_CHARS = 200


class HeavyQueueService:
    """Holds a slot for a caller, and lists the queue for a person."""

    def __init__(self, core: Core) -> None:
        self._queue = core.heavy_queue
        self._redactor = core.records.redactor

    async def hold_slot(self, request: RequestContext, command: str) -> None:
        """Wait for a slot, tell the caller that it has one, and keep the slot until the request is cancelled."""
        request.require_command("queue-hold")
        queue, worker = self._queue, request.principal.worker
        shown = shorten(self._redactor.redact(worker, command) if worker else command, _COMMAND_CHARS)
        with queue.place(request.id, caller=request.principal.name, worker=worker, command=shown) as entry:
            if entry.started_at is None:
                ahead = [each for each in queue.entries if each.host == entry.host].index(entry)
                request.inform(f"waiting for a slot (slots: {queue.slots}; commands ahead of this one: {ahead})")
            await queue.until_started(entry)
            request.send_progress({"hasSlot": True})
            await asyncio.Future()

    def list_commands(self, request: RequestContext) -> QueueResult:
        """Return the commands that have a slot, followed by those that wait for one."""
        request.require_command("queue-list")
        commands = [
            QueuedCommandView(
                caller=entry.caller,
                state="waiting" if entry.started_at is None else "running",
                since=timestamp(entry.started_at or entry.queued_at),
                command=entry.command,
                **({"host": entry.host} if entry.host else {}),
            )
            for entry in self._queue.entries
        ]
        return QueueResult(slots=self._queue.slots, commands=commands)
