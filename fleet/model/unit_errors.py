"""Tells a refusal by systemd from a call that got no answer."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError


class Refused(FleetError):
    """Reports that systemd answered a call, and that the answer was no."""

    def __init__(self, member: str, explanation: str, error_name: str | None) -> None:
        super().__init__(ErrorCode.SYSTEMD, f"systemd refused {member}: {explanation}")
        self.name = error_name


def is_unanswered(error: FleetError) -> bool:
    """Return whether an error means that systemd did not answer, so that the call may or may not have had effect."""
    return error.code == ErrorCode.SYSTEMD and not isinstance(error, Refused)
