"""Defines the results of `host drain` and `host resume`."""

from __future__ import annotations

from fleet.results.base import Result


class StayingWorkspace(Result):
    """Names the owner of a workspace that is still on a drained host, and says why."""

    worker: str
    reason: str


class HostDrainResult(Result):
    """Shows the workers whose workspaces have left a host, and those whose workspaces have not."""

    host: str
    moved: list[str]
    staying: list[StayingWorkspace]


class HostResumeResult(Result):
    """Names a host that takes runs, and says whether it was drained until now."""

    host: str
    was_draining: bool
