"""Stops workers through systemd alone, for when the daemon or its database is broken."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.client import Client
from fleet.credentials import environment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.results.stopping import StoppedUnitsResult, StoppedUnitView
from fleet.systemd.manager import SystemdClient
from fleet.wire import OPERATOR
from fleet.workers import record_backup
from fleet.workers.stop_targets import check_stop_targets


def stop_through_systemd(
    client: Client, ids: list[str] | None = None, *, all: bool = False, force: bool = False
) -> StoppedUnitsResult:
    """Stop workers' units, with the arguments of `stop`. The records catch up when the daemon next runs.

    Only the daemon reaches other hosts, so the stop of a worker there is only recorded, with or without `force`.
    """
    check_stop_targets(ids, everyone=all)
    if all and client.manager not in (None, OPERATOR):
        raise FleetError(
            ErrorCode.DAEMON,
            "cannot tell which workers are yours without the records",
            "name each worker: agent_fleet stop ID",
        )
    paths = client.paths
    recorded = [worker for worker in record_backup.saved_records(paths) if _is_chosen(worker.id, ids)]
    for worker in recorded:
        environment.revoke(paths, worker.spawn_id)  # This keeps it from restarting or waking.
    units = asyncio.run(_stop_units(client, ids, [worker.unit for worker in recorded]))
    stopped = [StoppedUnitView(id=paths.worker_of_unit(unit), unit=unit, state="stopped") for unit in units]
    remote = [worker.id for worker in recorded if worker.runs_on]
    result = StoppedUnitsResult(workers=[each for each in stopped if each.id not in remote])
    if remote:
        problem = (
            f"cannot stop {', '.join(remote)} now, because only the daemon reaches other hosts. "
            "The stop is recorded, and is carried out when the daemon works again"
        )
        hint = "see `agent_fleet doctor`"
        raise FleetError(ErrorCode.HOST_UNREACHABLE, problem, hint, unreachable=remote, **result.to_json())
    return result


async def _stop_units(client: Client, ids: list[str] | None, recorded_units: list[str]) -> list[str]:
    """Stop the chosen workers' units, and return their names. An unknown id is refused after the others are stopped."""
    paths, user_manager = client.paths, client.user_manager
    systemd = await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
    with contextlib.closing(systemd):
        units = [*recorded_units, *await systemd.units(paths.worker_units)]
        unit_by_id = {paths.worker_of_unit(unit).lower(): unit for unit in units}
        chosen = [unit for worker_id, unit in unit_by_id.items() if _is_chosen(worker_id, ids)]
        await asyncio.gather(*map(systemd.stop_and_wait, chosen))
    for worker_id in ids or []:
        if worker_id.lower() not in unit_by_id:
            raise unknown("worker", worker_id, unit_by_id, "no unit of that worker is running")
    return chosen


def _is_chosen(worker_id: str, ids: list[str] | None) -> bool:
    return not ids or worker_id.lower() in map(str.lower, ids)
