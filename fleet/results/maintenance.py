"""Defines the results of `doctor`, `versions`, `update` and `setup`."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result


class DiagnosticView(Result):
    """Shows the outcome of one of the doctor's checks."""

    name: str
    status: Literal["ok", "warning", "failure"]
    detail: str
    fix: str | None


class DoctorResult(Result):
    """Lists the doctor's checks, the names of those that it fixed, and the shell commands that need root."""

    checks: list[DiagnosticView]
    fixed: list[str]
    root_commands: str


class VersionView(Result):
    """Compares an installed program with the latest version at its source."""

    name: str
    version: str | None
    source: str
    origin: str
    latest: str | None
    status: Literal["unknown", "current", "differs"]


class VersionsResult(Result):
    """Lists agent-fleet and each installed harness."""

    versions: list[VersionView]


class UpdateView(Result):
    """Shows the update of one program. Only a refused update has a `reason`, and it has no commands."""

    name: str
    source: str
    commands: list[str]
    status: Literal["planned", "refused", "done", "failed"]
    reason: str | None


class UpdateResult(Result):
    """Lists the updates, and says whether they were run or only shown."""

    updates: list[UpdateView]
    executed: bool


class SetupChangeView(Result):
    """Shows one change to a file of the user's harness. The text holds only our own part of that file."""

    path: str
    action: str
    text: str


class SetupResult(Result):
    """Lists the changes of `setup`, and says whether they were made or only shown."""

    changes: list[SetupChangeView]
    executed: bool
