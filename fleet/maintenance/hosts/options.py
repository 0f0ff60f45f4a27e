"""Checks the arguments of `host add`, before anything connects to the host."""

from __future__ import annotations

import re
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:=-]{0,62}")
_TARGET = re.compile(r"[\w\[:][\w.@:%+/\[\]-]*")
_SIZE = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(?:([MGT])(?:i?B)?|%)", re.IGNORECASE)
_MEGABYTES = {"M": 1, "G": 2**10, "T": 2**20}
_LEAST_MEGABYTES = 64
# The rest is left to the system and to agent-fleet's own processes.
DEFAULT_MEMORY = "80%"


class AddOptions(NamedTuple):
    """Holds what the user asked `host add` for. A setting that is None stays as the host has it."""

    name: str
    target: str
    labels: list[str] | None = None
    memory: str | None = None
    node: str | None = None
    is_quick: bool = False

    @classmethod
    def from_flags(
        cls, name: str, target: str, *, labels: list[str] | None, memory: str | None, node: str | None, is_quick: bool
    ) -> AddOptions:
        """Return the options, or raise an error that names the first bad argument."""
        _check_name(name)
        _check_target(target)
        if memory is not None:
            megabytes(memory, total_mb=2**30)
        return cls(name, target, _parse_labels(labels) if labels else None, memory, node, is_quick)


def megabytes(size: str, *, total_mb: int) -> int:
    """Return the megabytes in a size such as 48G, or in a percentage of a host's memory."""
    found = _SIZE.fullmatch(size.strip())
    if found:
        count = int(float(found[1]) * (_MEGABYTES[found[2].upper()] if found[2] else total_mb / 100))
        if _LEAST_MEGABYTES <= count < 2**31:
            return count
    hint = f"give a size of {_LEAST_MEGABYTES}M or more with its unit, such as 512M or 48G, or a share such as 50%"
    raise FleetError(ErrorCode.USAGE, f"--memory cannot be {size!r}", hint)


def _check_name(name: str) -> None:
    if name in ("home", "auto"):
        problem = f"a host cannot be named {name!r}, because `--host {name}` has another meaning"
        raise FleetError(ErrorCode.USAGE, problem, "choose another name")
    if not _NAME.fullmatch(name):
        hint = "use up to 40 lower-case letters, digits, dots, dashes and underscores, and begin with a letter or digit"
        if "@" in name:
            hint = "the name comes first: agent_fleet host add NAME SSH-TARGET"
        raise FleetError(ErrorCode.USAGE, f"a host cannot be named {name!r}", hint)


def _check_target(target: str) -> None:
    if not _TARGET.fullmatch(target):
        hint = "give HOST, USER@HOST or ssh://USER@HOST:PORT, and put any option of ssh in ~/.ssh/config"
        raise FleetError(ErrorCode.USAGE, f"{target!r} is not an SSH target", hint)
    if re.fullmatch(r"[^:]+:\d+", target):
        problem = f"ssh would take the port in {target!r} for a part of the name"
        raise FleetError(ErrorCode.USAGE, problem, f"write it as ssh://{target}")


def _parse_labels(flags: list[str]) -> list[str]:
    labels = sorted({label.strip() for flag in flags for label in flag.split(",")})
    if labels == ["none"]:
        return []
    for label in labels:
        if label == "none":
            raise FleetError(ErrorCode.USAGE, "`--label none` clears the labels", "give it without any other label")
        if not _LABEL.fullmatch(label):
            hint = "use up to 63 letters, digits and any of `_.:=-`, and begin with a letter or a digit"
            raise FleetError(ErrorCode.USAGE, f"a label cannot be {label!r}", hint)
    return labels
