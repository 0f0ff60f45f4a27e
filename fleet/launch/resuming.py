"""Decides which settings a spawn inherits from the ended worker that had the same id.

A worker that has a conversation is resumed with the settings that it ran with. A worker that ended before its first
handshake is planned again from the same flags, so that a fix to its role or to the config takes effect.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.enumerations import NETWORKS
from fleet.model.launch import Budget, Choices, EarlierSandbox, Launch
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings.load import Settings
from fleet.store.database import Store

START_OVER = "add --fresh to start a new conversation under this id, or choose another id"
GRANT_FLAGS = "--read, --write, --socket, --env, --mcp and --allow-host"
# The settings that are compared after a resume. Each is a field of SpawnOptions and Launch, and the name of a flag.
_COMPARED = ("permission_profile", "network", "scope", "profile", "model", "effort", "restart")


class Inherited(NamedTuple):
    """Holds a spawn's flags combined with the settings of the earlier worker."""

    options: SpawnOptions
    # The flags to record, for the next spawn of this id.
    choices: Choices
    # The earlier permission profile, if it does not carry over because it has no sandbox.
    dropped_profile: str | None = None


def inherit(flags: SpawnOptions, earlier: Worker | None, settings: Settings) -> Inherited:
    """Combine a spawn's flags with the settings of the earlier worker of the same id, if there was such a worker."""
    if earlier is None:
        return Inherited(flags, _choices_after(flags, Choices()))
    if earlier.conversation.session_id:
        return _for_resume(flags, earlier, settings)
    return _for_retry(flags, earlier, settings)


def keeps_role(options: SpawnOptions, earlier: Worker) -> bool:
    """Return whether the spawn names no role, or the one that the worker had."""
    return (options.role or "").lower() in ("", earlier.launch.role)


def earlier_choices(earlier: Worker) -> Choices:
    """Return the flags that a worker was spawned with. For an old record without them, infer them from its settings."""
    launch = earlier.launch
    if launch.choices:
        return launch.choices
    choices = Choices.model_validate(launch.model_dump(include=set(Choices.model_fields)))
    # `run` sets these two by itself, so they say nothing about the caller's choice.
    return choices.model_copy(update={"restart": None, "on_limit": None}) if earlier.tethered else choices


def budget_after(given: Budget, before: Budget) -> Budget:
    """Return the earlier budget, with each limit that is given now replacing the earlier limit."""
    return Budget(**(before.model_dump() | given.model_dump(exclude_none=True)))


def last_sandbox(launch: Launch) -> EarlierSandbox | None:
    """Return a launch's sandbox or, for an unsandboxed launch, the sandbox that its worker had before."""
    if not launch.hardened:
        return launch.earlier_sandbox
    # A network that `grant` widened lasts only until the worker ends, so the narrower of the two modes is kept.
    chosen = launch.choices.network if launch.choices else None
    network = next(mode for mode in NETWORKS if mode in (launch.network, chosen))
    return EarlierSandbox(role=launch.role, permission_profile=launch.permission_profile, network=network)


def kept_network(earlier: Launch, permission: PermissionProfile) -> str | None:
    """Return the earlier worker's network mode if it carries over to this spawn, and otherwise None.

    It carries over if the permission profile is the same, or if a flag chose the mode and there is still a sandbox.
    """
    sandbox = last_sandbox(earlier)
    if sandbox is None:
        return None
    was_chosen = earlier.choices is not None and earlier.choices.network == sandbox.network
    applies = sandbox.permission_profile == permission.name or (was_chosen and permission.hardened)
    return sandbox.network if applies else None


def changed_settings(options: SpawnOptions, earlier: Worker, launch: Launch) -> list[str]:
    """Return warnings about the settings that this spawn changes although none of its flags asked for that."""
    before = earlier.launch
    expected = _expected_changes(options, earlier, launch)
    changes = []
    for name in _COMPARED:
        old = getattr(before, name) or "unset"
        new = getattr(launch, name) or "unset"
        if name not in expected and old != new:
            changes.append(f"--{name.replace('_', '-')} was {old} and is now {new}")
    warnings = [f"some settings of {earlier.id} did not carry over: {'; '.join(changes)}"] if changes else []
    dropped = [kind for kind, granted in before.grants if set(granted) - set(getattr(launch.grants, kind))]
    # If the worker never started, a flag that is given again with another value corrects the first one.
    if any(earlier.became_ready or not getattr(launch.grants, kind) for kind in dropped):
        warnings.append(f"{GRANT_FLAGS} hold for one spawn; give them again to keep them")
    return warnings


def undelivered_task(store: Store, earlier: Worker) -> str | None:
    """Return the id of the task that a worker was given but never saw, because it ended before its handshake."""
    if earlier.became_ready or earlier.launch.job:  # A job deals with its own failed tasks.
        return None
    task = store.message(earlier.undelivered_task or earlier.spawn_id)
    return task.id if task and not task.interrupted_by else None


def _for_resume(flags: SpawnOptions, earlier: Worker, settings: Settings) -> Inherited:
    """Return the options for resuming a conversation: the earlier settings, overridden by the new flags."""
    launch = earlier.launch
    if _changes_harness(flags, launch, settings):
        problem = f"cannot resume {earlier.id} on another harness: its conversation is in {launch.title}"
        raise FleetError(ErrorCode.OTHER_HARNESS, problem, START_OVER)
    choices = _choices_after(flags, earlier_choices(earlier))
    options = replace(
        flags, harness=launch.harness, restart=choices.restart, on_limit=choices.on_limit, budget=choices.budget
    )
    if not keeps_role(flags, earlier):
        return Inherited(options, choices)  # A new role brings its own model, tools and permissions.
    permission, dropped = _permission_after(flags, launch.permission_profile, earlier, settings)
    options = replace(
        options,
        role=launch.role,
        profile=flags.profile or _kept_profile(launch.profile, settings),
        permission_profile=permission,
        effort=flags.effort or launch.effort,
    )
    return Inherited(options, choices, dropped)


def _for_retry(flags: SpawnOptions, earlier: Worker, settings: Settings) -> Inherited:
    """Return the options for a worker that never started: the earlier flags, overridden by the new flags."""
    launch, before = earlier.launch, earlier_choices(earlier)
    if _changes_harness(flags, launch, settings):
        before = before.model_copy(update=dict.fromkeys(("harness", "profile", "model", "effort")))
    if flags.tier:
        before = before.model_copy(update={"model": None})
    if flags.permission_profile:
        before = before.model_copy(update={"network": None})  # A network that a flag closed stays closed anyway.
    choices = _choices_after(flags, before)
    # A role that has since been edited or deleted must not turn a reviewer into a writer.
    keeps_permission = keeps_role(flags, earlier) and not launch.delegates
    earlier_permission = launch.permission_profile if keeps_permission else before.permission_profile
    permission, dropped = _permission_after(flags, earlier_permission, earlier, settings)
    options = replace(
        replace(flags, **dict(choices)),
        role=flags.role or launch.role,
        profile=flags.profile or _kept_profile(choices.profile, settings),
        permission_profile=permission,
    )
    return Inherited(options, _choices_after(options, Choices()), dropped)


def _permission_after(
    flags: SpawnOptions, before: str | None, earlier: Worker, settings: Settings
) -> tuple[str | None, str | None]:
    """Return the permission profile for this spawn, and the earlier profile if that has been dropped.

    A profile without a sandbox is never inherited. The worker then gets back the sandbox that it last had in this role,
    or if it had none, its role decides.
    """
    if flags.permission_profile or before is None or settings.permission(before).hardened:
        return flags.permission_profile or before, None
    sandbox = earlier.launch.earlier_sandbox
    if sandbox and sandbox.role == earlier.launch.role and keeps_role(flags, earlier):
        return sandbox.permission_profile, before
    return None, before


def _choices_after(options: SpawnOptions, before: Choices) -> Choices:
    """Return the earlier flags, overridden by the flags that this spawn gives."""
    given = {name: getattr(options, name) for name in Choices.model_fields if getattr(options, name) is not None}
    return before.model_copy(update=given | {"budget": budget_after(options.budget, before.budget)})


def _expected_changes(options: SpawnOptions, earlier: Worker, launch: Launch) -> set[str]:
    """Return the settings whose change needs no warning, because a flag causes it or it has a warning of its own."""
    expected = {name for name in _COMPARED if getattr(options, name)}
    if options.tier and launch.model:
        expected.add("model")
    if launch.harness != earlier.launch.harness:
        expected |= {"profile", "model", "effort"}
    if earlier.tethered:
        expected.add("restart")
    if not earlier.launch.hardened:
        expected |= {"permission_profile", "profile"}
    return expected


def _changes_harness(options: SpawnOptions, earlier: Launch, settings: Settings) -> bool:
    if options.harness:
        return settings.harness(options.harness).name != earlier.harness
    return options.profile is not None and settings.profile(options.profile).harness != earlier.harness


def _kept_profile(name: str | None, settings: Settings) -> str | None:
    """Return the earlier launch profile if it can be inherited, and otherwise None.

    It cannot if it no longer exists, or if it needs a permission profile that must be chosen at each spawn.
    """
    profile = settings.profiles.get(name or "")
    return name if profile and not profile.needs_permission_profile else None
