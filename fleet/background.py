"""Runs work that nobody waits for."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable

# The event loop holds its tasks only weakly.
_running: set[asyncio.Future[None]] = set()


def in_the_background(work: Awaitable[None]) -> None:
    """Start a task, and write its error to the daemon's log if it fails."""
    task = asyncio.ensure_future(work)
    _running.add(task)
    task.add_done_callback(_on_done)


def _on_done(task: asyncio.Future[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception():
        print(f"a background task failed: {task.exception()}", file=sys.stderr, flush=True)
