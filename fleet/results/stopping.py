"""Defines the results of `stop`, `shutdown` and `uninstall`."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.views import ReasonView, WorkerView


class StopResult(Result):
    """Shows the workers that were stopped."""

    workers: list[WorkerView]


class OptionalStopResult(Result):
    """Shows the workers that were stopped, or is empty if there was no reason to stop any."""

    workers: list[WorkerView] = []


class StoppedUnitView(Result):
    """Shows as much of a stopped worker as is known without the database."""

    id: str
    unit: str
    state: str


class StoppedUnitsResult(Result):
    """Shows the workers that were stopped through systemd alone."""

    workers: list[StoppedUnitView]


class StoppedHostView(Result):
    """Names another host after a shutdown. `problem` says why our units there were not stopped, or is None."""

    name: str
    problem: ReasonView | None


class ShutdownResult(Result):
    """Says whether the fleet was running, and shows the workers that were stopped."""

    workers: list[WorkerView] | list[StoppedUnitView]
    was_running: bool
    hosts: list[StoppedHostView] = []


class UninstallResult(ShutdownResult):
    """Shows a shutdown, and the path of the state folder that was kept."""

    state: str
