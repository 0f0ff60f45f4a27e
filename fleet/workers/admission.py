"""Accepting a spawn. Nothing here awaits, so of two spawns of one id exactly one wins."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from fleet.config.keys import Config, Declared
from fleet.errors import FleetError
from fleet.paths import Home, user_home
from fleet.routing.route import Wishes, role_name
from fleet.store.records import Conversation, Launch, Message, Worker
from fleet.store.states import State
from fleet.wire import OPERATOR
from fleet.workers import budgets, escalation, resuming
from fleet.workers.authority import Caller, check_child, check_manages, check_request, manages
from fleet.workers.brief import brief
from fleet.workers.casting import save_role
from fleet.workers.keepsakes import remember_secrets, save_environment, saved_environment
from fleet.workers.launch import Planned, plan_launch
from fleet.workers.ledger import Ledger


class Spawn(NamedTuple):
    # Chosen by the caller, so that a request repeated after a crash finds its own run. Also the task's id.
    spawn_id: str
    worker_id: str | None
    task: str | None
    wishes: Wishes
    fresh: bool
    tethered: bool
    caller: Caller
    caller_cwd: str | None
    env: Mapping[str, str]
    warnings: Sequence[str] = ()
    at_terminal: bool = False
    # Whether an earlier worker of this id that never started is to get another workspace than it had.
    leaves_workspace: bool = False


def plan(ledger: Ledger, home: Home, spawn: Spawn) -> Planned:
    """It refuses all that `admit` would, and changes nothing."""
    earlier = ledger.store.worker(spawn.worker_id) if spawn.worker_id else None
    parent, wishes = spawn.caller.worker, spawn.wishes
    if parent and earlier:
        check_manages(ledger.store, spawn.caller, earlier, "take the id")
    if parent:  # Planning looks at the host, and its errors must not tell a sandboxed caller what is there.
        check_request(ledger.store, parent, wishes, spawn.caller_cwd, spawn.env, home)
    # A controller's own variables were never its manager's, and may be passed on by name.
    held = saved_environment(home, parent.spawn_id, "granted") if parent else {}
    passed_on = [f"{each}={held[each]}" if each in held else each for each in wishes.grants.env]
    wished = replace(wishes, grants=wishes.grants.model_copy(update={"env": passed_on}))
    planned = plan_launch(
        wished,
        spawn.worker_id,
        earlier,
        spawn.fresh,
        spawn.caller_cwd,
        spawn.env,
        home,
        leaves_workspace=spawn.leaves_workspace,
    )
    if parent:
        is_new = planned.launch.checkout is not None and planned.launch.checkout.id == spawn.spawn_id
        check_child(ledger.store, parent, planned.launch, wishes.grants, planned.settings, user_home(spawn.env), is_new)
    return planned


def admit(ledger: Ledger, home: Home, spawn: Spawn) -> Worker:
    """Record the intent to run a worker, with its task."""
    if already := ledger.store.worker_of_spawn(spawn.spawn_id):
        return already
    earlier = ledger.store.worker(spawn.worker_id) if spawn.worker_id else None
    parent, wishes = spawn.caller.worker, spawn.wishes
    launch, chosen, known, role, granted_env, resumes, warnings, _ = plan(ledger, home, spawn)
    if launch.checkout and launch.checkout.id in ledger.closed_workspaces and not launch.is_trial:
        raise FleetError("no_folder", f"cannot work in {launch.cwd}: it is being deleted", "start again with --fresh")
    continued = None if spawn.fresh else earlier
    task = _task(ledger, spawn, continued, warnings)
    if launch.one_shot and task is None and not spawn.wishes.is_trial and not spawn.at_terminal:
        raise FleetError("usage", f"{launch.profile} does one task and stops, so it needs a task", "give it one")
    if spawn.tethered and wishes.restart not in (None, "never"):
        warnings.append("--restart has no effect on `run`, whose worker ends with its task; `spawn` applies it")
    if continued and continued.manager != spawn.caller.name and not launch.job:
        warnings.append(f"{continued.id} was managed by {continued.manager}, and is now yours")
    if spawn.tethered:
        launch.restart, launch.on_limit = "never", "wait" if wishes.on_limit == "wait" else "fail"
    if parent:
        launch.budget = budgets.for_child(ledger, launch.budget, parent)
    warnings += [*spawn.warnings, *([] if launch.job else _other_writers(ledger, launch, spawn.caller))]

    worker_id = spawn.worker_id or new_id(ledger, launch.harness)
    if role.include_caco_instructions is not False:
        launch.brief = brief(worker_id, spawn.caller.name, launch, known.permission(launch.permission_profile))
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
        unit=home.worker_unit(worker_id, spawn.spawn_id),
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
        worker.undelivered_task = resuming.undelivered_task(ledger.store, earlier)
    save_environment(home, worker.spawn_id, {**spawn.env, **chosen.profile.env}, granted_env)
    if parent:
        # A secret that a controller passes on stays a secret, whatever the child's variable is called.
        values = "\n".join(granted_env.values())
        remember_secrets(home, worker.spawn_id, [secret for secret in ledger.secrets_of(parent) if secret in values])
    save_role(home, worker, role)
    with ledger.changing(worker):
        if role.initial_prompt and not resumes and not spawn.at_terminal:
            facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": worker.manager}
            first = Message.model_validate({"id": f"{worker.spawn_id}-first", "created_at": time.time(), **facts})
            ledger.store.add_message(first, role.initial_prompt)
        if task is not None:
            message = Message(
                id=worker.spawn_id,
                worker=worker.id,
                spawn_id=worker.spawn_id,
                sender=worker.manager,
                mailbox=spawn.caller.mailbox,
                created_at=time.time(),
            )
            ledger.store.add_message(message, task)
    return worker


def _task(ledger: Ledger, spawn: Spawn, earlier: Worker | None, warnings: list[str]) -> str | None:
    """Return the spawn's own task, or else the one that the earlier worker of this id never saw."""
    if earlier is None or spawn.at_terminal or (task_id := resuming.undelivered_task(ledger.store, earlier)) is None:
        return spawn.task
    undelivered = ledger.store.body(task_id)
    if spawn.task is None:
        warnings.append(f"{earlier.id} ended before it saw its task, so it gets that task now")
        return undelivered
    if spawn.task != undelivered:
        warnings.append(f"{earlier.id} never saw its earlier task, and gets this one instead")
    return spawn.task


def admit_declared(ledger: Ledger, home: Home, config: Config, env: Mapping[str, str]) -> Iterator[str]:
    """Spawn those of the config's `workers` that have no record, with this caller's variables. Yields warnings."""
    for worker_id, given in config.workers.items():
        if worker := ledger.store.worker(worker_id):
            yield from _unapplied_declaration(worker, given)
            continue
        wishes = Wishes(**given.model_dump(exclude={"task"}), persistent=True)
        spawn = Spawn(os.urandom(6).hex(), worker_id, given.task, wishes, True, False, Caller(OPERATOR), None, env)
        try:
            yield from (f"{worker_id}: {warning}" for warning in admit(ledger, home, spawn).warnings)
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


def new_id(ledger: Ledger, harness: str) -> str:
    while ledger.store.worker(worker_id := f"{harness}-{os.urandom(3).hex()}"):
        pass
    return worker_id


def _other_writers(ledger: Ledger, launch: Launch, caller: Caller) -> list[str]:
    """Warn of the workers that can write to the same folder. A controller learns only the names of its own."""

    def overlaps(other: Launch) -> bool:
        is_nested = f"{launch.cwd}/".startswith(f"{other.cwd}/") or f"{other.cwd}/".startswith(f"{launch.cwd}/")
        return is_nested and not other.is_trial

    def may_name(worker: Worker) -> bool:
        return caller.worker is None or worker.id == caller.worker.id or manages(ledger.store, caller, worker)

    writers = [w for w in ledger.awake() if launch.writes and w.launch.writes and overlaps(w.launch)]
    others = [worker.id for worker in writers if may_name(worker)][:5]
    if unnamed := len(writers) - len(others):
        others.append(f"{unnamed} other worker{'' if unnamed == 1 else 's'}")
    return [f"{', '.join(others)} can also write to {launch.cwd}, so their edits may collide"] if others else []
