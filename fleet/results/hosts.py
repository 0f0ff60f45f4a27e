"""Defines the results of the commands that add, list, upgrade and remove hosts."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.maintenance import DiagnosticView
from fleet.results.views import ReasonView


class HostView(Result):
    """Shows one host, and whether it can take workers."""

    name: str
    target: str
    reachable: bool
    # When the host last became reachable or unreachable, or when the daemon started if that was later.
    since: str
    # Why the host cannot take workers, apart from a drain. A reachable host has one if its Nomad node is not ready.
    problem: ReasonView | None
    draining: bool
    build: str
    labels: list[str]
    harnesses: list[str]
    memory_mb: int
    # This is None while Nomad cannot be asked.
    reserved_mb: int | None
    # The ids of the live workers that run on the host, or whose files are there.
    workers: list[str]


class HostListResult(Result):
    """Lists the hosts, and gives the build that each of them must have."""

    hosts: list[HostView]
    build: str


class HostAddResult(Result):
    """Shows the checks of a host, and the changes that were made or would be made."""

    name: str
    target: str
    build: str
    labels: list[str]
    harnesses: list[str]
    memory_mb: int
    checks: list[DiagnosticView]
    changes: list[str]
    executed: bool


class HostUpgradeView(Result):
    """Shows the upgrade of one host. Only a failed upgrade has a `reason`."""

    name: str
    status: Literal["upgraded", "current", "failed"]
    earlier_build: str
    reason: ReasonView | None


class HostUpgradeResult(Result):
    """Lists the hosts that were to be upgraded, and gives the home's build."""

    hosts: list[HostUpgradeView]
    build: str


class DaemonBuildResult(Result):
    """Gives the build that the daemon runs, and the folder in which that build is installed."""

    build: str
    package: str


class HostReleaseResult(Result):
    """Lists the workers that were given up when their host was taken off the list."""

    given_up: list[str]


class HostRemoveResult(HostReleaseResult):
    """Says what the removal of a host did."""

    name: str
    # Whether our units and files on the host were deleted. They stay on a host that cannot be reached.
    cleaned: bool
    was_last: bool
