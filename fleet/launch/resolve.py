"""From what a caller asks for, to a launch record. Whatever can't work is refused here, before any record."""

from __future__ import annotations

import fnmatch
import hashlib
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fleet.accepted_work import reading_settings
from fleet.config import values
from fleet.config.keys import Network, Project
from fleet.credentials import detection
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch import checkouts, resuming, role_setup
from fleet.launch.checkouts import repository_of
from fleet.launch.resuming import START_OVER
from fleet.model.enumerations import NETWORKS, ON_LIMITS, RESTARTS
from fleet.model.launch import Budget, Choices, Launch
from fleet.model.states import ENDED
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, expand, user_home
from fleet.roles import tools
from fleet.roles.model import Role
from fleet.routing import inventory
from fleet.routing.route import Route, SpawnOptions, route
from fleet.sandbox import gaps
from fleet.sandbox.grants import GrantRequest, grant, project_at, projects_of
from fleet.sandbox.profiles import PermissionProfile
from fleet.sandbox.survey import Bounds
from fleet.settings import harnesses as harness_catalog
from fleet.settings.harnesses import Harness
from fleet.settings.load import Settings, load
from fleet.store.database import read_active_cooldowns
from fleet.wire import OPERATOR, SCOPES

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,79}")
_START_SECONDS = 60


class LaunchPlan(NamedTuple):
    launch: Launch
    route: Route
    settings: Settings
    role: Role
    granted_env: dict[str, str]
    resumes: bool
    warnings: list[str]
    project: Project


@reading_settings()
def plan_launch(
    options: SpawnOptions,
    worker_id: str | None,
    earlier: Worker | None,
    fresh: bool,
    caller_cwd: str | None,
    env: Mapping[str, str],
    paths: FleetPaths,
    *,
    only_asking: bool = False,
    leaves_workspace: bool = False,
) -> LaunchPlan:
    """For `spawn` and for `route`, so that the two agree. `earlier` is the worker that last had this id.

    With `leaves_workspace`, an earlier worker that never started is not kept in the folder that it was given.
    """
    if worker_id is not None:
        _check_id(worker_id, earlier)
    settings, home = load(paths.config, env), user_home(env)
    if options.is_utility and options.harness == harness_catalog.NO_HARNESS.name:
        settings = settings.without_harnesses()
    warnings, workspace = list(settings.warnings), _workspace(options.cwd, caller_cwd, home)
    earlier, flags = None if fresh else earlier, options
    # A spawn that never reached its handshake has no conversation to resume, but it still has its settings.
    resumed = earlier if earlier and earlier.conversation.session_id else None
    kept = resumed.launch if resumed and resuming.keeps_role(options, resumed) else None
    if resumed:
        here, workspace = workspace, _resumed_workspace(resumed, workspace, bool(options.cwd), home, paths, settings)
        if options.cwd and here not in (workspace, checkouts.in_source(workspace, paths)):
            warnings.append(f"--cwd has no effect: {resumed.id} resumes in its private workspace, {workspace}")
        options = resuming.resumed_options(options, resumed, settings, warnings)
        choices = resuming.choices_after(flags, resuming.earlier_choices(resumed))
    else:
        if earlier and not leaves_workspace:
            workspace = _retried_workspace(earlier, workspace, bool(options.cwd), home, paths, settings)
        options = resuming.retried_options(options, earlier, settings, warnings) if earlier else options
        choices = resuming.choices_after(options, Choices())
    checkout, in_source = checkouts.checkout_at(workspace, paths), checkouts.in_source(workspace, paths)
    kept_role = role_setup.load_saved_role(paths, resumed) if resumed and kept else options.kept_role
    chosen = route(
        replace(options, workspace=in_source, kept_role=kept_role),
        settings,
        lambda command: find_program(command, env),
        lambda harness: inventory.cached(paths, harness.name, inventory_key(harness, settings, env)),
        lambda harness: _cooling_until(harness, env, paths),
    )
    permission = settings.permission(chosen.permission_profile)
    hides = bounds(permission, env, paths) if permission.hardened else None
    if hides and not checkout and (objection := hides.objection(workspace, is_workspace=True)):
        message = f"cannot use {workspace} as a workspace: {objection}"
        if options.cwd or not only_asking:
            raise FleetError(ErrorCode.BAD_WORKSPACE, message, "go to the project's own folder, or name it with --cwd")
        warnings.append(f"from here, spawn would need --cwd: {message}")
    asked = [
        *projects_of(in_source, settings.config.projects, home),
        GrantRequest(options.grants, Path(caller_cwd or "/")),
    ]
    granted, role = grant(asked, workspace, hides, env), chosen.definition
    if not kept and not options.is_utility:
        role = role_setup.with_config_defaults(
            role, settings.config, [settings.config.shell_rc, *(a.given.shell_rc for a in asked)], warnings
        )
    project = project_at(in_source, settings.config.projects, home)
    if (
        checkout
        and permission.workspace != "read-only"
        and not kept
        and (checkout.is_scratch or not options.is_utility)
    ):
        role = role_setup.with_setup(role, project.setup)
    more_to_start, more_to_stop = role_setup.extra_seconds(role)
    has_tools = chosen.profile.fleet_tools and tools.has(tools.effective(role), tools.OURS) and not options.is_utility
    scope = _scope(options.scope or (kept.scope if kept else role.scope or "worker"), chosen, has_tools)
    delegates = (
        (chosen.narrowed_from or (kept and not flags.permission_profile and kept.delegates) or None)
        if scope != "worker"
        else None
    )
    if delegates:
        warnings.append(
            f"it is read-only itself, but its workers may write; --permission-profile {permission.name} forbids that"
        )
    network = _network(options, permission, earlier.launch if earlier else None, warnings)
    if not options.is_utility:
        warnings += gaps.in_profile(permission, network, home)
        warnings += gaps.in_repository(permission, in_source, home, project.copy_files if checkout else [])
    launch = Launch(
        role=chosen.role,
        harness=chosen.harness.name,
        profile=chosen.profile.name,
        permission_profile=permission.name,
        model=_model(options, chosen, settings, kept, warnings),
        effort=kept.effort if kept and not flags.effort else chosen.effort,
        role_instructions=kept.role_instructions if kept else chosen.role_instructions,
        caller_instructions=options.instructions or (earlier.launch.caller_instructions if earlier else ""),
        cwd=str(workspace),
        writes=permission.workspace != "read-only" or str(workspace) in granted.grants.write,
        repository=repository_of(workspace, home, paths),
        checkout=checkout,
        job=options.job,
        tier=options.tier or (kept.tier if kept else role.tier),
        command=chosen.command,
        start_seconds=_start_seconds(env) + more_to_start,
        stop_seconds=settings.config.stop_timeout_seconds + more_to_stop,
        one_shot=chosen.profile.one_shot,
        title=chosen.harness.title,
        install=chosen.harness.install,
        login_hint=chosen.harness.login,
        capabilities=chosen.harness.capabilities,
        **_lifetime(options, chosen, settings, kept),
        login_key=_login_key(chosen.harness, env),
        is_utility=options.is_utility,
        hardened=permission.hardened,
        scope=scope,
        has_tools=has_tools,
        delegates=delegates,
        role_policy=role_setup.role_policy(role),
        network=network,
        departs_from_profile=network != permission.network or str(workspace) in granted.grants.write,
        grants=granted.grants,
        may_fall_back=settings.config.sandbox.fallback == "landlock",
        choices=choices,
    )
    if earlier:
        warnings += resuming.changed_settings(flags, earlier, launch)
    return LaunchPlan(
        launch,
        chosen,
        settings,
        role,
        granted.variables,
        resumed is not None,
        [*warnings, *granted.warnings, *chosen.warnings],
        project,
    )


def find_program(command: str, env: Mapping[str, str]) -> str | None:
    folders = [folder for folder in env.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    written = expand([command], user_home(env))[0]
    found = shutil.which(written, path=":".join(folders)) if written.is_absolute() or "/" not in command else None
    return str(Path(found).parent.resolve() / Path(found).name) if found else None


def inventory_key(harness: Harness, settings: Settings, env: Mapping[str, str]) -> str:
    folder, program = harness_folder(harness, env), find_program(harness.command, env)
    files = [folder / path for path in expand(harness.settings_files, user_home(env))]
    # Its settings may name a key of any name.
    patterns = [*harness.passed_variables, "*KEY*", "*TOKEN*"]
    variables = {name: value for name, value in env.items() if matches(name, patterns)}
    return inventory.cache_key([Path(program or os.devnull), settings.file.path, *files], variables)


def _check_id(worker_id: str, earlier: Worker | None) -> None:
    if not _ID.fullmatch(worker_id):
        hint = "an id is 2 to 80 letters, digits, '.', '_' or '-', and starts with a letter or digit"
        raise FleetError(ErrorCode.USAGE, f"cannot use {worker_id!r} as an id", hint)
    if worker_id.lower() in (OPERATOR, "manager", "agent-fleet"):
        raise FleetError(
            ErrorCode.USAGE, f"cannot use {worker_id!r} as an id: messages have a use for that name", "choose another"
        )
    if earlier and earlier.id != worker_id:
        message = f"cannot use the id {worker_id}: it differs from {earlier.id} only in case"
        raise FleetError(ErrorCode.ID_TAKEN, message, f"write it as {earlier.id}, or choose another")
    if earlier and earlier.state not in ENDED:
        message = f"cannot spawn {worker_id}: a worker of that id is {earlier.state}, under {earlier.manager}"
        hint = f"give it work with `agent_fleet send {worker_id}`, stop it first, or choose another id"
        raise FleetError(ErrorCode.ID_TAKEN, message, hint)


def _resumed_workspace(
    worker: Worker, here: Path, is_wished: bool, home: Path, paths: FleetPaths, settings: Settings
) -> Path:
    earlier = worker.launch
    if earlier.checkout and not checkouts.checkout_at(Path(earlier.cwd), paths):
        raise FleetError(ErrorCode.NO_FOLDER, f"cannot resume {worker.id}: its workspace has been deleted", START_OVER)
    if earlier.checkout and not here.is_relative_to(earlier.checkout.root):
        if is_wished and (other := checkouts.checkout_at(here, paths)):
            message = f"cannot resume {worker.id} in the workspace of {other.owner}: it works in {earlier.cwd}"
            raise FleetError(ErrorCode.UNSUPPORTED, message, START_OVER)
        is_wished = False  # The folder only names the repository, as it did at the first spawn.
    if repository_of(here, home, paths) != earlier.repository and not here.is_relative_to(earlier.repository):
        message = f"cannot resume {worker.id} from {here}: its conversation belongs to {earlier.cwd}"
        raise FleetError(ErrorCode.OTHER_REPOSITORY, message, f"run this there, or {START_OVER}")
    if not is_wished:
        if (there := _workspace(earlier.cwd, None, home)) == Path(earlier.cwd):
            return there
        # Another worker may have made the link.
        message = f"cannot resume {worker.id} in {earlier.cwd}: a link now leads from there to another folder"
        raise FleetError(ErrorCode.BAD_WORKSPACE, message, f"name the folder with --cwd, or {START_OVER}")
    if str(here) != earlier.cwd and not settings.harness(earlier.harness).resumes_elsewhere:
        message = f"cannot resume {worker.id} in {here}: {earlier.title} keeps a conversation in {earlier.cwd}"
        raise FleetError(ErrorCode.UNSUPPORTED, message, f"leave --cwd out, or {START_OVER}")
    return here


def _retried_workspace(
    worker: Worker, here: Path, is_wished: bool, home: Path, paths: FleetPaths, settings: Settings
) -> Path:
    """A worker that never started may be moved anywhere, but leaves a private workspace only for another one."""
    if is_wished and (not worker.launch.checkout or checkouts.checkout_at(here, paths)):
        return here
    return _resumed_workspace(worker, here, False, home, paths, settings)


def _model(
    options: SpawnOptions, chosen: Route, settings: Settings, kept: Launch | None, warnings: list[str]
) -> str | None:
    """Return the model to run. A resume keeps the earlier one unless --model or --tier names another."""
    harness = chosen.harness.name
    of_tier = next(
        (models.get(harness) for tier, models in settings.config.tiers.items() if tier == options.tier), None
    )
    if options.tier and not of_tier and not options.model:
        warnings.append(f"--tier {options.tier} chooses no model: the config has no tiers.{options.tier}.{harness}")
    elif of_tier and options.model and options.model != of_tier:
        warnings.append(f"--tier {options.tier} chooses no model, because --model is given too")
    return kept.model if kept and not options.model and not of_tier else chosen.model


def allowed_environment(env: Mapping[str, str], harness: Harness, permission: PermissionProfile) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if matches(name, harness.passed_variables)
        or (matches(name, permission.pass_env) and not matches(name, harness.drop_env))
    }


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def harness_folder(harness: Harness, env: Mapping[str, str], home: Path | None = None) -> Path:
    """The user's own folder for this harness."""
    home = home or user_home(env)
    if named := env.get(harness.state_variable or ""):
        return home / expand([named], home)[0] / harness.state_suffix
    return home / harness.state_folder


def bounds(permission: PermissionProfile, env: Mapping[str, str], paths: FleetPaths) -> Bounds:
    home, harnesses = user_home(env), harness_catalog.harnesses(paths.config).values()
    return Bounds(
        home, paths, expand(permission.inaccessible_paths, home), [harness_folder(h, env, home) for h in harnesses]
    )


def _lifetime(options: SpawnOptions, chosen: Route, settings: Settings, kept: Launch | None) -> dict[str, Any]:
    for flag, value, choices in (
        ("restart", options.restart, RESTARTS),
        ("on-limit", options.on_limit, ON_LIMITS),
    ):
        if value not in (None, *choices):
            raise FleetError(ErrorCode.USAGE, f"--{flag} is {value!r}", f"choose from: {', '.join(choices)}")
    if wrong := [name for name, limit in options.budget if limit is not None and limit <= 0]:
        raise FleetError(ErrorCode.USAGE, f"--max-{wrong[0]} is not above 0", "leave it out for no limit")
    role, profile = chosen.definition, chosen.profile
    persistent = bool(options.persistent or role.persistent or (kept and kept.persistent))
    by_default = "2h" if profile.one_shot and "maxRuntime" not in settings.given else settings.config.max_runtime
    runtime = values.seconds(profile.max_runtime or by_default)
    return {
        "persistent": persistent,
        "restart": options.restart or role.restart or ("failure" if persistent else "never"),
        "on_limit": options.on_limit or "wait",
        "max_runtime": None if runtime == math.inf or (persistent and not profile.max_runtime) else runtime,
        "budget": Budget(
            **{
                **dict(kept.budget if kept else Budget(turns=role.max_turns)),
                **options.budget.model_dump(exclude_none=True),
            }
        ),
    }


def _login_key(harness: Harness, env: Mapping[str, str]) -> str:
    keys_given = detection.secrets_in_variables(
        {name: env[name] for name in env if matches(name, harness.passed_variables)}
    )
    return hashlib.sha256(repr([harness_folder(harness, env), sorted(keys_given)]).encode()).hexdigest()[:12]


def _cooling_until(harness: Harness, env: Mapping[str, str], paths: FleetPaths) -> str | None:
    """Which of its providers a worker would use is known only once it runs, so a limit on any of them counts."""
    cooldowns = read_active_cooldowns(paths.database).values()
    own = (each.until for each in cooldowns if each.account.startswith(f"{harness.name} {_login_key(harness, env)} "))
    return time.strftime("%F %T %Z", time.localtime(until)) if (until := max(own, default=0)) > time.time() else None


def _scope(scope: str, chosen: Route, has_tools: bool) -> str:
    if scope not in SCOPES:
        raise unknown("scope", scope, SCOPES)
    if scope != "worker" and not has_tools:
        who = f"the role {chosen.role}" if chosen.profile.fleet_tools else chosen.profile.name
        hint = f"add {tools.OURS} to its tools" if chosen.profile.fleet_tools else "choose another with --profile"
        raise FleetError(ErrorCode.UNSUPPORTED, f"{who} has no tools of ours, so it can't be a {scope}", hint)
    return scope


def _network(
    options: SpawnOptions, permission: PermissionProfile, resumed: Launch | None, warnings: list[str]
) -> Network:
    """A network that was closed further stays so on a resume. One that was opened further does not."""
    modes = NETWORKS
    if options.network not in (None, *modes):
        raise FleetError(ErrorCode.USAGE, f"--network is {options.network!r}", f"choose from: {', '.join(modes)}")
    was_chosen = resumed is not None and resumed.choices is not None and resumed.choices.network == resumed.network
    carries_over = resumed and (resumed.permission_profile == permission.name or (was_chosen and permission.hardened))
    stays = [resumed.network] if resumed and carries_over else []
    mode = next(
        mode for mode in modes if mode in ([options.network] if options.network else [permission.network, *stays])
    )
    if mode != "open" and not permission.hardened:
        raise FleetError(
            ErrorCode.UNSUPPORTED, f"{permission.name} has no sandbox, so its network is open", "use builder-sealed"
        )
    if options.grants.allow_hosts and mode == "none":
        raise FleetError(
            ErrorCode.USAGE, "--allow-host would open a network that admits only the model", "add --network allowlist"
        )
    if options.grants.allow_hosts and mode == "open":
        warnings.append("--allow-host changes nothing, since the network is open; --network allowlist closes it")
    return mode


def _workspace(wished: str | None, caller_cwd: str | None, home: Path) -> Path:
    folder = expand([wished or "."], home)[0]
    if not folder.is_absolute() and caller_cwd is None:
        raise FleetError(
            ErrorCode.NO_FOLDER, "the current folder no longer exists", "go to another, or name one with --cwd"
        )
    folder = Path(os.path.realpath(Path(caller_cwd or "/", folder)))
    if not os.path.isdir(folder):
        problem = "it is not a folder" if os.path.exists(folder) else "there is no such folder"
        raise FleetError(
            ErrorCode.NO_FOLDER, f"cannot work in {folder}: {problem}", "name an existing folder with --cwd"
        )
    if str(folder) != str(folder).encode(errors="replace").decode():
        raise FleetError(ErrorCode.BAD_WORKSPACE, f"cannot work in {str(folder)!r}: its name is not UTF-8", "rename it")
    return folder


def _start_seconds(env: Mapping[str, str]) -> float:
    written = env.get("AGENT_FLEET_START_TIMEOUT") or _START_SECONDS
    try:
        if 0 < float(written) < math.inf:
            return float(written)
    except ValueError:
        pass
    raise FleetError(
        ErrorCode.USAGE, f"AGENT_FLEET_START_TIMEOUT is {written!r}", "set it to a number of seconds above 0"
    )
