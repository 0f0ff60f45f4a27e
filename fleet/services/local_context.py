"""Defines what a service is told about its caller when it can run without the daemon.

Every command line imports this module, also in a sandbox, so it may load nothing but the standard library.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fleet.paths import FleetPaths

if TYPE_CHECKING:  # These modules need pydantic.
    from fleet.launch.resolve import LaunchPlan
    from fleet.routing.options import SpawnOptions


class LocalContext(Protocol):
    """Holds the paths, the current folder and the environment of a caller. A `Client` is one."""

    @property
    def paths(self) -> FleetPaths:
        """Return where the fleet's config and state are."""

    @property
    def cwd(self) -> str | None:
        """Return the caller's current folder, or None if that has been deleted."""

    @property
    def env(self) -> Mapping[str, str]:
        """Return the caller's environment variables."""


class WorkerAuthority(Protocol):
    """Checks what a calling worker may ask. Only the daemon implements this, because the checks need its records."""

    @property
    def is_sandboxed(self) -> bool:
        """Return whether the host's folders are hidden from the worker."""

    def require_command(self, name: str) -> None:
        """Refuse the worker unless it may use this command."""

    def check_current_folder(self) -> None:
        """Refuse a current folder in which the worker could not spawn, since a worker can claim any folder."""

    def check_manages(self, worker_id: str, verb: str) -> None:
        """Refuse the calling worker unless it manages `worker_id`. `verb` names the refused action in the error."""

    def plan_spawn(self, options: SpawnOptions, worker_id: str | None, *, fresh: bool) -> LaunchPlan:
        """Plan a spawn by the worker, with all the checks that the spawn itself would go through."""


class CallerContext(NamedTuple):
    """Describes the caller of a command with `where="either"`. It is a `LocalContext` that may belong to a worker."""

    paths: FleetPaths
    cwd: str | None
    env: Mapping[str, str]
    # This is None when the caller is the user or a manager, who may ask anything.
    worker: WorkerAuthority | None

    @property
    def is_sandboxed(self) -> bool:
        """Return whether the caller is a worker from which the host's folders are hidden."""
        return self.worker is not None and self.worker.is_sandboxed

    def require_command(self, name: str) -> None:
        """Refuse a caller that is a worker, unless it may use this command."""
        if self.worker:
            self.worker.require_command(name)


def current_folder(context: LocalContext) -> Path:
    """Return the caller's current folder, or the root folder if that has been deleted."""
    return Path(context.cwd or "/")
