"""Defines the result of `fork`."""

from __future__ import annotations

from typing import Literal

from fleet.results.spawning import SpawnResult


class ForkResult(SpawnResult):
    """Shows a fork. `context` says whether it has a copy of the harness's own session, or a bounded transcript."""

    forked_from: str
    context: Literal["session", "transcript"]
