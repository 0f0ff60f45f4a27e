"""Streams one worker's transcript to the editor."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

import acp

from fleet.acp_server.daemon_calls import DaemonCalls
from fleet.acp_server.updates import Translator, Update
from fleet.wire import Json


class TranscriptStream:
    """Sends each entry of a transcript to the editor once, in order, and only as fast as the editor reads."""

    def __init__(self, editor: acp.Client, daemon: DaemonCalls, worker_id: str) -> None:
        self._editor = editor
        self._daemon = daemon
        self._id = worker_id
        self._translator = Translator()
        self._sent_seq = 0
        self._has_moved = asyncio.Event()
        self._following: asyncio.Task[Json] | None = None
        # Whether the editor is waiting for the end of a prompt.
        self.is_answering_prompt = False

    async def skip_to_end(self) -> None:
        """Skip the transcript's existing entries, so that the editor is sent only later ones."""
        self._sent_seq = await self._last_seq()

    def follow(self) -> None:
        """Stream new entries in the background until the worker ends, unless that is being done already."""
        if self._following and not self._following.done():
            return
        loop = asyncio.get_running_loop()

        def on_note(note: Json) -> None:
            if "entry" in note:
                asyncio.run_coroutine_threadsafe(self._send_entry(note["entry"]), loop).result()

        arguments = {"ids": [self._id], "full": True, "follow": True}
        self._following = asyncio.create_task(self._daemon.call("logs", arguments, on_note))
        self._following.add_done_callback(lambda _: self._has_moved.set())

    async def catch_up(self) -> None:
        """Wait until the editor has been sent all the entries that the transcript has now."""
        last_seq = await self._last_seq()
        # The first stream may be that of an earlier spawn, and end before these entries.
        for _ in range(2):
            self.follow()
            assert self._following
            while self._sent_seq < last_seq and not self._following.done():
                self._has_moved.clear()
                await self._has_moved.wait()
            if self._sent_seq >= last_seq:
                return
            self._following.result()

    async def end_turn(self) -> None:
        """Mark the tool calls that have no result as failed."""
        await self.send(self._translator.end_calls())

    async def send(self, updates: Iterable[Update]) -> None:
        """Send the editor these updates of the session."""
        for update in updates:
            await self._editor.session_update(self._id, update)

    def close(self) -> None:
        """Stop streaming."""
        if self._following:
            self._following.cancel()

    async def _send_entry(self, entry: Json) -> None:
        if entry["seq"] > self._sent_seq:
            await self.send(self._translator.updates_for(entry, is_answering_prompt=self.is_answering_prompt))
            self._sent_seq = entry["seq"]
            self._has_moved.set()

    async def _last_seq(self) -> int:
        result = await self._daemon.call("logs", {"ids": [self._id], "lines": 1})
        return max((int(entry["seq"]) for entry in result["entries"]), default=0)
