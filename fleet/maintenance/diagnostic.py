"""Defines the outcome of one of the doctor's checks."""

from __future__ import annotations

from typing import Literal, NamedTuple

from fleet.entry_points import OUR_COMMAND
from fleet.errors import FleetError
from fleet.results.maintenance import DiagnosticView

# This repair starts a new daemon, which rebuilds the records of live workers.
REBUILD = (*OUR_COMMAND, "rebuild")


class Diagnostic(NamedTuple):
    """Says what one check found, and how to repair it."""

    name: str
    status: Literal["ok", "warning", "failure"]
    detail: str
    # Advice in words.
    hint: str = ""
    # Shell commands that need root, for the user to paste.
    as_root: str = ""
    # A command that needs no root, which `doctor --fix` runs.
    as_user: tuple[str, ...] = ()

    @classmethod
    def failed(cls, name: str, error: FleetError) -> Diagnostic:
        """Return the outcome of a check that raised an error."""
        return cls(name, "failure", error.message, hint=error.hint)

    def view(self) -> DiagnosticView:
        """Return the outcome as a result shows it."""
        fix = self.as_root or self.hint or None
        return DiagnosticView(name=self.name, status=self.status, detail=self.detail, fix=fix)
