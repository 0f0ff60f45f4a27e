"""Accepting a spawn. Nothing here awaits, so of two spawns of one id exactly one wins."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from fleet.config.keys import Config, Declared
from fleet.credentials.environment import save_environment, saved_environment
from fleet.credentials.spawn_secrets import remember_secrets
from fleet.errors import ErrorCode, FleetError
from fleet.launch import escalation, resuming
from fleet.launch.resolve import LaunchPlan, plan_launch
from fleet.launch.role_setup import save_role
from fleet.launch.system_prompt import base_prompt
from fleet.model.launch import Launch
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.states import State
from fleet.model.worker import Conversation, Worker
from fleet.paths import FleetPaths, user_home
from fleet.routing.route import SpawnOptions, role_name
from fleet.wire import OPERATOR
from fleet.workers import budgets
from fleet.workers.authorization import check_child, check_manages, check_request, manages
from fleet.workers.records import Records


class SpawnRequest(NamedTuple):
    # Chosen by the caller, so that a request repeated after a crash finds its own run. Also the task's id.
    spawn_id: str
    worker_id: str | None
    task: str | None
    options: SpawnOptions
    fresh: bool
    tethered: bool
    caller: Principal
    caller_cwd: str | None
    env: Mapping[str, str]
    warnings: Sequence[str] = ()
    at_terminal: bool = False
    # Whether an earlier worker of this id that never started is to get another workspace than it had.
    leaves_workspace: bool = False


def plan(records: Records, paths: FleetPaths, spawn: SpawnRequest) -> LaunchPlan:
    """It refuses all that `admit` would, and changes nothing."""
    earlier = records.store.worker(spawn.worker_id) if spawn.worker_id else None
    parent, options = spawn.caller.worker, spawn.options
    if parent and earlier:
        check_manages(records.store, spawn.caller, earlier, "take the id")
    if parent:  # Planning looks at the host, and its errors must not tell a sandboxed caller what is there.
        check_request(records.store, parent, options, spawn.caller_cwd, spawn.env, paths)
    # A controller's own variables were never its manager's, and may be passed on by name.
    held = saved_environment(paths, parent.spawn_id, "granted") if parent else {}
    passed_on = [f"{each}={held[each]}" if each in held else each for each in options.grants.env]
    wished = replace(options, grants=options.grants.model_copy(update={"env": passed_on}))
    planned = plan_launch(
        wished,
        spawn.worker_id,
        earlier,
        spawn.fresh,
        spawn.caller_cwd,
        spawn.env,
        paths,
        leaves_workspace=spawn.leaves_workspace,
    )
    if parent:
        is_new = planned.launch.checkout is not None and planned.launch.checkout.id == spawn.spawn_id
        check_child(
            records.store, parent, planned.launch, options.grants, planned.settings, user_home(spawn.env), is_new
        )
    if spawn.caller.is_sandboxed:
        _withhold_role_warnings(planned)
    return planned


def _withhold_role_warnings(planned: LaunchPlan) -> None:
    """Replace the warnings that may quote a role's file, unless the file is in the repository."""
    name, role = planned.launch.role, planned.route.definition
    if role.source.startswith(("roles.", planned.launch.repository.removesuffix(".git").rstrip("/") + "/")):
        return
    if quoting := {f"role {name}: {text}" for text in role.warnings}:
        planned.warnings[:] = [warning for warning in planned.warnings if warning not in quoting]
        planned.warnings.append(f"role {name} has warnings: ask your manager to run `agent_fleet role validate`")


def admit(records: Records, paths: FleetPaths, spawn: SpawnRequest) -> Worker:
    """Record the intent to run a worker, with its task."""
    if already := records.store.worker_of_spawn(spawn.spawn_id):
        return already
    earlier = records.store.worker(spawn.worker_id) if spawn.worker_id else None
    parent, options = spawn.caller.worker, spawn.options
    launch, chosen, known, role, granted_env, resumes, warnings, _ = plan(records, paths, spawn)
    if launch.checkout and launch.checkout.id in records.workspaces.being_deleted and not launch.is_utility:
        raise FleetError(
            ErrorCode.NO_FOLDER, f"cannot work in {launch.cwd}: it is being deleted", "start again with --fresh"
        )
    continued = None if spawn.fresh else earlier
    task = _task(records, spawn, continued, warnings)
    if launch.one_shot and task is None and not spawn.options.is_utility and not spawn.at_terminal:
        raise FleetError(
            ErrorCode.USAGE, f"{launch.profile} does one task and stops, so it needs a task", "give it one"
        )
    if spawn.tethered and options.restart not in (None, "never"):
        warnings.append("--restart has no effect on `run`, whose worker ends with its task; `spawn` applies it")
    if continued and continued.manager != spawn.caller.name and not launch.job:
        warnings.append(f"{continued.id} was managed by {continued.manager}, and is now yours")
    if spawn.tethered:
        launch.restart, launch.on_limit = "never", "wait" if options.on_limit == "wait" else "fail"
    if parent:
        launch.budget = budgets.for_child(records, launch.budget, parent)
    warnings += [*spawn.warnings, *([] if launch.job else _other_writers(records, launch, spawn.caller))]

    worker_id = spawn.worker_id or new_id(records, launch.harness)
    if role.include_caco_instructions is not False:
        launch.brief = base_prompt(worker_id, spawn.caller.name, launch, known.permission(launch.permission_profile))
        above = escalation.tier_above(launch, known.config)
        if (
            (spawn.tethered or launch.job)
            and not spawn.at_terminal
            and any(launch.harness in m for t, m in known.config.tiers.items() if t == above)
        ):
            launch.brief += f"\n\n{escalation.INVITATION}"
    # Until a worker has started, its transcript and its first task belong together.
    is_same_start = continued and spawn.task is None and continued.launch.harness == launch.harness
    worker = Worker(
        id=worker_id,
        spawn_id=spawn.spawn_id,
        run_id=spawn.spawn_id,
        state=State.QUEUED,
        queued_at=time.time(),
        manager=spawn.caller.name,
        parent=parent.mailbox if parent else None,
        unit=paths.worker_unit(worker_id, spawn.spawn_id),
        launch=launch,
        conversation=earlier.conversation
        if earlier and (resumes or is_same_start)
        else Conversation(id=spawn.spawn_id),
        started_at=time.time(),
        tethered=spawn.tethered,
        at_terminal=spawn.spawn_id if spawn.at_terminal else None,
        resumed=resumes,
        account=earlier.account if earlier and spawn.at_terminal else "",
        warnings=warnings,
    )
    if earlier and spawn.at_terminal:
        worker.parent, worker.earlier_managers = earlier.parent, earlier.earlier_managers
        worker.launch_before_visit = earlier.launch.model_copy(update={"choices": resuming.earlier_choices(earlier)})
        worker.undelivered_task = resuming.undelivered_task(records.store, earlier)
    save_environment(paths, worker.spawn_id, {**spawn.env, **chosen.profile.env}, granted_env)
    if parent:
        # A secret that a controller passes on stays a secret, whatever the child's variable is called.
        values = "\n".join(granted_env.values())
        remember_secrets(
            paths, worker.spawn_id, [secret for secret in records.redactor.secrets_of(parent) if secret in values]
        )
    save_role(paths, worker, role)
    with records.workers.changing(worker):
        if role.initial_prompt and not resumes and not spawn.at_terminal:
            facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": worker.manager}
            first = Message.model_validate({"id": f"{worker.spawn_id}-first", "created_at": time.time(), **facts})
            records.store.add_message(first, role.initial_prompt)
        if task is not None:
            message = Message(
                id=worker.spawn_id,
                worker=worker.id,
                spawn_id=worker.spawn_id,
                sender=worker.manager,
                mailbox=spawn.caller.mailbox,
                created_at=time.time(),
            )
            records.store.add_message(message, task)
    return worker


def _task(records: Records, spawn: SpawnRequest, earlier: Worker | None, warnings: list[str]) -> str | None:
    """Return the spawn's own task, or else the one that the earlier worker of this id never saw."""
    if earlier is None or spawn.at_terminal or (task_id := resuming.undelivered_task(records.store, earlier)) is None:
        return spawn.task
    undelivered = records.store.body(task_id)
    if spawn.task is None:
        warnings.append(f"{earlier.id} ended before it saw its task, so it gets that task now")
        return undelivered
    if spawn.task != undelivered:
        warnings.append(f"{earlier.id} never saw its earlier task, and gets this one instead")
    return spawn.task


def admit_declared(records: Records, paths: FleetPaths, config: Config, env: Mapping[str, str]) -> Iterator[str]:
    """Spawn those of the config's `workers` that have no record, with this caller's variables. Yields warnings."""
    for worker_id, given in config.workers.items():
        if worker := records.store.worker(worker_id):
            yield from _unapplied_declaration(worker, given)
            continue
        options = SpawnOptions(**given.model_dump(exclude={"task"}), persistent=True)
        spawn = SpawnRequest(
            os.urandom(6).hex(), worker_id, given.task, options, True, False, Principal(OPERATOR), None, env
        )
        try:
            yield from (f"{worker_id}: {warning}" for warning in admit(records, paths, spawn).warnings)
        except FleetError as error:
            yield f"workers.{worker_id} in the config cannot start: {error.message}"


def _unapplied_declaration(worker: Worker, given: Declared) -> Iterator[str]:
    """Warn if the config declares other settings than those that this live worker was spawned with."""
    launch = worker.launch
    if worker.ended_at or launch.choices is None:
        return
    spawned_with = {**launch.choices.model_dump(), "role": launch.role, "instructions": launch.caller_instructions}
    declared = given.model_dump(exclude={"task", "cwd"}, exclude_none=True)
    if "role" in declared:
        declared["role"] = role_name(given.role)
    if changed := [to_camel(key) for key, value in declared.items() if value != spawned_with[key]]:
        yield (
            f"{worker.id} was spawned with another {' and '.join(changed)} than workers.{worker.id} in the config has. "
            f"To start it anew: agent_fleet stop {worker.id} && agent_fleet forget {worker.id} --acknowledge"
        )


def new_id(records: Records, harness: str) -> str:
    while records.store.worker(worker_id := f"{harness}-{os.urandom(3).hex()}"):
        pass
    return worker_id


def _other_writers(records: Records, launch: Launch, caller: Principal) -> list[str]:
    """Warn of the workers that can write to the same folder. A controller learns only the names of its own."""

    def overlaps(other: Launch) -> bool:
        is_nested = f"{launch.cwd}/".startswith(f"{other.cwd}/") or f"{other.cwd}/".startswith(f"{launch.cwd}/")
        return is_nested and not other.is_utility

    def may_name(worker: Worker) -> bool:
        return caller.worker is None or worker.id == caller.worker.id or manages(records.store, caller, worker)

    writers = [w for w in records.workers.awake() if launch.writes and w.launch.writes and overlaps(w.launch)]
    others = [worker.id for worker in writers if may_name(worker)][:5]
    if unnamed := len(writers) - len(others):
        others.append(f"{unnamed} other worker{'' if unnamed == 1 else 's'}")
    return [f"{', '.join(others)} can also write to {launch.cwd}, so their edits may collide"] if others else []
