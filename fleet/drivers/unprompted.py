"""Tracks work that a harness does without a message from us, so that the daemon can show and interrupt it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.drivers.shim_api import ShimApi

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import TurnEnded

_ID_PREFIX = "unprompted-"
# Turns that follow each other within this time count as one. Otherwise an interrupt could fall between two of them.
_QUIET_SECONDS = 1
_MAX_INTERRUPTS = 5


def is_unprompted(message_id: str) -> bool:
    """Return whether this id names an unprompted turn, rather than a message that someone sent."""
    return message_id.startswith(_ID_PREFIX)


class UnpromptedTurn:
    """Reports as a turn the work that a hook, an extension, a goal or a leftover subagent makes a harness do.

    A driver calls `begin` when such activity starts, and `pause` whenever the harness has nothing left running.
    """

    def __init__(self, shim: ShimApi, interrupt: Callable[[], None]) -> None:
        self._shim = shim
        self._interrupt_harness = interrupt
        self._id: str | None = None
        self._result: TurnEnded | None = None
        self._interrupts = 0
        # Each `begin` and `pause` increments this counter, which cancels the timer of an earlier pause.
        self._generation = 0
        self._is_ready = False

    def on_ready(self) -> None:
        """Announce a turn that began before the handshake had ended."""
        was_ready = self._is_ready
        self._is_ready = True
        if self._id and not was_ready:
            self._shim.emit({"type": "turnStarted", "message": self._id})

    def begin(self) -> None:
        """Open the turn, or keep it open. If it has been interrupted, interrupt the new activity too."""
        self._generation += 1
        if self._id is None:
            self._id = _ID_PREFIX + os.urandom(6).hex()
            if self._is_ready:
                self._shim.emit({"type": "turnStarted", "message": self._id})
        elif self._interrupts:
            self.interrupt()

    def keep_result(self, result: TurnEnded) -> None:
        """Keep the outcome of the harness's latest turn, to report when the harness has gone quiet."""
        if self._id:
            self._result = result

    def pause(self) -> None:
        """End the turn, unless the harness starts again within a moment."""
        self._generation += 1
        generation = self._generation

        def end_if_still_quiet() -> None:
            if generation == self._generation:
                self._end()

        if self._id:
            self._shim.after(_QUIET_SECONDS, end_if_still_quiet)

    def interrupt(self) -> None:
        """Interrupt the harness, or end the run if interrupts do not stop it."""
        self._interrupts += 1
        if self._interrupts <= _MAX_INTERRUPTS:
            self._interrupt_harness()
        else:
            text = "kept starting turns by itself after it was interrupted. Check its hooks, plugins and extensions"
            self._shim.emit({"type": "ended", "why": "crash", "text": text, "output": ""})

    def _end(self) -> None:
        assert self._id
        ended: TurnEnded = {"type": "turnEnded", "messages": [], "outcome": "answered", "text": "", "cause": None}
        if self._interrupts:
            ended["outcome"] = "interrupted"
        elif self._result and self._result["cause"] != "empty":  # Nobody waits for a reply, so none is needed.
            ended = self._result
        ended["messages"] = [self._id]
        self._id = None
        self._result = None
        self._interrupts = 0
        if self._is_ready:
            self._shim.emit(ended)
