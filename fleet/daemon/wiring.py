"""Builds the daemon's parts, and connects them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from fleet.credentials.redactor import Redactor
from fleet.credentials.spawn_secrets import known_secrets
from fleet.jobs.engine import JobEngine, JobFunction
from fleet.paths import FleetPaths
from fleet.runner.local.runner import LocalRunner
from fleet.services.container import Services
from fleet.settings.cache import ConfigCache
from fleet.store.database import Store
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.preparation import Preparer
from fleet.supervisor.timers import Timers
from fleet.systemd.manager import SystemdClient
from fleet.teams import drain, pipeline_job, task_landing
from fleet.workers.core import Core
from fleet.workers.records import Records
from fleet.workspaces.pull_requests import follow_job

# A job's record names its kind, so these names never change.
JOB_KINDS: dict[str, JobFunction] = {
    "landing": task_landing.carry_out,
    "pull_request": follow_job.carry_out,
    "pipeline": pipeline_job.carry_out,
    "drain": drain.carry_out,
}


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
    preparer = Preparer(core)
    engine = JobEngine(core, JOB_KINDS)
    return DaemonParts(
        core=core,
        supervisor=Supervisor(core, preparer),
        preparer=preparer,
        engine=engine,
        services=Services(core, engine, Timers(core)),
        systemd=systemd,
    )
