"""Defines the results of `diff`, `undo`, `sync` and `checkout`."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.views import WorkspaceView


class DiffResult(Result):
    """Holds a worker's work as a diff, and its private workspace if it has one."""

    workspace: WorkspaceView | None
    diff: str
    warnings: list[str]
    # Whether the work conflicts with its target. A diff of one turn, or of all the work, does not look for that.
    conflicts: bool = False
    # The git tree of all the work as it was read. `land --tree` takes it.
    tree: str | None = None


class CheckpointView(Result):
    """Shows one checkpoint, and how many files the change before it touched. That is None if it is not known."""

    turn: int
    kind: str
    at: str
    files: int | None
    about: str


class UndoResult(Result):
    """Holds what `undo` restored, or with `--list` the checkpoints."""

    workspace: WorkspaceView
    warnings: list[str]
    summary: str = ""
    files: int = 0
    checkpoints: list[CheckpointView] = []


class SyncResult(Result):
    """Holds what `sync` did."""

    outcome: Literal["synced", "up_to_date", "sent_to_worker"]
    summary: str
    workspace: WorkspaceView
    warnings: list[str]


class CheckoutResult(Result):
    """Describes the user's worktree of a worker's work."""

    outcome: Literal["created", "updated", "up_to_date"]
    path: str
    branch: str
    commit: str
    warnings: list[str]
