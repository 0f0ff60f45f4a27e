"""Builds the daemon's parts, and connects them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from fleet.credentials.environment import known_secrets
from fleet.credentials.redactor import Redactor
from fleet.jobs.engine import JobEngine, JobFunction
from fleet.paths import FleetPaths
from fleet.services.container import Services
from fleet.store.database import Store
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.timers import Timers
from fleet.systemd.manager import SystemdClient
from fleet.teams import drain, pipeline_job
from fleet.workers.core import Core
from fleet.workers.records import Records
from fleet.workspaces import landing

# A job's record names its kind, so these names never change.
JOB_KINDS: dict[str, JobFunction] = {
    "landing": landing.carry_out,
    "pipeline": pipeline_job.carry_out,
    "drain": drain.carry_out,
}


class DaemonParts(NamedTuple):
    """Holds what the daemon's sockets serve."""

    core: Core
    supervisor: Supervisor
    engine: JobEngine
    services: Services


async def wire_up(paths: FleetPaths, runtime: Path) -> DaemonParts:
    """Open the database, connect to systemd, and build every part. Nothing is started yet."""
    records = Records(Store(paths.database), Redactor(functools.partial(known_secrets, paths)))
    core = Core(paths, runtime, records, await SystemdClient.connect(runtime))
    engine = JobEngine(core, JOB_KINDS)
    return DaemonParts(core, Supervisor(core), engine, Services(core, engine, Timers(core)))
