"""Defines the arguments that several commands share."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg

WorkerId = Annotated[str, Arg("The worker's id.")]
Timeout = Annotated[float | None, Arg("Give up after this many seconds.", "SECONDS")]
