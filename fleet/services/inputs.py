"""Checks the tasks, messages and shell commands that callers give."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.wire import MAX_TEXT_BYTES

_MAX_COMMAND_BYTES = 100_000


def check_text(name: str, text: str) -> None:
    """Refuse a task or a message that is empty or too large."""
    if not text.strip():
        raise FleetError(ErrorCode.USAGE, f"the {name} is empty", "say what the worker should do")
    size = len(text.encode())
    if size > MAX_TEXT_BYTES:
        hint = "put it in a file in the workspace, and name that file"
        raise FleetError(ErrorCode.TOO_LARGE, f"the {name} has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}", hint)


def check_command(command: str | None) -> None:
    """Refuse a shell command that cannot be run as a check."""
    if command is not None and (not command.strip() or "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES):
        raise FleetError(ErrorCode.USAGE, "cannot run that check", "give --check a shell command of at most 100 kB")
