"""Runs work beside the daemon's loop: tasks that nobody waits for, and brief blocking calls."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The event loop holds its tasks only weakly.
_running: set[asyncio.Future[None]] = set()
_reserved_threads = ThreadPoolExecutor(4, thread_name_prefix="reserved")


def in_the_background(work: Awaitable[None]) -> None:
    """Start a task, and write its error to the daemon's log if it fails."""
    task = asyncio.ensure_future(work)
    _running.add(task)
    task.add_done_callback(_on_done)


async def in_reserved_thread(
    function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Run a brief blocking call in a thread that slow work never occupies.

    `asyncio.to_thread` has only a few threads, and clones, pushes or key commands can hold all of them for minutes.
    The supervisor's loop must not queue behind those, because no worker gets a message or is stopped while it waits.
    """
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_reserved_threads, call)


def _on_done(task: asyncio.Future[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception():
        print(f"a background task failed: {task.exception()}", file=sys.stderr, flush=True)
