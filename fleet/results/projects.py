"""Defines the results of `init` and `trust`."""

from __future__ import annotations

from pydantic import JsonValue

from fleet.results.base import Result


class ToolchainView(Result):
    """Shows a toolchain that a project uses, and the file by which it was recognised."""

    name: str
    file: str


class InitResult(Result):
    """Holds the proposed settings file, and says whether it was written or only shown."""

    path: str
    text: str
    toolchains: list[ToolchainView]
    # Whether the project had such a file before.
    exists: bool
    executed: bool
    warnings: list[str]


class TrustedSettingView(Result):
    """Shows one setting of a project's file that needs the user's trust, and what it allows."""

    key: str
    value: JsonValue
    effect: str


class TrustResult(Result):
    """Says whether a project's file is trusted now, and lists the settings that this concerns."""

    path: str
    trusted: bool
    settings: list[TrustedSettingView]
    warnings: list[str]
