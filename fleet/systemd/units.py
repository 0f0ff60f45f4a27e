"""What systemd says about a unit, as plain values."""

from __future__ import annotations

from typing import NamedTuple


class Exit(NamedTuple):
    result: str
    status: int
    by_signal: bool = False


class Unit(NamedTuple):
    """A unit that is running, or about to, or that has failed. One that ended well is simply absent."""

    running: bool
    starting: bool = False
    stopping: bool = False
    exit: Exit | None = None
