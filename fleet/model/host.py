"""Holds what the views of records need to know about another host."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class KnownHost(NamedTuple):
    """Says how a host names the paths and units in the home's records, and whether it can be reached."""

    to_host: Callable[[str], str]
    unit_on_host: Callable[[str], str]
    # This is a time of day, or None while the host is reachable.
    unreachable_since: float | None
