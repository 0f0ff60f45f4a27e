"""Starts the permanent workers that the config declares under `workers`."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pydantic.alias_generators import to_camel

from fleet.config.keys import Declared
from fleet.errors import ErrorCode, FleetError
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions, role_name
from fleet.wire import OPERATOR
from fleet.workers import admission
from fleet.workers.core import Core


async def admit_declared(core: Core, env: Mapping[str, str]) -> list[str]:
    """Spawn each declared worker that has no record, with this caller's variables, and return any warnings."""
    warnings: list[str] = []
    for worker_id, declared in core.config_cache.config.workers.items():
        if worker := core.records.store.worker(worker_id):
            warnings += _unapplied_settings(worker, declared)
            continue
        spawn = admission.SpawnRequest(
            spawn_id=os.urandom(6).hex(),
            worker_id=worker_id,
            task=declared.task,
            options=SpawnOptions(**declared.model_dump(exclude={"task"}), persistent=True),
            fresh=True,
            tethered=False,
            caller=Principal(OPERATOR),
            caller_cwd=None,
            env=env,
        )
        try:
            worker = await admission.admit(core, spawn)
        except FleetError as error:
            if error.code != ErrorCode.ID_TAKEN:  # Another request has started it while this one planned.
                warnings.append(f"workers.{worker_id} in the config cannot start: {error.message}")
        else:
            warnings += [f"{worker_id}: {warning}" for warning in worker.warnings]
    return warnings


def _unapplied_settings(worker: Worker, declared: Declared) -> list[str]:
    """Warn if the config declares other settings than those that this live worker was spawned with."""
    launch = worker.launch
    if worker.ended_at or launch.choices is None:
        return []
    spawned_with = {**launch.choices.model_dump(), "role": launch.role, "instructions": launch.caller_instructions}
    wanted = declared.model_dump(exclude={"task", "cwd"}, exclude_none=True)
    if "role" in wanted:
        wanted["role"] = role_name(declared.role)
    changed = [to_camel(key) for key, value in wanted.items() if value != spawned_with[key]]
    if not changed:
        return []
    return [
        f"{worker.id} was spawned with another {' and '.join(changed)} than workers.{worker.id} in the config has. "
        f"To replace it, and lose its conversation: "
        f"agent_fleet stop {worker.id} && agent_fleet forget {worker.id} --acknowledge"
    ]
