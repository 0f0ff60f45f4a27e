"""Finds a worker's private workspace, and what is using a workspace."""

from __future__ import annotations

from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.store.database import Store


def require_workspace(store: Store, worker: Worker) -> Workspace:
    """Return the private workspace that a worker is in, and refuse a worker that has none."""
    if worker.launch.checkout is None:
        hint = f"its changes are in {worker.launch.cwd}. To give a worker a private workspace, start it with --worktree"
        raise FleetError(ErrorCode.NO_WORKSPACE, f"{worker.id} has no private workspace", hint)
    workspace = store.workspace_of(worker)
    if workspace is None:
        raise FleetError(ErrorCode.NO_WORKSPACE, f"the workspace of {worker.id} has been deleted", "")
    return workspace


def occupants_of(store: Store, workspace: Workspace) -> list[str]:
    """Return the ids of the live workers and the open jobs that are using a workspace."""
    workers = [
        worker.id
        for worker in store.live_workers()
        if worker.launch.checkout and worker.launch.checkout.id == workspace.id and not worker.launch.is_utility
    ]
    jobs = [job.id for job in store.jobs.open() if job.params.get("workspace") == workspace.id]
    return [*workers, *jobs]


def writes_to(worker: Worker, workspace: Workspace) -> bool:
    """Say whether a worker can change a workspace's files. Our own sandboxes do not count."""
    launch = worker.launch
    return bool(launch.checkout and launch.checkout.id == workspace.id and launch.writes and not launch.is_utility)


def working_folder(workspace: Workspace) -> str:
    """Return the folder that a workspace was made to work in, or its top if that is missing or has become a link."""
    folder = Path(workspace.checkout.root, workspace.subfolder)
    return str(folder) if folder.is_dir() and folder.resolve() == folder else workspace.checkout.root
