"""Defines the results of `forget`, `prune` and `cleanup`."""

from __future__ import annotations

from fleet.results.base import Result


class ActionView(Result):
    """Shows one deletion. Its status is planned, done, failed, or unknown if systemd could not be asked."""

    kind: str
    name: str
    status: str
    reason: str
    warnings: list[str]


class PruneResult(Result):
    """Lists the records that were to be deleted, and what became of each."""

    actions: list[ActionView]


class CleanupResult(PruneResult):
    """Lists all that is due to be deleted, and says whether the deletions were carried out."""

    executed: bool
