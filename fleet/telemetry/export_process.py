"""Starts the exporter's process for one destination, and passes spans to it without ever waiting."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Mapping

from fleet.background import in_the_background
from fleet.telemetry.spans import Span

_MOST_WAITING_SPANS = 2048
_IDLE_SECONDS = 300
_RESTART_SECONDS = 30
# When the daemon's unit stops, the exporter must go on until it has sent the spans that are still in its pipe.
_COMMAND = ("/bin/sh", "-c", 'trap "" TERM; exec "$0" -P -m fleet.telemetry.exporter', sys.executable)


class ExportProcess:
    """Keeps an exporter running while there are spans for it. Spans are dropped if too many wait."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._waiting: asyncio.Queue[Span | None] = asyncio.Queue(_MOST_WAITING_SPANS)
        self._is_running = False
        self._not_before = 0.0

    def start(self) -> None:
        """Start the process unless it is running, or has just failed."""
        if not self._is_running and time.monotonic() >= self._not_before:
            self._is_running = True
            in_the_background(self._run())

    def send(self, span: Span) -> None:
        """Queue a span, and return at once."""
        with contextlib.suppress(asyncio.QueueFull):
            self._waiting.put_nowait(span)
        self.start()

    def close(self) -> None:
        """Let the process end once it has the spans that are queued."""
        with contextlib.suppress(asyncio.QueueFull):  # The process then ends when it has been idle for a while.
            self._waiting.put_nowait(None)

    async def _run(self) -> None:
        process = None
        try:
            process = await asyncio.create_subprocess_exec(
                *_COMMAND, stdin=asyncio.subprocess.PIPE, env=self._variables
            )
            assert process.stdin
            while span := await self._next_span():
                process.stdin.write(json.dumps(span).encode() + b"\n")
                await process.stdin.drain()
        except (OSError, ValueError) as error:
            self._not_before = time.monotonic() + _RESTART_SECONDS
            print(f"the exporter of traces has failed: {error}", file=sys.stderr, flush=True)
        finally:
            self._is_running = False
            if process and process.stdin:
                process.stdin.close()

    async def _next_span(self) -> Span | None:
        """Return the next span, or None after `close` or once there has been no span for a while."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                return await self._waiting.get()
        return None if self._waiting.empty() else self._waiting.get_nowait()
