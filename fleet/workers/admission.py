"""Accepts a spawn: checks it, plans its launch, and records the new worker with its task.

Planning reads the config, the roles and PATH, so the runner does it, and a thread syncs the spawn's files. The records
are then checked again and changed without awaiting, so of two spawns of one id exactly one wins. Only the daemon's loop
touches the store.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts, escalation, resuming
from fleet.launch.resolve import LaunchPlan
from fleet.launch.system_prompt import base_prompt
from fleet.model.attachment import Attachment
from fleet.model.launch import Launch
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.states import ENDED, State
from fleet.model.worker import Conversation, Reservation, Worker
from fleet.paths import user_home
from fleet.routing.options import SpawnOptions
from fleet.workers import authorization, budgets, delegation, grant_notices, host_rights, role_memory, spawn_files
from fleet.workers.core import Core
from fleet.workers.placement_checks import check_may_move_workspace
from fleet.workers.records import Records

_MOST_NAMED_WRITERS = 5


class SpawnRequest(NamedTuple):
    """Holds all that a caller asks of one spawn, and who that caller is."""

    # The caller chooses this, so that a request repeated after a crash finds its own worker. It is also the task's id.
    spawn_id: str
    # With None, a random id is chosen.
    worker_id: str | None
    task: str | None
    options: SpawnOptions
    # Whether to ignore the conversation and the settings of an earlier worker of this id.
    fresh: bool
    # Whether the worker is stopped when its caller goes away.
    tethered: bool
    caller: Principal
    caller_cwd: str | None
    env: Mapping[str, str]
    warnings: Sequence[str] = ()
    attachments: Sequence[Attachment] = ()
    # Whether the spawn only lets a person into an ended worker's sandbox.
    at_terminal: bool = False
    # Whether an earlier worker of this id that never started is to get another workspace than it had.
    leaves_workspace: bool = False
    # These ask for a private workspace, its first commit, or the workspace of a worker to review. `SpawnPlacement`
    # turns them into a folder before the spawn is admitted. With `worktree` None, the project's config decides.
    worktree: bool | None = None
    base: str | None = None
    review: str | None = None
    # The name for the branch of a new private workspace.
    branch: str | None = None
    # A fork begins with a copy of another worker's conversation, or with a notice that retells it.
    conversation: Conversation | None = None
    notice: str = ""

    def with_warnings(self, warnings: Iterable[str]) -> SpawnRequest:
        """Return this request with more warnings for the new worker's record."""
        return self._replace(warnings=[*self.warnings, *warnings])


async def admit(core: Core, spawn: SpawnRequest) -> Worker:
    """Record the intent to run a worker, with its task. A repeated request gets the worker that it made before."""
    records = core.records
    while (worker := records.store.worker_of_spawn(spawn.spawn_id)) is None:
        earlier = earlier_worker(records, spawn)
        await _check_request(core, spawn, earlier)
        planned = await _plan_launch(core, spawn, earlier)
        secrets = _secrets_passed_on(records, spawn, planned)
        async with spawn_files.drafted(core.paths, planned, env=spawn.env, secrets=secrets) as files:
            if records.store.worker_of_spawn(spawn.spawn_id) is None and _is_current(core, spawn, earlier, planned):
                _check_plan(records, spawn, planned)
                return _commit(core, spawn, planned, files)
    return worker


async def plan(core: Core, spawn: SpawnRequest) -> LaunchPlan:
    """Return the plan that `admit` would follow, or raise the error that it would. This changes nothing."""
    while True:
        earlier = earlier_worker(core.records, spawn)
        await _check_request(core, spawn, earlier)
        planned = await _plan_launch(core, spawn, earlier)
        if _is_current(core, spawn, earlier, planned):
            _check_plan(core.records, spawn, planned)
            return planned


def earlier_worker(records: Records, spawn: SpawnRequest) -> Worker | None:
    """Return the worker that last had the id which a spawn asks for, if there is one."""
    return records.store.worker(spawn.worker_id) if spawn.worker_id else None


def new_id(records: Records, harness: str) -> str:
    """Return a random id that no worker has."""
    while True:
        worker_id = f"{harness}-{os.urandom(3).hex()}"
        if records.store.worker(worker_id) is None:
            return worker_id


def _is_current(core: Core, spawn: SpawnRequest, earlier: Worker | None, planned: LaunchPlan) -> bool:
    """Return whether the id's record and the workspace are still those that a plan was made for."""
    checkout = planned.launch.checkout
    has_lost_workspace = checkout is not None and checkouts.read(core.paths, checkout.id) is None
    return earlier_worker(core.records, spawn) == earlier and not has_lost_workspace


async def _check_request(core: Core, spawn: SpawnRequest, earlier: Worker | None) -> None:
    """Refuse a controller that asks for more rights than it has.

    This comes before planning, whose errors could reveal what is on the host.
    """
    parent, store = spawn.caller.worker, core.records.store
    if parent is None:
        return
    if earlier:
        authorization.check_manages(store, spawn.caller, earlier, "take the id")
    await delegation.check_request(
        store, parent, spawn.options, caller_cwd=spawn.caller_cwd, env=spawn.env, paths=core.paths
    )


async def _plan_launch(core: Core, spawn: SpawnRequest, earlier: Worker | None) -> LaunchPlan:
    """Have the runner plan the launch, and keep from a sandboxed caller the warnings that it may not see."""
    parent, grants = spawn.caller.worker, spawn.options.grants
    # A controller's own variables were never its manager's, and may be passed on by name.
    held = saved_environment(core.paths, parent.spawn_id, "granted") if parent else {}
    variables = [f"{name}={held[name]}" if name in held else name for name in grants.env]
    options = spawn.options
    if parent:
        is_resumed = earlier is not None and not spawn.fresh
        options = host_rights.options_of_child(
            parent, options, is_resumed=is_resumed, caller_cwd=spawn.caller_cwd, paths=core.paths
        )
    planned = await core.runner.plan_launch(
        replace(options, grants=grants.model_copy(update={"env": variables})),
        worker_id=spawn.worker_id,
        earlier=earlier,
        fresh=spawn.fresh,
        caller_cwd=spawn.caller_cwd,
        env=spawn.env,
        leaves_workspace=spawn.leaves_workspace,
    )
    if spawn.caller.is_sandboxed:
        _withhold_role_warnings(planned)
        _withhold_role_notes(planned)
        _withhold_config_warnings(planned)
    return planned


def _withhold_config_warnings(planned: LaunchPlan) -> None:
    """Replace the warnings about the user's config, which name the user's files and projects."""
    if of_config := planned.settings.warnings:
        planned.warnings[:] = [warning for warning in planned.warnings if warning not in of_config]
        planned.warnings.append("the config has warnings: ask your manager to run `agent_fleet config validate`")


def _withhold_role_notes(planned: LaunchPlan) -> None:
    """Replace the warnings that name the other files which have the role's name."""
    if notes := planned.route.role_notes:
        planned.warnings[:] = [warning for warning in planned.warnings if warning not in notes]
        name = planned.launch.role
        planned.warnings.append(f"role {name} may mean another file: ask your manager to run `agent_fleet role list`")


def _withhold_role_warnings(planned: LaunchPlan) -> None:
    """Replace the warnings that may quote a role's file, unless the file is in the repository."""
    name, role = planned.launch.role, planned.route.definition
    if role.source.startswith(("roles.", planned.launch.repository.removesuffix(".git").rstrip("/") + "/")):
        return
    if quoting := {f"role {name}: {text}" for text in (*role.warnings, *planned.settings.objections_to(role))}:
        planned.warnings[:] = [warning for warning in planned.warnings if warning not in quoting]
        planned.warnings.append(f"role {name} has warnings: ask your manager to run `agent_fleet role validate`")


def _check_plan(records: Records, spawn: SpawnRequest, planned: LaunchPlan) -> None:
    """Refuse a plan that exceeds the rights or the limits of the controller that asks for it."""
    parent, checkout = spawn.caller.worker, planned.launch.checkout
    if parent is None:
        return
    if records.workers.current(parent).state in ENDED:
        raise FleetError(ErrorCode.FORBIDDEN, "this run has ended", "")
    delegation.check_child(
        records.store,
        parent,
        planned.launch,
        asked=spawn.options.grants,
        settings=planned.settings,
        home=user_home(spawn.env),
        has_new_checkout=checkout is not None and checkout.id == spawn.spawn_id,
    )


def _commit(core: Core, spawn: SpawnRequest, planned: LaunchPlan, files: spawn_files.SpawnFiles) -> Worker:
    """Save the new worker. Nothing may await between the last check of its plan and the end of this."""
    records, paths = core.records, core.paths
    launch, earlier = planned.launch, earlier_worker(records, spawn)
    task, task_warnings = _choose_task(records, spawn, earlier)
    _check_can_start(records, spawn, launch, task)
    worker_id = spawn.worker_id or new_id(records, launch.harness)
    if not launch.is_utility:
        check_may_move_workspace(records.store, core.hosts.all(), worker_id, launch)
    _apply_callers_limits(records, spawn, launch)
    if planned.role.include_caco_instructions is not False:
        launch.brief = _system_prompt(spawn, planned, worker_id)
    if notes := role_memory.for_prompt(records.store, launch, planned.settings):
        launch.brief = f"{launch.brief}\n\n{notes}".lstrip()
    worker = Worker(
        id=worker_id,
        spawn_id=spawn.spawn_id,
        run_id=spawn.spawn_id,
        state=State.QUEUED,
        queued_at=time.time(),
        manager=spawn.caller.name,
        parent=spawn.caller.worker.mailbox if spawn.caller.worker else None,
        unit=paths.worker_unit(worker_id, spawn.spawn_id),
        launch=launch,
        conversation=spawn.conversation or _conversation(spawn, planned, earlier),
        started_at=time.time(),
        tethered=spawn.tethered,
        at_terminal=spawn.spawn_id if spawn.at_terminal else None,
        resumed=planned.resumes,
        notice=grant_notices.removed_from(earlier.notice) if earlier and not spawn.fresh else spawn.notice,
        warnings=[*planned.warnings, *task_warnings, *_warnings(records, spawn, launch, earlier)],
    )
    if earlier and earlier.conversation.id == worker.conversation.id:
        worker.host = earlier.host
    if launch.is_utility:
        worker.reservation = _reservation_beside_workspace(records, worker)
    if earlier and spawn.at_terminal:
        _keep_for_after_visit(records, worker, earlier)
    files.save(paths, worker)
    initial_prompt = None if planned.resumes or spawn.at_terminal else planned.role.initial_prompt
    with records.workers.changing(worker):
        if earlier:
            grant_notices.drop_unread_approvals(records.store, worker)
        if initial_prompt:
            records.store.add_message(_message(worker, f"{worker.spawn_id}-first", mailbox=None), initial_prompt)
        if task is not None:
            message = _message(worker, worker.spawn_id, mailbox=spawn.caller.mailbox)
            records.store.add_message(message, task, _attachments(records, spawn, earlier))
    return worker


def _reservation_beside_workspace(records: Records, worker: Worker) -> Reservation | None:
    """Place a utility sandbox on the host that has its workspace. It is brief, so Nomad is not asked for room."""
    workspace = records.store.workspace_of(worker)
    return Reservation(run_id=worker.run_id, host=workspace.host) if workspace and workspace.host else None


def _attachments(records: Records, spawn: SpawnRequest, earlier: Worker | None) -> Sequence[Attachment]:
    """Return the files of the spawn's own task, or else those of the earlier task that it takes over."""
    task_id = resuming.undelivered_task(records.store, earlier) if earlier and spawn.task is None else None
    return records.store.attachments(task_id) if task_id else spawn.attachments


def _choose_task(records: Records, spawn: SpawnRequest, earlier: Worker | None) -> tuple[str | None, list[str]]:
    """Return the spawn's own task, or else the one that the earlier worker of this id never saw, with warnings."""
    if earlier is None or spawn.fresh or spawn.at_terminal:
        return spawn.task, []
    task_id = resuming.undelivered_task(records.store, earlier)
    if task_id is None:
        return spawn.task, []
    undelivered = records.store.body(task_id)
    if spawn.task is None:
        return undelivered, [f"{earlier.id} ended before it saw its task, so it gets that task now"]
    if spawn.task != undelivered:
        return spawn.task, [f"{earlier.id} never saw its earlier task, and gets this one instead"]
    return spawn.task, []


def _check_can_start(records: Records, spawn: SpawnRequest, launch: Launch, task: str | None) -> None:
    if launch.is_utility:
        return
    _check_workspace_matches_placement(launch)
    if launch.checkout and launch.checkout.id in records.workspaces.being_deleted:
        problem = f"cannot work in {launch.cwd}: it is being deleted"
        raise FleetError(ErrorCode.NO_FOLDER, problem, "start again with --fresh")
    if launch.one_shot and task is None and not spawn.at_terminal:
        problem = f"{launch.profile} does one task and stops, so it needs a task"
        raise FleetError(ErrorCode.USAGE, problem, "add the task to the command")


def _check_workspace_matches_placement(launch: Launch) -> None:
    """Refuse a worker that would run on one machine while its folder is on another."""
    is_remote = launch.checkout is not None and launch.checkout.is_remote
    start_anew = "or start a new worker, with another id or --fresh"
    if launch.placement and not is_remote:
        problem = f"cannot run on another host in {launch.cwd}: that folder is on this machine"
        raise FleetError(ErrorCode.USAGE, problem, f"use --host home, {start_anew}")
    if launch.checkout and is_remote and not launch.placement:
        problem = f"cannot run at home in the workspace of {launch.checkout.owner}: that was made for other hosts"
        landing = f"agent_fleet land {launch.checkout.owner} --mode artifact_only"
        hint = f"leave --host out. To go on at home, run `{landing}`, and start a new worker with its branch as --base"
        raise FleetError(ErrorCode.USAGE, problem, hint)


def _apply_callers_limits(records: Records, spawn: SpawnRequest, launch: Launch) -> None:
    """Keep a tethered worker from outliving its task, and a controller's worker within the controller's budget."""
    if spawn.tethered:
        launch.restart = "never"
        launch.on_limit = launch.on_limit if spawn.options.on_limit else "fail"
    if spawn.caller.worker:
        launch.budget = budgets.for_child(records, launch.budget, spawn.caller.worker)


def _system_prompt(spawn: SpawnRequest, planned: LaunchPlan, worker_id: str) -> str:
    """Return the base prompt. It invites the worker to escalate if `run` or a job has a stronger model to turn to."""
    launch, settings = planned.launch, planned.settings
    permission = settings.permission(launch.permission_profile)
    prompt = base_prompt(launch, permission, worker_id=worker_id, manager=spawn.caller.name)
    can_be_replaced = (spawn.tethered or launch.job) and not spawn.at_terminal
    if can_be_replaced and escalation.has_stronger_model(launch, settings.config):
        return f"{prompt}\n\n{escalation.INVITATION}"
    return prompt


def _conversation(spawn: SpawnRequest, planned: LaunchPlan, earlier: Worker | None) -> Conversation:
    if earlier and not spawn.fresh:
        # Until a worker has started, its transcript and its first task belong together.
        is_same_start = spawn.task is None and earlier.launch.harness == planned.launch.harness
        if planned.resumes or is_same_start:
            return earlier.conversation
    return Conversation(id=spawn.spawn_id)


def _warnings(records: Records, spawn: SpawnRequest, launch: Launch, earlier: Worker | None) -> list[str]:
    warnings = []
    if spawn.tethered and spawn.options.restart not in (None, "never"):
        warnings.append("--restart has no effect on `run`, whose worker ends with its task; `spawn` applies it")
    if earlier and not spawn.fresh and earlier.manager != spawn.caller.name and not launch.job:
        warnings.append(f"{earlier.id} was managed by {earlier.manager}, and is now yours")
    warnings += spawn.warnings
    if launch.writes and not launch.job:
        warnings += _other_writers(records, launch, spawn.caller)
    return warnings


def _other_writers(records: Records, launch: Launch, caller: Principal) -> list[str]:
    """Warn of the workers that can write to the same folder. A controller learns only the names of its own."""

    def writes_there(other: Launch) -> bool:
        is_nested = f"{launch.cwd}/".startswith(f"{other.cwd}/") or f"{other.cwd}/".startswith(f"{launch.cwd}/")
        return is_nested and other.writes and not other.is_utility

    def may_name(worker: Worker) -> bool:
        if caller.worker is None or worker.id == caller.worker.id:
            return True
        return authorization.manages(records.store, caller, worker)

    writers = [worker for worker in records.workers.awake() if writes_there(worker.launch)]
    names = [worker.id for worker in writers if may_name(worker)][:_MOST_NAMED_WRITERS]
    if unnamed := len(writers) - len(names):
        names.append("1 other worker" if unnamed == 1 else f"{unnamed} other workers")
    return [f"{', '.join(names)} can also write to {launch.cwd}, so their edits may collide"] if names else []


def _keep_for_after_visit(records: Records, worker: Worker, earlier: Worker) -> None:
    """Copy an ended worker's settings to its new record, when a person opens a terminal in its sandbox.

    The settings are restored when the person leaves.
    """
    worker.account = earlier.account
    worker.parent = earlier.parent
    worker.earlier_managers = earlier.earlier_managers
    worker.launch_before_visit = earlier.launch.model_copy(update={"choices": resuming.earlier_choices(earlier)})
    worker.undelivered_task = resuming.undelivered_task(records.store, earlier)


def _secrets_passed_on(records: Records, spawn: SpawnRequest, planned: LaunchPlan) -> list[str]:
    """Return the secrets among the variables that a controller grants to its child.

    The child's output is redacted for them too, whatever the variables are called.
    """
    parent = spawn.caller.worker
    return records.redactor.find(parent, "\n".join(planned.granted_env.values())) if parent else []


def _message(worker: Worker, message_id: str, *, mailbox: str | None) -> Message:
    return Message.to(worker, message_id, sender=worker.manager, mailbox=mailbox)
