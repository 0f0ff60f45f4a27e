"""Holds what systemd says about a unit, as plain values."""

from __future__ import annotations

from typing import NamedTuple


class Exit(NamedTuple):
    """Describes how a failed unit's main process ended. `status` is a signal's number if `by_signal` is set."""

    result: str
    status: int
    by_signal: bool = False


class Unit(NamedTuple):
    """Describes a unit that is running, is about to, or has failed. A unit that ended well is not listed at all."""

    running: bool
    starting: bool = False
    stopping: bool = False
    exit: Exit | None = None
