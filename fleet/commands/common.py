"""Defines the arguments that several commands share."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg

WorkerId = Annotated[str, Arg("The id of the worker.")]
Timeout = Annotated[
    float | None,
    Arg("Stop waiting after this many seconds.", "SECONDS", details="Only the wait ends, and any work goes on."),
]
