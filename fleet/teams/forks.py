"""Starts a fork: a new worker with a copy of another worker's settings, conversation and private workspace."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fleet.config.keys import Project
from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.launch import resuming, role_setup
from fleet.launch.resolve import LaunchPlan
from fleet.model.enumerations import NETWORKS
from fleet.model.launch import Launch
from fleet.model.principal import Principal
from fleet.model.worker import Conversation, Worker
from fleet.roles import requirements
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions
from fleet.settings import load as settings
from fleet.workers import admission, conversation_saving, grant_notices, recap
from fleet.workers.admission import SpawnRequest
from fleet.workers.core import Core
from fleet.workspaces import delete, duplicate, restore
from fleet.workspaces.lookup import require_workspace, working_folder
from fleet.workspaces.replacing import listed


def options_like(core: Core, original: Worker, *, harness: str | None, model: str | None) -> SpawnOptions:
    """Return the options of a worker with the original's role and rights. `harness` is None to keep the harness."""
    launch, choices = original.launch, resuming.earlier_choices(original)
    role = _role_of(core, original)
    # Naming the profile of a controller that only its tools make read-only would keep its workers from writing too.
    is_narrowed = launch.delegates and not role.permission_profile and requirements.changes_nothing(role)
    options = SpawnOptions(
        role=launch.role,
        kept_role=role,
        harness=harness or launch.harness,
        model=model,
        tier=None if model else choices.tier,
        tools=choices.tools,
        instructions=launch.caller_instructions,
        cwd=launch.cwd,
        permission_profile=None if is_narrowed else launch.permission_profile,
        network=launch.network,
        scope=launch.scope,
        restart=choices.restart,
        on_limit=choices.on_limit,
        budget=launch.budget,
        grants=_grants_of(core, original),
    ).placed_at(launch.placement)
    if harness:
        return options
    keeps_profile = launch.hardened and not launch.one_shot
    return replace(
        options,
        profile=launch.profile if keeps_profile else None,
        model=model or launch.model,
        tier=None,
        effort=launch.effort,
    )


def without_granted_network(core: Core, ended: Worker, options: SpawnOptions, env: Mapping[str, str]) -> SpawnOptions:
    """Return a fork's options without the hosts and the wider network mode that ended with the original worker.

    The fork gets the mode that `--network` or the permission profile gave the original, as a resumed worker does. A
    record does not say whether a host came from the spawn or from `grant`, so every host is left out.
    """
    launch = ended.launch
    chosen = resuming.earlier_choices(ended).network
    at_spawn = chosen or settings.load(core.paths.config, env).permission(launch.permission_profile).network
    narrowest = next(mode for mode in NETWORKS if mode in (launch.network, at_spawn))
    return replace(options, network=narrowest, grants=options.grants.model_copy(update={"allow_hosts": []}))


def _role_of(core: Core, original: Worker) -> Role:
    """Return the role as it was at the original's spawn, without the parts that a new worker must not repeat."""
    role = role_setup.load_saved_role(core.paths, original)
    # Planning adds the project's setup again, and checks that the user trusts it.
    on_start = [hook for hook in role.hooks.get("on_start", []) if role_setup.SET_UP_BEGUN not in hook.command]
    hooks = {phase: each for phase, each in {**role.hooks, "on_start": on_start}.items() if each}
    return role.model_copy(update={"hooks": hooks, "initial_prompt": None})


def _grants_of(core: Core, original: Worker) -> Project:
    launch = original.launch

    def existing(paths: list[str]) -> list[str]:
        if launch.placement:  # The fork's host checks the paths, and the project asks for its own again.
            return [path for path in paths if path not in launch.optional_paths]
        return [path for path in paths if Path(path).exists()]

    return Project.model_construct(
        read=existing(launch.grants.read),
        write=existing(launch.grants.write),
        sockets=existing(launch.grants.sockets),
        env=[f"{name}={value}" for name, value in _granted_variables(core, original).items()],
        allow_hosts=launch.grants.hosts if launch.network == "allowlist" else [],
        mcp=[name for name in launch.grants.mcp if name not in launch.optional_mcp],
    )


def _granted_variables(core: Core, worker: Worker) -> dict[str, str]:
    with contextlib.suppress(OSError):  # They are deleted when the worker ends.
        return saved_environment(core.paths, worker.spawn_id, "granted")
    return {}


def within_rights_of(core: Core, caller: Principal, options: SpawnOptions) -> SpawnOptions:
    """Return a fork's options without the granted variables that the calling worker does not hold itself.

    Admission checks every other right against the caller's.
    """
    if caller.worker is None:
        return options
    held = _granted_variables(core, caller.worker)
    names = [name for name, value in held.items() if f"{name}={value}" in options.grants.env]
    return replace(options, grants=options.grants.model_copy(update={"env": names}))


async def fork(core: Core, original: Worker, spawn: SpawnRequest) -> Worker:
    """Admit a fork of the original worker. If the original has a private workspace, the fork gets a copy of it."""
    records = core.records
    spawn = spawn.with_warnings(await restore.restore_for(core, original, spawn.env))
    planned = await admission.plan(core, spawn)  # This refuses what the caller may not have, before any copy is made.
    # A request that is repeated after a crash must keep the id for which it has made a workspace.
    made = records.store.workspaces.get(spawn.spawn_id)
    worker_id = made.checkout.owner if made else spawn.worker_id
    spawn = spawn._replace(worker_id=worker_id or admission.new_id(records, planned.launch.harness))
    spawn = spawn.with_warnings(lost_grants(original.launch, planned.launch))
    if records.workers.has_unfinished_turn(records.workers.current(original)):
        spawn = spawn.with_warnings([f"{original.id} is in the middle of a turn, so its work may be half done"])
    if not (original.launch.checkout and (original.owns_checkout or original.launch.writes)):
        if original.launch.writes:
            shared = f"{original.id} has no private workspace to copy, so both workers use {original.launch.cwd}"
            spawn = spawn.with_warnings([shared])
        return await _admit_with_context(core, original, spawn, planned)

    copy, warnings = await duplicate.duplicate(
        core,
        require_workspace(records.store, original).id,
        workspace_id=spawn.spawn_id,
        owner=spawn.worker_id or "",
        remotes=planned.role.git_remotes,
        env=spawn.env,
    )
    options = _moved(spawn.options, old_root=original.launch.checkout.root, folder=working_folder(copy))
    spawn = spawn._replace(options=options).with_warnings(warnings)
    try:
        return await _admit_with_context(core, original, spawn, planned)
    except FleetError:
        await delete.delete(core, copy, spawn.env)
        raise


def _moved(options: SpawnOptions, *, old_root: str, folder: str) -> SpawnOptions:
    """Return a fork's options with its own folder, and without the grants of paths in the original's workspace."""
    outside = {
        kind: [path for path in getattr(options.grants, kind) if not Path(path).is_relative_to(old_root)]
        for kind in ("read", "write", "sockets")
    }
    return replace(options, cwd=folder, grants=options.grants.model_copy(update=outside))


def lost_grants(original: Launch, new: Launch) -> list[str]:
    """Return a warning that names the original worker's grants which the new worker does not get, if there are any."""
    lost = [each for kind, granted in original.grants for each in granted if each not in getattr(new.grants, kind)]
    return [f"these grants did not carry over: {', '.join(lost)}"] if lost else []


async def _admit_with_context(core: Core, original: Worker, spawn: SpawnRequest, planned: LaunchPlan) -> Worker:
    """Admit a fork with the original's attachments and conversation.

    The fork resumes a copy of the harness's session where that is possible, and otherwise gets a recap of the
    transcript.
    """
    spawn = spawn.with_warnings(await conversation_saving.save(core, original))  # The copies are made at home.
    assert spawn.worker_id
    own_folder = core.paths.conversation_folder(spawn.worker_id, spawn.spawn_id)
    earlier, harness = original.conversation, planned.route.harness
    has_moved = spawn.options.cwd != original.launch.cwd
    folders = harness.session_folders if harness.resumes_elsewhere or not has_moved else []
    can_resume = bool(harness.name == original.launch.harness and earlier.has_history and folders)
    is_copied = can_resume and await core.runner.copy_sessions(original, spawn.worker_id, spawn.spawn_id, folders)
    told = recap.of_conversation(core.records.store, original)
    notice = f"You are {spawn.worker_id}, a fork of the worker {original.id}, and go on from where it was."
    if has_moved:
        notice += f" Your folder is now {spawn.options.cwd}. It has a copy of the work, without the ignored files."
    spawn, about_attachments = await with_attachments(core, original, spawn, told=told)
    notice = f"{notice} {about_attachments}".strip()
    unread = grant_notices.removed_from(original.notice)
    if is_copied:
        conversation = Conversation(
            id=spawn.spawn_id, session_id=earlier.session_id, has_history=True, instructions=earlier.instructions
        )
        spawn = spawn._replace(conversation=conversation, notice=f"{unread} {notice}".strip())
    else:
        spawn = spawn._replace(notice=recap.with_recap(f"{recap.without_recaps(unread)} {notice}".strip(), told))
        if can_resume:
            spawn = spawn.with_warnings([f"the session of {original.id} cannot be copied, so this has its transcript"])
    try:
        worker = await admission.admit(core, spawn)
    except FleetError:
        if own_folder.exists():
            core.runner.quarantine(own_folder)
        raise
    with core.records.workers.changing(worker):
        if worker.launch.choices and original.launch.hardened:
            # A network that the original got by a grant must end with this spawn too, and not count as a flag.
            worker.launch.choices.network = resuming.earlier_choices(original).network
        core.records.history.append_transcript(worker, recap.RECAP, original.id, told)
    return worker


async def with_attachments(
    core: Core, original: Worker, spawn: SpawnRequest, *, told: str, is_stand_in: bool = False
) -> tuple[SpawnRequest, str]:
    """Copy the files that were attached to the original's messages into the new worker's artifact folder.

    Return the spawn, with a warning for any file that could not be copied, and the sentences that tell the new worker
    where its copies are. `told` is the recap of the original's conversation, which may name more attachments.
    """
    assert spawn.worker_id
    copies = await core.runner.copy_attachments(original, spawn.worker_id, spawn.spawn_id)
    sentences = []
    if copies:
        folder = Path(copies[0]).parents[1]
        in_folder = [str(Path(path).relative_to(folder)) for path in copies]
        sentences.append(
            f"Your copies of the files that were attached to its messages are in {folder}: {listed(in_folder, 20)}."
        )
    copied_names = {Path(path).name for path in copies}
    if missing := [
        name for name in recap.attached_names(core.records.store, original, told) if name not in copied_names
    ]:
        sentences.append(f"You have no copy of these attachments, so ask for any that you need: {listed(missing)}.")
        recipient = original.id if is_stand_in else spawn.worker_id
        again = f"to send one again: agent_fleet send {recipient} TEXT --attach FILE"
        spawn = spawn.with_warnings([f"these attachments could not be copied: {listed(missing)}; {again}"])
    return spawn, " ".join(sentences)


def check_id_is_new(core: Core, worker_id: str | None) -> None:
    """Refuse an id that a worker has, since a fork under that id would replace its conversation."""
    if worker_id and core.records.store.worker(worker_id):
        hint = "choose another --id, or leave the flag out"
        raise FleetError(ErrorCode.ID_TAKEN, f"cannot fork to {worker_id}: a worker has that id", hint)


def harness_named(core: Core, name: str, env: Mapping[str, str]) -> str:
    """Return the name under which the settings know a harness."""
    return settings.load(core.paths.config, env).harness(name).name
