"""What a spawn takes over from the ended worker that had its id.

A worker that has a conversation is resumed with the settings that it ran with. One that ended before its first
handshake is planned again from the same flags, so that a fix to its role or to the config takes effect.
"""

from __future__ import annotations

from dataclasses import replace

from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Budget, Choices, Launch
from fleet.model.worker import Worker
from fleet.routing.route import SpawnOptions
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.load import Settings
from fleet.store.database import Store

START_OVER = "add --fresh to start a new conversation under this id, or choose another id"
# The settings that are compared after a resume. Each is a field of SpawnOptions and Launch, and the name of a flag.
_COMPARED = ("permission_profile", "network", "scope", "profile", "model", "effort", "restart")


def keeps_role(options: SpawnOptions, earlier: Worker) -> bool:
    """Tell whether the spawn names no role, or the one that the worker had."""
    return (options.role or "").lower() in ("", earlier.launch.role)


def earlier_choices(earlier: Worker) -> Choices:
    """Return the flags that a worker was given. An older record lacks them, so its settings stand in for them."""
    launch = earlier.launch
    if launch.choices:
        return launch.choices
    choices = Choices.model_validate(launch.model_dump(include=set(Choices.model_fields)))
    # `run` sets these two by itself, so they say nothing about the caller's choice.
    return choices.model_copy(update={"restart": None, "on_limit": None}) if earlier.tethered else choices


def choices_after(options: SpawnOptions, before: Choices) -> Choices:
    """Return the earlier flags with this spawn's flags on top."""
    given = {name: value for name in Choices.model_fields if (value := getattr(options, name)) is not None}
    limits = before.budget.model_dump() | options.budget.model_dump(exclude_none=True)
    return before.model_copy(update=given | {"budget": Budget(**limits)})


def resumed_options(options: SpawnOptions, earlier: Worker, settings: Settings, warnings: list[str]) -> SpawnOptions:
    """Return the options for a worker that has a conversation: its earlier settings, under the new flags."""
    launch, choices = earlier.launch, choices_after(options, earlier_choices(earlier))
    if _changes_harness(options, launch, settings):
        message = f"cannot resume {earlier.id} on another harness: its conversation is in {launch.title}"
        raise FleetError(ErrorCode.OTHER_HARNESS, message, START_OVER)
    options = replace(
        options, harness=launch.harness, restart=choices.restart, on_limit=choices.on_limit, budget=choices.budget
    )
    if not keeps_role(options, earlier):
        return options  # A new role brings its own model, tools and permissions.
    return replace(
        options,
        role=launch.role,
        profile=options.profile or _kept_profile(launch.profile, settings),
        permission_profile=options.permission_profile
        or _kept_permission(launch.permission_profile, earlier, settings, warnings),
        effort=options.effort or launch.effort,
    )


def retried_options(options: SpawnOptions, earlier: Worker, settings: Settings, warnings: list[str]) -> SpawnOptions:
    """Return the options for a worker that never started: its earlier flags, under the new ones."""
    launch, before = earlier.launch, earlier_choices(earlier)
    if _changes_harness(options, launch, settings):
        before = before.model_copy(update=dict.fromkeys(("harness", "profile", "model", "effort")))
    if options.tier:
        before = before.model_copy(update={"model": None})
    if options.permission_profile:
        before = before.model_copy(update={"network": None})  # A network that a flag closed stays closed anyway.
    choices = choices_after(options, before)
    # A role that has since been edited or deleted must not turn a reviewer into a writer.
    is_same_role = keeps_role(options, earlier)
    permission = launch.permission_profile if is_same_role and not launch.delegates else before.permission_profile
    return replace(
        replace(options, **dict(choices)),
        role=options.role or launch.role,
        profile=options.profile or (choices.profile and _kept_profile(choices.profile, settings)),
        permission_profile=options.permission_profile
        or (permission and _kept_permission(permission, earlier, settings, warnings)),
    )


def changed_settings(options: SpawnOptions, earlier: Worker, launch: Launch) -> list[str]:
    """Return warnings about the settings that this spawn changes although none of its flags asked for that."""
    before, warnings = earlier.launch, []
    asked = {name for name in _COMPARED if getattr(options, name)}
    asked |= {"model"} if options.tier and launch.model else set()
    asked |= {"profile", "model", "effort"} if launch.harness != before.harness else set()
    asked |= {"restart"} if earlier.tethered else set()
    asked |= {"permission_profile", "profile"} if not before.hardened else set()  # These have a warning of their own.
    changes = []
    for name in _COMPARED:
        old, new = getattr(before, name) or "unset", getattr(launch, name) or "unset"
        if name not in asked and old != new:
            changes.append(f"--{name.replace('_', '-')} was {old} and is now {new}")
    if changes:
        warnings.append(f"some settings of {earlier.id} did not carry over: {'; '.join(changes)}")
    if any(set(granted) - set(getattr(launch.grants, kind)) for kind, granted in before.grants):
        warnings.append("--read, --write, --env and --allow-host hold for one spawn, so the earlier ones are gone")
    return warnings


def undelivered_task(store: Store, earlier: Worker) -> str | None:
    """Return the id of the task that a worker was given but never saw, because it ended before its handshake."""
    if earlier.became_ready or earlier.launch.job:  # A job deals with its own failed tasks.
        return None
    task = store.message(earlier.undelivered_task or earlier.spawn_id)
    return task.id if task and not task.interrupted_by else None


def _changes_harness(options: SpawnOptions, earlier: Launch, settings: Settings) -> bool:
    if options.harness:
        return settings.harness(options.harness).name != earlier.harness
    return options.profile is not None and settings.profile(options.profile).harness != earlier.harness


def _kept_profile(name: str, settings: Settings) -> str | None:
    """A launch profile carries over unless it is gone, or needs a permission profile that must be chosen each time."""
    profile = settings.profiles.get(name)
    return name if profile and not profile.needs_permission_profile else None


def _kept_permission(name: str, earlier: Worker, settings: Settings, warnings: list[str]) -> str:
    if settings.permission(name).hardened:
        return name
    warnings.append(f"{name} never carries over, so {earlier.id} is now {DEFAULT_PERMISSION_PROFILE}")
    return DEFAULT_PERMISSION_PROFILE
