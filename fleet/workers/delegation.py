"""Keeps a controller from giving a new worker any right that it lacks itself."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.accepted_work import for_thread
from fleet.background import in_reserved_thread
from fleet.config import keys
from fleet.config.values import host_and_port
from fleet.credentials.detection import secrets_in_variables
from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import bounds
from fleet.launch.checkouts import checkout_at
from fleet.model.enumerations import NETWORKS
from fleet.model.launch import HOME, Checkout, Launch
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, expand, user_home
from fleet.routing.options import SpawnOptions
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings.load import Settings, load
from fleet.store.database import Store
from fleet.wire import SCOPES
from fleet.workers import host_rights
from fleet.workers.authorization import controllers_of, manages


class _Rights(NamedTuple):
    """Holds a launch together with its permission profile."""

    launch: Launch
    profile: PermissionProfile


class _AskedPaths(NamedTuple):
    """Says which of the paths in a sandboxed controller's request it can reach itself."""

    may_use_folder: bool
    # If the folder is another worker's private workspace, this is that worker's id, and the records decide.
    workspace_owner: str | None
    excess_grants: list[str]


async def check_request(
    store: Store,
    parent: Worker,
    options: SpawnOptions,
    *,
    caller_cwd: str | None,
    env: Mapping[str, str],
    paths: FleetPaths,
) -> None:
    """Refuse a sandboxed controller's request if it names a path or a variable that the controller lacks.

    Call this before anything looks at the host. The error is the same whether the path or variable exists or not.
    """
    held = parent.launch
    if held.placement:
        _check_remote_request(store, parent, options, caller_cwd=caller_cwd, paths=paths)
        return
    if not held.hardened:
        return

    def look_at_paths() -> _AskedPaths:
        return _Reach(held, caller_cwd=caller_cwd, env=env, paths=paths).look_at(options)

    asked = await in_reserved_thread(for_thread(look_at_paths, env))
    may_work_there = asked.may_use_folder
    if asked.workspace_owner:
        owner = store.worker(asked.workspace_owner)
        # A workspace that has just been made for the new worker has no owner yet. `check_child` tells which it is.
        may_work_there = owner is None or manages(store, Principal(parent.id, parent), owner)
    excess = [] if may_work_there else [f"reading {options.cwd or caller_cwd}"]
    excess += asked.excess_grants
    excess += _excess_variables(held, options.grants)
    excess += [f"the MCP server {name}" for name in options.grants.mcp if name not in held.grants.mcp]
    if excess:
        raise _refusal(excess, f"name only your own variables, and paths that you can read, such as {held.cwd}")


def _check_remote_request(
    store: Store, parent: Worker, options: SpawnOptions, *, caller_cwd: str | None, paths: FleetPaths
) -> None:
    """Refuse a remote controller's request if it names a folder or a variable of the home's, or a path that it lacks.

    This applies also to a controller without a sandbox, which has the rights of the user on its own host only.
    """
    held, grants = parent.launch, options.grants
    checkout = host_rights.workspace_of_child(parent, options.cwd, caller_cwd, paths)
    # A workspace that has just been made for the new worker has no owner yet. `check_child` tells which it is.
    may_work_there = checkout and (store.worker(checkout.owner) is None or _may_share(store, parent, checkout))
    excess = [] if may_work_there else [f"reading {options.cwd}"]
    excess += ["a worker at home"] if options.host == HOME else []
    if held.hardened:
        excess += host_rights.excess_paths(held, grants)
        excess += _excess_variables(held, grants)
        excess += [f"the MCP server {name}" for name in grants.mcp if name not in held.grants.mcp]
    else:
        named = [each for each in grants.env if "=" not in each]
        excess += _excess_variables(held, grants.model_copy(update={"env": named}))
    if excess:
        raise _refusal(excess, "on another host, you can pass on only your own workspace, variables and grants")


def check_child(
    store: Store,
    parent: Worker,
    child: Launch,
    *,
    asked: keys.Project,
    settings: Settings,
    home: Path,
    has_new_checkout: bool,
) -> None:
    """Refuse a planned launch that exceeds its controller's rights, budget or number of workers.

    `asked` holds the grants that the controller's flags ask for. Those of the user's own config are not compared.
    """
    _check_worker_limits(store, parent, settings.config)
    _check_budget_can_hold(store.worker_of_spawn(parent.spawn_id) or parent, child)
    held = _with_delegated_profile(parent.launch)
    child = _with_delegated_profile(child)
    elsewhere = host_rights.excess_placement(
        parent, child, asked=asked, config=settings.config, has_new_checkout=has_new_checkout
    )
    if elsewhere:
        raise _refusal(elsewhere, "leave out --host and --host-label, or ask your manager to start that worker")
    excess = list(_excess_scope(held, child))
    if checkout := child.checkout:
        if has_new_checkout or _may_share(store, parent, checkout):
            # A private workspace shows no more of the user's files than the controller's own folder does.
            child = child.model_copy(update={"cwd": held.cwd})
        else:
            excess.append(f"the workspace of {checkout.owner}")
    if (held.hardened or held.placement) and child.role_policy.has_secrets and child.role != held.role:
        excess.append(f"the variables of the role {child.role}")
    if held.placement:
        excess += _excess_profile_secrets(held, child, settings)
    if held.hardened:
        own = _Rights(held, settings.permission(held.permission_profile))
        wanted = _Rights(child, settings.permission(child.permission_profile))
        excess += _excess_profile(own.profile, wanted.profile)
        if held.placement is None:  # `check_request` has compared a remote controller's paths.
            excess += _excess_paths(held, child, asked=asked, home=home)
            excess += _excess_sockets(child, asked)
        excess += _excess_variables(held, asked)
        excess += _excess_network(own, wanted, asked)
    if excess:
        hint = f"give it at most what you have: --permission-profile {held.permission_profile} --network {held.network}"
        raise _refusal(excess, hint)


def check_grant(
    parent: Worker, child: Launch, *, asked: keys.Project, opens_network: bool, settings: Settings, home: Path
) -> None:
    """Refuse a grant to a live worker that exceeds its controller's rights. Call `check_request` first.

    `child` is the worker's widened launch, with only the grants that the controller has named.
    """
    held = _with_delegated_profile(parent.launch)
    excess = host_rights.excess_grant(parent, child, asked=asked)
    if held.hardened and not (held.placement or child.placement):
        # The worker's own folder was checked at its spawn.
        excess += _excess_paths(held, child.model_copy(update={"cwd": held.cwd}), asked=asked, home=home)
        excess += _excess_sockets(child, asked)
    if held.hardened and (opens_network or asked.allow_hosts):
        own = _Rights(held, settings.permission(held.permission_profile))
        excess += _excess_network(own, _Rights(child, settings.permission(child.permission_profile)), asked)
    if excess:
        raise _refusal(excess, "ask your manager to grant it")


class _Reach:
    """Knows which of the host's folders a sandboxed controller may ask about. It reads files, but no record."""

    def __init__(self, held: Launch, *, caller_cwd: str | None, env: Mapping[str, str], paths: FleetPaths) -> None:
        self._scope = held.scope
        self._sockets = held.grants.sockets
        self._paths = paths
        self._home = user_home(env)
        self._cwd = caller_cwd or held.cwd
        profile = load(paths.config, env).permission(held.permission_profile)
        self._bounds = bounds(profile, env, paths)
        self._readable = [_root_of(held.cwd, self._home), *map(Path, held.grants.read), *map(Path, held.grants.write)]

    def look_at(self, options: SpawnOptions) -> _AskedPaths:
        """Check the folder and the granted paths of a request."""
        folder = options.cwd or "."
        grants = (("reading", options.grants.read), ("writing", options.grants.write))
        excess = [f"{verb} {path}" for verb, granted in grants for path in granted if not self._may_read(path)]
        # A link is not followed here, since the controller could change it before the spawn resolves it again.
        asked_sockets = (written.removeprefix("unix://") for written in options.grants.sockets)
        excess += [f"the socket {path}" for path in asked_sockets if path not in self._sockets]
        if self._may_read(folder):
            return _AskedPaths(may_use_folder=True, workspace_owner=None, excess_grants=excess)
        path = self._resolved(folder)
        if checkout := checkout_at(path, self._paths):
            return _AskedPaths(may_use_folder=False, workspace_owner=checkout.owner, excess_grants=excess)
        is_a_project = self._scope == "cluster_controller" and _is_in_a_project(path, self._home)
        may_use = is_a_project and not self._bounds.objection(path, is_workspace=True)
        return _AskedPaths(may_use_folder=may_use, workspace_owner=None, excess_grants=excess)

    def _may_read(self, written: str) -> bool:
        """Return whether the controller can read a path itself."""
        path = self._resolved(written)
        is_private_workspace = checkout_at(path, self._paths) is not None
        if not _is_within(path, self._readable):
            return False
        # A folder that it can read may have hidden ones inside it.
        return is_private_workspace or not self._bounds.objection(path, is_workspace=True)

    def _resolved(self, written: str) -> Path:
        if "\0" in written or "\0" in self._cwd:
            raise FleetError(ErrorCode.USAGE, "a path cannot hold a NUL character", "check the path")
        return Path(os.path.realpath(Path(self._cwd, expand([written], self._home)[0])))


def _refusal(excess: list[str], hint: str) -> FleetError:
    return FleetError(ErrorCode.FORBIDDEN, f"cannot give a worker what you lack yourself: {'; '.join(excess)}", hint)


def _check_worker_limits(store: Store, parent: Worker, config: keys.Config) -> None:
    limits = config.controllers
    depth = len(list(controllers_of(store, parent))) + 1
    if depth > limits.max_depth:
        problem = f"cannot spawn: controllers may be nested only {limits.max_depth} deep"
        raise FleetError(ErrorCode.TOO_MANY_WORKERS, problem, "do this part yourself")
    if len(store.workers_of(parent)) >= limits.max_workers:
        problem = f"cannot spawn: a controller may have only {limits.max_workers} live workers"
        raise FleetError(ErrorCode.TOO_MANY_WORKERS, problem, "stop one that has finished")


def _check_budget_can_hold(parent: Worker, child: Launch) -> None:
    if parent.over_budget:
        problem = f"cannot spawn: {parent.id} has used up its budget of {parent.over_budget}"
        raise FleetError(ErrorCode.BUDGET, problem, "end your turn, and report to your manager")
    if parent.launch.budget.cost and child.capabilities.usage == "partial":
        problem = f"cannot spawn: {child.title} does not report all that it uses, so your --max-cost would not hold"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "choose another harness with --harness")


def _with_delegated_profile(launch: Launch) -> Launch:
    """Return a launch with the most that it may hand on, which for a read-only controller may be more than it uses."""
    if launch.delegates is None:
        return launch
    return launch.model_copy(update={"permission_profile": launch.delegates, "writes": True})


def _may_share(store: Store, parent: Worker, checkout: Checkout) -> bool:
    """Return whether a private workspace is the controller's own, or belongs to a worker that it manages."""
    if parent.launch.checkout and parent.launch.checkout.id == checkout.id:
        return True
    owner = store.worker(checkout.owner)
    return owner is not None and manages(store, Principal(parent.id, parent), owner)


def _excess_scope(held: Launch, child: Launch) -> Iterator[str]:
    if SCOPES.index(child.scope) > SCOPES.index(held.scope):
        yield f"the scope {child.scope}"
    if held.scope == "project_controller" and child.repository != held.repository:
        yield f"a workspace outside {held.cwd}"


def _excess_profile(own: PermissionProfile, wanted: PermissionProfile) -> list[str]:
    more_paths = (
        set(wanted.readable_paths) - set(own.readable_paths)
        or set(wanted.writable_paths) - set(own.writable_paths)
        or set(own.inaccessible_paths) - set(wanted.inaccessible_paths)
    )
    other_values = [value for _, value in wanted.environment.items() - own.environment.items()]
    more_variables = (
        any(not value.startswith("~/") for value in other_values)  # A path in the worker's own home is no secret.
        or set(wanted.pass_env) - set(own.pass_env)
        or set(wanted.path_env) - set(own.path_env)
    )
    is_excess = {
        "life without a sandbox": not wanted.hardened,
        "a writable workspace": wanted.workspace == "read-write" and own.workspace != "read-write",
        "writable git metadata": wanted.git == "full" and own.git != "full",
        "more paths": more_paths,
        "more variables": more_variables,
    }
    return [f"{right} ({wanted.name})" for right, is_more in is_excess.items() if is_more]


def _excess_profile_secrets(held: Launch, child: Launch, settings: Settings) -> Iterator[str]:
    """Name each profile of a remote controller's child that would send a host a secret from the home's config."""
    if child.profile != held.profile and secrets_in_variables(settings.profile(child.profile).env):
        yield f"the variables of the launch profile {child.profile}"
    is_other_profile = child.permission_profile != held.permission_profile
    if is_other_profile and secrets_in_variables(settings.permission(child.permission_profile).environment):
        yield f"the variables of the permission profile {child.permission_profile}"


def _excess_paths(held: Launch, child: Launch, *, asked: keys.Project, home: Path) -> Iterator[str]:
    writable = [Path(path) for path in held.grants.write]
    if held.writes:
        writable.append(Path(held.cwd))
    readable = [*writable, *map(Path, held.grants.read), _root_of(held.cwd, home)]
    if held.scope != "cluster_controller" or not _is_in_a_project(Path(child.cwd), home):
        if not _is_within(_root_of(child.cwd, home), readable):
            yield f"reading {child.cwd}"
        elif child.writes and held.writes and not _is_within(Path(child.cwd), writable):
            yield f"writing {child.cwd}"
    for verb, written, granted, own in (
        ("reading", asked.read, child.grants.read, readable),
        ("writing", asked.write, child.grants.write, writable),
    ):
        # A launch's grants end with the paths that its flags named, resolved.
        for path in granted[len(granted) - len(written) :]:
            if not _is_within(Path(path), own):
                yield f"{verb} {path}"


def _excess_sockets(child: Launch, asked: keys.Project) -> list[str]:
    """Name each of the controller's own sockets that has been replaced with a link, and so has led to another."""
    paths = (written.removeprefix("unix://") for written in asked.sockets)
    return [f"the socket that {path} now leads to" for path in paths if path not in child.grants.sockets]


def _excess_variables(held: Launch, asked: keys.Project) -> list[str]:
    return [f"the variable {each.partition('=')[0]}" for each in asked.env if each not in held.grants.variables]


def _excess_network(own: _Rights, wanted: _Rights, asked: keys.Project) -> Iterator[str]:
    if NETWORKS.index(wanted.launch.network) > NETWORKS.index(own.launch.network):
        yield f"the network mode {wanted.launch.network}"
    elif wanted.launch.network == own.launch.network == "allowlist":
        allowed = set(map(host_and_port, (*own.profile.allow_hosts, *own.launch.grants.hosts)))
        for written in (*wanted.profile.allow_hosts, *asked.allow_hosts):
            host, port = host_and_port(written)
            if (host, port) not in allowed and (host, 0) not in allowed:  # The port 0 stands for a host without one.
                yield f"the host {written}"
        if wanted.profile.allow_registries and not own.profile.allow_registries:
            yield "the package registries"


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _root_of(folder: str, home: Path) -> Path:
    """Return the top of a folder's repository, all of which a worker there can read, or else the folder itself."""
    repository = find_repository(Path(folder), home)
    return repository.root if repository else Path(folder)


def _is_in_a_project(folder: Path, home: Path) -> bool:
    """Return whether a folder is in a repository that a cluster controller may use.

    A clone in a dot-folder is one of the user's tools, and not a project.
    """
    try:
        repository = find_repository(folder, home)
    except OSError:
        return False  # The error would tell the controller that the folder exists.
    return repository is not None and not any(part.startswith(".") for part in repository.root.parts)
