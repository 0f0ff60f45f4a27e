"""Parses JSON from another machine, unless it has so many values that parsing would stall the daemon."""

from __future__ import annotations

import json
import re
from typing import Any

# A long string is cheap to parse. The same bytes as millions of small values take seconds, and gigabytes of memory.
_MOST_STRINGS = 250_000
_MOST_BYTES_OUTSIDE_STRINGS = 2**19
# A string without its closing quote also matches, so that no byte is scanned twice.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def loads(payload: bytes) -> Any:
    """Return the value in a JSON text. Raise `ValueError` if the text is malformed, or has too many values."""
    if len(payload) > _MOST_BYTES_OUTSIDE_STRINGS and _has_too_many_values(payload):
        raise ValueError("the JSON has too many values")
    try:
        # Given bytes, the parser would also accept UTF-16, which the scan above misreads.
        return json.loads(payload.decode())
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _has_too_many_values(payload: bytes) -> bool:
    outside_bytes = len(payload)
    for count, string in enumerate(_STRING.finditer(payload)):
        if count >= _MOST_STRINGS:
            return True
        outside_bytes -= string.end() - string.start()
    return outside_bytes > _MOST_BYTES_OUTSIDE_STRINGS
