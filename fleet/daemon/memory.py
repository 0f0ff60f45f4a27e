"""Returns freed memory to the system after a large request or reply.

The C library keeps freed memory for later use, so without this the daemon would stay as large as it has ever been.
"""

from __future__ import annotations

import asyncio
import ctypes
import gc

import psutil

_DELAY_SECONDS = 1
# A garbage collection takes tens of milliseconds, so it waits for this much growth.
_GROWTH_BYTES = 4 * 2**20


class _Trimmer:
    """Collects garbage and trims the heap, at most once a second."""

    def __init__(self) -> None:
        self._is_due = False
        self._collected_at_bytes = psutil.Process().memory_info().rss
        # Only glibc has this function. musl returns freed memory by itself.
        self._malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)

    def trim_soon(self) -> None:
        """Trim in a moment, once the current work has let go of its data. An idle daemon is never woken for this."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._trim)

    def _trim(self) -> None:
        self._is_due = False
        process = psutil.Process()
        has_grown = process.memory_info().rss > self._collected_at_bytes + _GROWTH_BYTES
        if has_grown:
            gc.collect()
        self._malloc_trim(0)
        size = process.memory_info().rss
        self._collected_at_bytes = size if has_grown else min(size, self._collected_at_bytes)


trim_soon = _Trimmer().trim_soon
