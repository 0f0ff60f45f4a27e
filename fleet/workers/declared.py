"""Starts the permanent workers that the config declares under `workers`, or for a project."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping

from pydantic.alias_generators import to_camel

from fleet.config.keys import Config, Declared
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import ANY_HOST, HOME
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.roles.dialects import HARNESS_NAMES
from fleet.routing.options import SpawnOptions, role_name
from fleet.store.database import Store
from fleet.wire import OPERATOR
from fleet.workers import admission
from fleet.workers.core import Core


async def admit_declared(
    core: Core, env: Mapping[str, str], admit_in_workspace: Callable[[admission.SpawnRequest], Awaitable[Worker]]
) -> list[str]:
    """Spawn each declared worker that has no record, with this caller's variables, and return any warnings.

    A worker that is declared for another host needs a private workspace, so `admit_in_workspace` admits that one.
    """
    workers, warnings = _declared_workers(core.config_cache.config, core.records.store)
    for worker_id, declared in workers.items():
        if worker := core.records.store.worker(worker_id):
            warnings += _unapplied_settings(worker, declared, _key_of(core.config_cache.config, worker_id))
            continue
        spawn = admission.SpawnRequest(
            spawn_id=os.urandom(6).hex(),
            worker_id=worker_id,
            task=declared.task,
            options=_options_of(declared),
            fresh=True,
            tethered=False,
            caller=Principal(OPERATOR),
            caller_cwd=None,
            env=env,
        )
        try:
            if spawn.options.host == HOME:
                worker = await admission.admit(core, spawn)
            else:
                worker = await admit_in_workspace(spawn._replace(worktree=True))
        except FleetError as error:
            if error.code != ErrorCode.ID_TAKEN:  # That code means that another request has started the worker.
                warnings.append(
                    f"{_key_of(core.config_cache.config, worker_id)} in the config cannot start: {error.message}"
                )
        else:
            warnings += [f"{worker_id}: {warning}" for warning in worker.warnings]
    return warnings


def _options_of(declared: Declared) -> SpawnOptions:
    """Return a declared worker's options. It works in the user's own folder, so `hosts.default` does not apply."""
    host = declared.host or (ANY_HOST if declared.host_labels else HOME)
    others = declared.model_dump(exclude={"task", "host", "host_labels"})
    return SpawnOptions(**others, host=host, host_labels=tuple(declared.host_labels), persistent=True)


def _key_of(config: Config, worker_id: str) -> str:
    return f"workers.{worker_id}" if worker_id in config.workers else f"the persistent agent {worker_id}"


def _declared_workers(config: Config, store: Store) -> tuple[dict[str, Declared], list[str]]:
    """Return the workers under `workers` and under each project's `agents.persistent`, and any warnings about them."""
    workers = dict(config.workers)
    warnings = []
    for folder, project in config.projects.items():
        for worker_id, agent in project.agents.persistent.items():
            key = f"projects.{folder}.agents.persistent.{worker_id}"
            if not (agent.enabled and agent.autostart) or agent.disabled:
                continue
            if worker_id in workers:
                warnings.append(f"{key} in the config cannot start: another declared worker has that id")
                continue
            if agent.model_extra and store.worker(worker_id) is None:  # This is said once, when the worker starts.
                warnings.append(f"{key} in the config has keys without effect: {', '.join(agent.model_extra)}")
            workers[worker_id] = Declared(
                cwd=folder,
                task=agent.goal,
                role=",".join(agent.profile) or None,
                harness=HARNESS_NAMES.get(agent.type or "", agent.type),
                model=agent.model,
                effort=agent.effort,
                restart=agent.restart,
            )
    return workers, warnings


def _unapplied_settings(worker: Worker, declared: Declared, key: str) -> list[str]:
    """Warn if the config declares other settings than those that this live worker was spawned with."""
    launch = worker.launch
    if worker.ended_at or launch.choices is None:
        return []
    spawned_with = {**launch.choices.model_dump(), "role": launch.role, "instructions": launch.caller_instructions}
    wanted = declared.model_dump(exclude={"task", "cwd", "host", "host_labels"}, exclude_none=True)
    if "role" in wanted:
        wanted["role"] = role_name(declared.role)
    changed = [to_camel(key) for key, value in wanted.items() if value != spawned_with[key]]
    options = _options_of(declared)
    if options.placed_at(launch.placement) != options:
        changed.append("host")
    if not changed:
        return []
    return [
        f"{worker.id} was spawned with another {' and '.join(changed)} than {key} in the config has. "
        f"To replace it, and lose its conversation: "
        f"agent_fleet stop {worker.id} && agent_fleet forget {worker.id} --acknowledge"
    ]
