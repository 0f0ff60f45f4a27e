"""Refuses a spawn whose `--host` would take a workspace away from the other workers that use it."""

from __future__ import annotations

from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import eligibility
from fleet.hosts.registry import Host
from fleet.model.launch import Launch
from fleet.store.database import Store


def check_may_move_workspace(store: Store, hosts: Mapping[str, Host], worker_id: str, launch: Launch) -> None:
    """Refuse a placement that excludes the host of the workspace, unless its owner asks and nobody else uses it."""
    checkout, placement = launch.checkout, launch.placement
    workspace = store.workspaces.get(checkout.id) if checkout else None
    host = hosts.get(workspace.host or "") if workspace else None
    if checkout is None or placement is None or host is None or eligibility.is_asked_for(host, placement):
        return
    problem = (
        f"{worker_id} cannot run on the host that you asked for: the workspace of {checkout.owner} is on {host.name}"
    )
    owner = store.worker(checkout.owner)
    # The workers of a pipeline run all have the placement of the workspace's owner, and may follow that.
    if worker_id != checkout.owner and not (owner and owner.launch.placement == placement):
        hint = f"use --host {host.name} without --host-label, or first move {checkout.owner} by resuming it with --host"
        raise FleetError(ErrorCode.USAGE, problem, hint)
    others = [
        worker.id
        for worker in store.live_workers()
        if worker.launch.checkout and worker.launch.checkout.id == checkout.id and not worker.launch.is_utility
        if worker.id != worker_id and (worker.runs_on or worker.launch.placement != placement)
    ]
    if others:
        hint = f"use --host {host.name}, or first stop those workers: agent_fleet stop {' '.join(others)}"
        raise FleetError(ErrorCode.BUSY, f"{problem}, and is also used by {', '.join(others)}", hint)
