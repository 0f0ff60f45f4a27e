"""Turns what a caller asks for into a launch record. Whatever cannot work is refused here, before any record."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleet.accepted_work import reading_settings
from fleet.config import values
from fleet.config.keys import Project
from fleet.errors import ErrorCode, FleetError, needs_full_token, unknown
from fleet.hosts import eligibility, registry
from fleet.launch import checkouts, escalation, folders, placement, resuming, role_setup
from fleet.launch.caller_setup import bounds, find_program, inventory_key, login_key
from fleet.model.enumerations import NETWORKS, ON_LIMITS, RESTARTS, Network, Restart
from fleet.model.launch import Budget, Launch
from fleet.model.principal import SANDBOXED_ONLY
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, user_home
from fleet.projects.effective import ProjectSettings
from fleet.results.times import local_time
from fleet.roles import named_commands, tools
from fleet.roles.model import Role
from fleet.routing import inventory
from fleet.routing.options import SpawnOptions
from fleet.routing.route import Route, route
from fleet.sandbox import gaps, remote_grants
from fleet.sandbox.grants import Granted, GrantRequest, grant
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import NO_HARNESS, Harness
from fleet.settings.load import Settings, load
from fleet.store.database import read_active_cooldowns
from fleet.wire import OPERATOR, SCOPES

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,79}")
_RESERVED_IDS = (OPERATOR, "manager", "agent-fleet")
_START_SECONDS = 60
_ONE_SHOT_RUNTIME = "2h"


class LaunchPlan(NamedTuple):
    """Holds a launch record, and what its planning found that the record does not keep."""

    launch: Launch
    route: Route
    settings: Settings
    role: Role
    # The values of the variables that were granted. They are secret, so the record has only their names.
    granted_env: dict[str, str]
    # Whether the worker takes up an earlier conversation.
    resumes: bool
    warnings: list[str]
    project: Project


@reading_settings()
def plan_launch(
    options: SpawnOptions,
    *,
    worker_id: str | None,
    earlier: Worker | None,
    fresh: bool,
    caller_cwd: str | None,
    env: Mapping[str, str],
    paths: FleetPaths,
    only_asking: bool = False,
    leaves_workspace: bool = False,
) -> LaunchPlan:
    """Plan a worker's launch, and change nothing. Both `spawn` and `route` use this, so that they agree.

    `earlier` is the worker that last had this id. With `only_asking`, a current folder that cannot be a workspace gets
    a warning and not an error. With `leaves_workspace`, an earlier worker that never started is not kept in its folder.
    """
    if worker_id is not None:
        _check_id(worker_id, earlier)
    planner = _Planner(
        options,
        None if fresh else earlier,
        caller_cwd=caller_cwd,
        env=env,
        paths=paths,
        leaves_workspace=leaves_workspace,
    )
    return planner.plan(only_asking=only_asking)


class _Planner:
    """Plans one launch. The constructor settles the folder and the route, on which every other step depends."""

    def __init__(
        self,
        flags: SpawnOptions,
        earlier: Worker | None,
        *,
        caller_cwd: str | None,
        env: Mapping[str, str],
        paths: FleetPaths,
        leaves_workspace: bool,
    ) -> None:
        self._flags = flags
        self._earlier = earlier
        self._caller_cwd = caller_cwd
        self._env = env
        self._paths = paths
        self._home = user_home(env)
        self._settings = load(paths.config, env)
        if flags.is_utility and flags.harness == NO_HARNESS.name:
            self._settings = self._settings.without_harnesses()
        self._warnings = list(self._settings.warnings)
        # A spawn that never reached its handshake has no conversation to resume, but it still has its settings.
        self._resumed = earlier if earlier and earlier.conversation.session_id else None
        # The earlier launch, if the worker resumes in the same role and so keeps what that role gave it.
        self._kept = self._resumed.launch if self._resumed and resuming.keeps_role(flags, self._resumed) else None

        self._folder = self._choose_folder(leaves_workspace=leaves_workspace)
        self._checkout = checkouts.checkout_at(self._folder, paths)
        self._source_folder = checkouts.in_source(self._folder, paths)
        self._inherited = resuming.inherit(flags, earlier, self._settings)
        # These are the flags, with the earlier worker's settings wherever no flag was given.
        self._options = self._inherited.options
        self._placement = placement.choose(flags, self._settings.config, earlier=earlier, checkout=self._checkout)
        self._route = self._choose_route()
        self._permission = self._settings.permission(self._route.permission_profile)

    def plan(self, *, only_asking: bool) -> LaunchPlan:
        """Take the remaining steps, and return the plan."""
        if not self._permission.hardened and self._env.get(SANDBOXED_ONLY):
            error = needs_full_token(f"start a worker under {self._route.permission_profile}, which has no sandbox")
            error.add_hint("for a task that such a token has written: agent_fleet task update ID --approve")
            raise error
        of_project = self._project_settings()
        project = of_project.merged(is_sandboxed=self._permission.hardened)
        if not self._options.is_utility:
            self._warnings += of_project.warnings(is_sandboxed=self._permission.hardened or not self._checkout)
        asked_by_flags = GrantRequest(self._options.grants, Path(self._caller_cwd or "/"))
        asked = [*of_project.grant_requests, asked_by_flags]
        granted = self._grant(asked, only_asking=only_asking)
        role = self._complete_role(asked, project)
        launch = self._launch(role, granted)
        if launch.placement:
            eligibility.check(registry.read_all(self._paths), launch)
        if not launch.is_utility:
            self._warn_of_gaps(launch, project)
        if self._earlier:
            self._warnings += resuming.changed_settings(self._flags, self._earlier, launch)
        return LaunchPlan(
            launch=launch,
            route=self._route,
            settings=self._settings,
            role=role,
            granted_env=granted.variables,
            resumes=self._resumed is not None,
            warnings=[*self._warnings, *granted.warnings, *self._route.warnings],
            project=project,
        )

    def _project_settings(self) -> ProjectSettings:
        """Return the project's settings. A mistake in its file must not keep a worker's work from being read."""
        needs_file = not self._options.is_utility or (self._checkout is not None and self._checkout.is_scratch)
        return ProjectSettings(
            self._source_folder,
            self._settings.config,
            self._paths.config,
            self._home,
            branch=self._checkout.target if self._checkout else None,
            needs_file=needs_file,
        )

    def _choose_folder(self, *, leaves_workspace: bool) -> Path:
        home, paths, settings = self._home, self._paths, self._settings
        here = folders.resolve_folder(self._flags.cwd, self._caller_cwd, home)
        is_named = bool(self._flags.cwd)
        if resumed := self._resumed:
            folder = folders.resumed_folder(resumed, here, is_named=is_named, home=home, paths=paths, settings=settings)
            if is_named and here not in (folder, checkouts.in_source(folder, paths)):
                self._warnings.append(f"--cwd has no effect: {resumed.id} resumes in its private workspace, {folder}")
            return folder
        if self._earlier is None or leaves_workspace:
            return here
        return folders.retried_folder(self._earlier, here, is_named=is_named, home=home, paths=paths, settings=settings)

    def _choose_route(self) -> Route:
        """Choose the harness, the model and the profiles. A worker that had no sandbox gets one back."""
        options = replace(self._options, workspace=self._source_folder)
        if self._resumed and self._kept:
            options = replace(options, kept_role=role_setup.load_saved_role(self._paths, self._resumed))
        chosen = self._route_for(options)
        dropped = self._inherited.dropped_profile
        if dropped and self._earlier:
            if not self._settings.permission(chosen.permission_profile).hardened:  # Its role names such a profile.
                chosen = self._route_for(replace(options, permission_profile=DEFAULT_PERMISSION_PROFILE))
            warning = (
                f"{dropped} never carries over to a new spawn, so {self._earlier.id} is now {chosen.permission_profile}"
            )
            self._warnings.append(warning)
        return chosen

    def _route_for(self, options: SpawnOptions) -> Route:
        settings, env = self._settings, self._env
        if self._placement and not options.is_utility:
            hosts = registry.read_all(self._paths)
            placement.refuse_if_host_is_gone(self._placement, hosts, self._flags, self._checkout)
            return eligibility.route_among(hosts, self._placement, options, settings)
        return route(
            options,
            settings,
            lambda command: find_program(command, env),
            lambda harness: inventory.cached(self._paths, harness.name, inventory_key(harness, settings, env)),
            lambda harness: _cooling_until(harness, env, self._paths),
        )

    def _grant(self, asked: list[GrantRequest], *, only_asking: bool) -> Granted:
        """Check that a sandbox may show the folder, and return what the config and the flags add to its profile."""
        if self._placement:
            return remote_grants.plan_at_home(asked, self._env, is_sandboxed=self._permission.hardened)
        hidden = bounds(self._permission, self._env, self._paths) if self._permission.hardened else None
        objection = hidden.objection(self._folder, is_workspace=True) if hidden and not self._checkout else None
        if objection:
            problem = f"cannot use {self._folder} as a workspace: {objection}"
            if self._options.cwd or not only_asking:
                hint = "go to the project's own folder, or name it with --cwd"
                raise FleetError(ErrorCode.BAD_WORKSPACE, problem, hint)
            self._warnings.append(f"from here, spawn would need --cwd: {problem}")
        return grant(asked, self._folder, hidden, self._env)

    def _complete_role(self, asked: list[GrantRequest], project: Project) -> Role:
        """Return the role with what the config and the project add to it. A role that is kept has all that already."""
        role, config, checkout = self._route.definition, self._settings.config, self._checkout
        if self._kept:
            if checkout and self._kept.hardened and not self._permission.hardened:
                # The setup that it was given may be one that the user has never trusted to run without a sandbox.
                hooks = [hook for hook in role.hooks.get("on_start", []) if role_setup.SET_UP_BEGUN not in hook.command]
                role = role.model_copy(update={"hooks": {**role.hooks, "on_start": hooks}})
                return role_setup.with_setup(role, project.setup)
            return role
        if not (self._options.is_utility or self._options.kept_role):  # A fork's role has these already.
            shell_rcs = [config.shell_rc, *(each.given.shell_rc for each in asked)]
            role = role_setup.with_config_defaults(role, config, shell_rcs, self._warnings)
        is_writable = self._permission.workspace != "read-only"
        if checkout and is_writable and (checkout.is_scratch or not self._options.is_utility):
            role = role_setup.with_setup(role, project.setup)
        return role

    def _launch(self, role: Role, granted: Granted) -> Launch:
        options, chosen, permission, kept = self._options, self._route, self._permission, self._kept
        earlier = self._earlier.launch if self._earlier else None
        has_tools = self._has_fleet_tools(role)
        scope = self._scope(role, has_tools=has_tools)
        delegates = self._delegates(scope)
        network = self._network()
        _check_lifetime_flags(options)
        is_folder_granted = str(self._folder) in granted.grants.write
        role_instructions = kept.role_instructions if kept else chosen.role_instructions
        caller_instructions = options.instructions or (earlier.caller_instructions if earlier else "")
        named = named_commands.of_role(role, role_instructions, caller_instructions)
        return Launch(
            role=chosen.role,
            harness=chosen.harness.name,
            profile=chosen.profile.name,
            permission_profile=permission.name,
            model=self._model(),
            effort=kept.effort if kept and not self._flags.effort else chosen.effort,
            tier=options.tier or (kept.tier if kept else role.tier),
            role_instructions=role_instructions,
            caller_instructions=caller_instructions,
            listed_commands=None if self._settings.config.worker_tools == "all" else named,
            role_policy=role_setup.role_policy(role),
            cwd=str(self._folder),
            repository=checkouts.repository_of(self._folder, self._home, self._paths),
            checkout=self._checkout,
            command=chosen.command,
            title=chosen.harness.title,
            install=chosen.harness.install,
            login_hint=chosen.harness.login,
            login_key=login_key(chosen.harness, self._env),
            capabilities=chosen.harness.capabilities,
            start_seconds=_start_seconds(self._env) + role_setup.start_hook_seconds(role),
            stop_seconds=self._settings.config.stop_timeout_seconds + role_setup.stop_hook_seconds(role),
            one_shot=chosen.profile.one_shot,
            persistent=self._is_persistent(),
            restart=self._restart(),
            on_limit=next((each for each in ON_LIMITS if each == options.on_limit), "wait"),
            max_runtime=self._max_runtime(),
            budget=self._budget(),
            hardened=permission.hardened,
            writes=permission.workspace != "read-only" or is_folder_granted,
            network=network,
            grants=granted.grants,
            optional_mcp=[name for name in granted.grants.mcp if name not in options.grants.mcp],
            optional_paths=list(granted.optional_paths),
            departs_from_profile=network != permission.network or is_folder_granted,
            may_fall_back=self._settings.config.sandbox.fallback == "landlock",
            earlier_sandbox=resuming.last_sandbox(earlier) if earlier and not permission.hardened else None,
            scope=scope,
            has_tools=has_tools,
            delegates=delegates,
            job=options.job,
            is_utility=options.is_utility,
            choices=self._inherited.choices,
            placement=self._placement,
            reserved_mb=eligibility.reserved_mb(self._settings.config, permission),
        )

    def _warn_of_gaps(self, launch: Launch, project: Project) -> None:
        """Warn of the settings of the permission profile that will not have the effect which they seem to."""
        copied_files = project.copy_files if self._checkout else []
        self._warnings += gaps.in_profile(self._permission, launch.network, self._home)
        self._warnings += gaps.in_repository(self._permission, self._source_folder, self._home, copied_files)

    def _has_fleet_tools(self, role: Role) -> bool:
        if self._options.is_utility or not self._route.profile.fleet_tools:
            return False
        return tools.has(tools.effective(role), tools.OURS)

    def _scope(self, role: Role, *, has_tools: bool) -> str:
        """Return the worker's scope. A controller needs our tools, or it could not spawn."""
        scope = self._options.scope or (self._kept.scope if self._kept else role.scope or "worker")
        if scope not in SCOPES:
            raise unknown("scope", scope, SCOPES)
        if scope != "worker" and not has_tools:
            profile = self._route.profile
            who = f"the role {self._route.role}" if profile.fleet_tools else profile.name
            hint = (
                f"add {tools.OURS} to its tools"
                if profile.fleet_tools
                else "choose another launch profile with --profile"
            )
            raise FleetError(
                ErrorCode.UNSUPPORTED, f"{who} lacks agent-fleet's tools, so it cannot have the scope {scope}", hint
            )
        return scope

    def _delegates(self, scope: str) -> str | None:
        """Return the permission profile that a controller may hand on, if only its role's tools make it read-only."""
        if scope == "worker":
            return None
        kept = self._kept.delegates if self._kept and not self._flags.permission_profile else None
        delegates = self._route.narrowed_from or kept
        if delegates:
            flag = f"--permission-profile {self._permission.name}"
            self._warnings.append(f"this worker is read-only, but its workers may write; to forbid that, add {flag}")
        return delegates

    def _network(self) -> Network:
        """Return the network mode. A resume keeps a mode that was narrower than the profile's, but not a wider mode."""
        options, permission = self._options, self._permission
        if options.network not in (None, *NETWORKS):
            hint = f"choose from: {', '.join(NETWORKS)}"
            raise FleetError(ErrorCode.USAGE, f"--network cannot be {options.network!r}", hint)
        kept = resuming.kept_network(self._earlier.launch, permission) if self._earlier else None
        candidates = [options.network] if options.network else [permission.network, kept]
        mode = next(mode for mode in NETWORKS if mode in candidates)  # The narrowest comes first.
        if mode != "open" and not permission.hardened:
            problem = f"{permission.name} has no sandbox, so its network is open"
            raise FleetError(
                ErrorCode.UNSUPPORTED, problem, "choose a sandbox, as with --permission-profile builder-sealed"
            )
        if options.grants.allow_hosts and mode == "none":
            problem = "--allow-host would open a network that admits only the model"
            raise FleetError(ErrorCode.USAGE, problem, "add --network allowlist")
        if options.grants.allow_hosts and mode == "open":
            warning = "--allow-host changes nothing, since the network is open; --network allowlist closes it"
            self._warnings.append(warning)
        return mode

    def _model(self) -> str | None:
        """Return the model to run. A resume keeps the earlier one unless --model or --tier names another."""
        tier, model, harness = self._options.tier, self._options.model, self._route.harness.name
        of_tier = escalation.model_of_tier(self._settings.config, tier, harness)
        if tier and not of_tier and not model:
            self._warnings.append(f"--tier {tier} chooses no model: the config has no tiers.{tier}.{harness}")
        elif of_tier and model and model != of_tier:
            self._warnings.append(f"--tier {tier} chooses no model, because --model is given too")
        return self._kept.model if self._kept and not model and not of_tier else self._route.model

    def _is_persistent(self) -> bool:
        was_persistent = self._kept is not None and self._kept.persistent
        return bool(self._options.persistent or self._route.definition.persistent or was_persistent)

    def _restart(self) -> Restart:
        by_flag = next((policy for policy in RESTARTS if policy == self._options.restart), None)
        return by_flag or self._route.definition.restart or ("failure" if self._is_persistent() else "never")

    def _max_runtime(self) -> float | None:
        """Return for how many seconds the worker may be awake, or None for no limit."""
        profile, settings = self._route.profile, self._settings
        if self._is_persistent() and not profile.max_runtime:
            return None
        is_short = profile.one_shot and "maxRuntime" not in settings.given
        default = _ONE_SHOT_RUNTIME if is_short else settings.config.max_runtime
        seconds = values.seconds(profile.max_runtime or default)
        return None if seconds == math.inf else seconds

    def _budget(self) -> Budget:
        """Return the limits that the flags set, on top of the earlier budget or the role's."""
        before = self._kept.budget if self._kept else Budget(turns=self._route.definition.max_turns)
        return resuming.budget_after(self._options.budget, before)


def _check_id(worker_id: str, earlier: Worker | None) -> None:
    if not _ID.fullmatch(worker_id):
        hint = "an id is 2 to 80 letters, digits, '.', '_' or '-', and starts with a letter or digit"
        raise FleetError(ErrorCode.USAGE, f"cannot use {worker_id!r} as an id", hint)
    if worker_id.lower() in _RESERVED_IDS:
        problem = f"cannot use {worker_id!r} as an id: that name is reserved as an address for messages"
        raise FleetError(ErrorCode.USAGE, problem, "choose another id")
    if earlier and earlier.id != worker_id:
        problem = f"cannot use the id {worker_id}: it differs from {earlier.id} only in case"
        raise FleetError(ErrorCode.ID_TAKEN, problem, f"write it as {earlier.id}, or choose another id")
    if earlier and earlier.state not in ENDED:
        problem = (
            f"cannot spawn {worker_id}: a worker with that id is {earlier.state}, and {earlier.manager} manages it"
        )
        hint = f"choose another id, or give that worker the task: agent_fleet send {worker_id} TEXT"
        if earlier.state is State.STOPPING and earlier.runs_on:
            hint = f"wait for it to end or, if {earlier.runs_on} is unreachable: agent_fleet stop --force {worker_id}"
        elif earlier.over_budget:
            hint = (
                f"it has used up its budget. Stop it first, and then repeat this command: agent_fleet stop {worker_id}"
            )
        raise FleetError(ErrorCode.ID_TAKEN, problem, hint)


def _check_lifetime_flags(options: SpawnOptions) -> None:
    for flag, value, allowed in (("--restart", options.restart, RESTARTS), ("--on-limit", options.on_limit, ON_LIMITS)):
        if value not in (None, *allowed):
            raise FleetError(ErrorCode.USAGE, f"{flag} cannot be {value!r}", f"choose from: {', '.join(allowed)}")
    for name, limit in options.budget:
        if limit is not None and limit <= 0:
            raise FleetError(
                ErrorCode.USAGE,
                f"--max-{name} is not above 0",
                "give a larger number, or leave the flag out for no limit",
            )


def _cooling_until(harness: Harness, env: Mapping[str, str], paths: FleetPaths) -> str | None:
    """Return until when a usage limit holds a harness, as text, or None if no limit does.

    Which of its providers a worker would use is known only once it runs, so a limit on any of them counts.
    """
    cooldowns = read_active_cooldowns(paths.database).values()
    ends = [each.until for each in cooldowns if each.account.startswith(f"{harness.name} {login_key(harness, env)} ")]
    until = max(ends, default=0)
    return local_time(until) if until > time.time() else None


def _start_seconds(env: Mapping[str, str]) -> float:
    """Return how long a harness may take to reach its handshake."""
    written = env.get("AGENT_FLEET_START_TIMEOUT") or _START_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(written) < math.inf:
            return float(written)
    hint = "set it to a number of seconds above 0"
    raise FleetError(ErrorCode.USAGE, f"AGENT_FLEET_START_TIMEOUT cannot be {written!r}", hint)
