"""Builds the daemon's parts, and connects them."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

from fleet.credentials.redactor import Redactor
from fleet.credentials.spawn_secrets import known_secrets
from fleet.jobs.engine import JobEngine, JobFunction
from fleet.paths import FleetPaths
from fleet.runner.local.runner import LocalRunner
from fleet.runner.remote.connection import HostConnection
from fleet.services.container import Services
from fleet.settings.cache import ConfigCache
from fleet.store.database import Store
from fleet.supervisor import watchdog
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.preparation import BeforeRun, Preparer
from fleet.supervisor.timers import Timers
from fleet.systemd.manager import SystemdClient
from fleet.teams import drain, pipeline_job, task_landing
from fleet.workers import conversation_saving, host_deletions, host_usage, remote_roles
from fleet.workers.core import Core
from fleet.workers.records import Records
from fleet.workspaces import remote_runs
from fleet.workspaces.pull_requests import follow_job
from fleet.workspaces.remote import leftovers

# A job's record names its kind, so these names never change.
JOB_KINDS: dict[str, JobFunction] = {
    "landing": task_landing.carry_out,
    "pull_request": follow_job.carry_out,
    "pipeline": pipeline_job.carry_out,
    "drain": drain.carry_out,
}
# These put on a host what a run needs there. They run in this order, before each remote run is prepared.
BEFORE_REMOTE_RUN: list[BeforeRun] = [
    watchdog.set_watchdog,
    conversation_saving.save_before_move,
    remote_runs.bring_workspace,
    conversation_saving.bring_to_host,
    remote_roles.send_role_files,
]
# Each of these runs as a task for as long as a host is connected. An error in one ends the connection.
WHILE_CONNECTED: list[Callable[[Core, HostConnection], Awaitable[object]]] = [
    leftovers.delete_stale_copies,
    conversation_saving.save_missed_turns,
    host_usage.follow_ledger,
    host_deletions.delete_pending,
]
# A host may call the methods of these classes, beside those of `HomeCalls`. Each is built with the same arguments.
HOME_CALL_CLASSES: list[type[Any]] = [
    host_usage.LedgerInbox,
]


class DaemonParts(NamedTuple):
    """Holds what the daemon's sockets serve."""

    core: Core
    supervisor: Supervisor
    preparer: Preparer
    engine: JobEngine
    services: Services
    # This is only for the daemon's own units. All that concerns a worker goes through `core.runner`.
    systemd: SystemdClient


async def wire_up(paths: FleetPaths, runtime: Path) -> DaemonParts:
    """Open the database, connect to systemd, and build every part. Nothing is started yet."""
    records = Records(Store(paths.database), Redactor(functools.partial(known_secrets, paths)))
    systemd = await SystemdClient.connect(runtime)
    config_cache = ConfigCache(paths, records.store)
    runner = LocalRunner(paths, runtime, systemd=systemd, config_cache=config_cache)
    core = Core(paths, records, config_cache=config_cache, runner=runner)
    preparer = Preparer(core, runner)
    engine = JobEngine(core, JOB_KINDS)
    return DaemonParts(
        core=core,
        supervisor=Supervisor(core, preparer, runner),
        preparer=preparer,
        engine=engine,
        services=Services(core, engine, Timers(core)),
        systemd=systemd,
    )
