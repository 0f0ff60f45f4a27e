"""Who may do what to whom. Outside a sandbox this prevents mistakes; for a worker it is a boundary."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.config import keys
from fleet.config.values import host_and_port
from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import checkout_at
from fleet.launch.resolve import bounds
from fleet.manifest.model import Command
from fleet.model.enumerations import NETWORKS
from fleet.model.launch import Launch
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, expand, user_home
from fleet.routing.route import SpawnOptions
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings import load as settings
from fleet.settings.load import Settings
from fleet.store.database import Store
from fleet.wire import OPERATOR, SCOPES


def may_use(worker: Worker, command: Command) -> bool:
    """Return whether a worker's scope, launch profile and role all allow it a command."""
    launch, role_policy = worker.launch, worker.launch.role_policy
    scopes = ("worker",) if launch.scope == "worker" else ("worker", "controller")
    if not launch.has_tools or command.scope not in scopes or command.where == "here":
        return False
    if role_policy.commands is not None and command.name not in role_policy.commands and not command.hidden:
        return False
    # A worker has these families only if its role or its job gives them.
    given = {
        "memory": bool(role_policy.memory),
        "skill": "load_skill" in role_policy.tool_aliases,
        "pipeline": bool(launch.job),
    }
    return given.get(command.name.split()[0], True)


def controllers_of(store: Store, worker: Worker) -> Iterator[Worker]:
    """Its manager if that is a worker, then that one's, and so on."""
    seen = {worker.mailbox}
    while worker.parent and worker.parent not in seen and (parent := store.worker_of_mailbox(worker.parent)):
        seen.add(worker.parent)
        yield (worker := parent)


def manages(store: Store, caller: Principal, worker: Worker) -> bool:
    return caller.is_operator or any(
        w.manager_mailbox == caller.mailbox for w in (worker, *controllers_of(store, worker))
    )


def are_teammates(one: Worker, other: Worker) -> bool:
    """The operator's workers have nothing to do with each other, unless they share a repository."""
    related = one.manager_mailbox != OPERATOR or one.launch.repository == other.launch.repository
    return one.id != other.id and one.manager_mailbox == other.manager_mailbox and related


def check_manages(store: Store, caller: Principal, worker: Worker, verb: str) -> None:
    if manages(store, caller, worker):
        return
    if caller.worker:  # It may not learn who the other managers are.
        raise FleetError(ErrorCode.NOT_YOURS, f"cannot {verb} {worker.id}: you are not its manager", "ask your manager")
    hint = f"take it over first: agent_fleet adopt {worker.id}"
    raise FleetError(ErrorCode.NOT_YOURS, f"cannot {verb} {worker.id}: its manager is {worker.manager}", hint)


def check_request(
    store: Store,
    parent: Worker,
    options: SpawnOptions,
    caller_cwd: str | None,
    env: Mapping[str, str],
    paths: FleetPaths,
) -> None:
    """Refuse a sandboxed controller's request if it names a path or a variable that the controller lacks.

    Call this before anything looks at the host. The error is the same whether the path or variable exists or not.
    """
    held = parent.launch
    if not held.hardened:
        return
    reach = _Reach(store, parent, caller_cwd, env, paths)
    excess = [] if reach.may_work_in(options.cwd or ".") else [f"reading {options.cwd or caller_cwd}"]
    for verb, granted in (("reading", options.grants.read), ("writing", options.grants.write)):
        excess += [f"{verb} {path}" for path in granted if not reach.may_read(path)]
    excess += [
        f"the variable {each.partition('=')[0]}" for each in options.grants.env if each not in held.grants.variables
    ]
    if excess:
        hint = f"name only your own variables, and paths that you can read, such as {held.cwd}"
        raise FleetError(ErrorCode.FORBIDDEN, f"cannot give a worker what you lack yourself: {'; '.join(excess)}", hint)


class _Reach:
    """The host's folders that a sandboxed controller may ask about."""

    def __init__(
        self, store: Store, controller: Worker, caller_cwd: str | None, env: Mapping[str, str], paths: FleetPaths
    ) -> None:
        self._store, self._controller, self._paths = store, controller, paths
        held = controller.launch
        self._home, self._cwd = user_home(env), caller_cwd or held.cwd
        own = settings.load(paths.config, env).permission(held.permission_profile)
        self._bounds = bounds(own, env, paths)
        repository = find_repository(Path(held.cwd), self._home)
        granted = map(Path, (*held.grants.read, *held.grants.write))
        self._readable = [repository.root if repository else Path(held.cwd), *granted]

    def may_read(self, written: str) -> bool:
        path = self._resolved(written)
        if checkout_at(path, self._paths):
            return any(map(path.is_relative_to, self._readable))
        # A folder that it can read may have hidden ones inside it.
        return any(map(path.is_relative_to, self._readable)) and not self._bounds.objection(path, is_workspace=True)

    def may_work_in(self, written: str) -> bool:
        if self.may_read(written):
            return True
        path, controller = self._resolved(written), self._controller
        if checkout := checkout_at(path, self._paths):
            owner = self._store.worker(checkout.owner)
            # A workspace that has just been made for the new worker has no owner yet. `check_child` tells which it is.
            return owner is None or manages(self._store, Principal(controller.id, controller), owner)
        is_a_project = controller.launch.scope == "cluster_controller" and _is_in_a_project(path, self._home)
        return is_a_project and not self._bounds.objection(path, is_workspace=True)

    def _resolved(self, written: str) -> Path:
        if "\0" in written or "\0" in self._cwd:
            raise FleetError(ErrorCode.USAGE, "a path cannot hold a NUL character", "check the path")
        return Path(os.path.realpath(Path(self._cwd, expand([written], self._home)[0])))


def _is_in_a_project(folder: Path, home: Path) -> bool:
    """Every project is a cluster controller's. A clone in a dot-folder is a tool of the user's, and no project."""
    try:
        repository = find_repository(folder, home)
    except OSError:
        return False  # The error would tell the controller that the folder exists.
    return repository is not None and not any(part.startswith(".") for part in repository.root.parts)


def check_child(
    store: Store,
    parent: Worker,
    child: Launch,
    asked: keys.Project,
    settings: Settings,
    home: Path,
    has_new_checkout: bool,
) -> None:
    """No one can grant more than they hold. What the user's own config gives a project is no grant of theirs."""
    limits, held = settings.config.controllers, parent.launch
    if len(list(controllers_of(store, parent))) + 1 > limits.max_depth:
        message = f"cannot spawn: controllers may be nested only {limits.max_depth} deep"
        raise FleetError(ErrorCode.TOO_MANY_WORKERS, message, "do this part yourself")
    if len(store.workers_of(parent)) >= limits.max_workers:
        message = f"cannot spawn: a controller may have only {limits.max_workers} live workers"
        raise FleetError(ErrorCode.TOO_MANY_WORKERS, message, "stop one that has finished")
    _check_budget_can_hold(store.worker_of_spawn(parent.spawn_id) or parent, child)
    excess = [f"the scope {child.scope}"] if SCOPES.index(child.scope) > SCOPES.index(held.scope) else []
    if held.scope == "project_controller" and child.repository != held.repository:
        excess.append(f"a workspace outside {held.cwd}")
    held, child = _at_most(held), _at_most(child)
    if checkout := child.checkout:
        owner = store.worker(checkout.owner)
        is_its_own = held.checkout is not None and held.checkout.id == checkout.id
        if has_new_checkout or is_its_own or (owner and manages(store, Principal(parent.id, parent), owner)):
            child = child.model_copy(update={"cwd": held.cwd})  # It reaches no more of the user's than that does.
        else:
            excess.append(f"the workspace of {checkout.owner}")
    if held.hardened:
        if child.role_policy.has_secrets and child.role != held.role:
            excess.append(f"the variables of the role {child.role}")
        own, wanted = settings.permission(held.permission_profile), settings.permission(child.permission_profile)
        excess += [*_beyond_profile(own, wanted), *_beyond_reach(held, own, child, wanted, asked, home)]
    if excess:
        hint = f"give it at most what you have: --permission-profile {held.permission_profile} --network {held.network}"
        raise FleetError(ErrorCode.FORBIDDEN, f"cannot give a worker what you lack yourself: {'; '.join(excess)}", hint)


def _check_budget_can_hold(parent: Worker, child: Launch) -> None:
    if parent.over_budget:
        message = f"cannot spawn: {parent.id} has used up its budget of {parent.over_budget}"
        raise FleetError(ErrorCode.BUDGET, message, "end your turn, and report to your manager")
    if parent.launch.budget.cost and child.capabilities.usage != "cost":
        message = f"cannot spawn: {child.title} gives no prices, so it would not count against your --max-cost"
        raise FleetError(ErrorCode.UNSUPPORTED, message, "choose a harness that gives prices, with --harness")


def _at_most(launch: Launch) -> Launch:
    ceiling = {"permission_profile": launch.delegates, "writes": True} if launch.delegates else {}
    return launch.model_copy(update=ceiling)


def _beyond_profile(own: PermissionProfile, wanted: PermissionProfile) -> Iterator[str]:
    # A value in the worker's own home is no secret.
    variables = {name for name, value in wanted.environment.items() - own.environment.items() if value[:2] != "~/"}
    more = {
        "life without a sandbox": not wanted.hardened,
        "a writable workspace": wanted.workspace == "read-write" != own.workspace,
        "writable git metadata": wanted.git == "full" != own.git,
        "more paths": set(wanted.readable_paths) - set(own.readable_paths)
        or set(wanted.writable_paths) - set(own.writable_paths)
        or set(own.inaccessible_paths) - set(wanted.inaccessible_paths),
        "more variables": variables
        or set(wanted.pass_env) - set(own.pass_env)
        or set(wanted.path_env) - set(own.path_env),
    }
    return (f"{what} ({wanted.name})" for what, is_more in more.items() if is_more)


def _beyond_reach(
    held: Launch, own: PermissionProfile, child: Launch, wanted: PermissionProfile, asked: keys.Project, home: Path
) -> Iterator[str]:
    def root(workspace: str) -> Path | None:
        return (repository := find_repository(Path(workspace), home)) and repository.root

    writable = [Path(path) for path in (*held.grants.write, *([held.cwd] if held.writes else []))]
    readable = [*writable, *map(Path, held.grants.read), root(held.cwd) or Path(held.cwd)]
    if held.scope != "cluster_controller" or not _is_in_a_project(Path(child.cwd), home):
        if not any(map((root(child.cwd) or Path(child.cwd)).is_relative_to, readable)):
            yield f"reading {child.cwd}"
        elif child.writes and held.writes and not any(map(Path(child.cwd).is_relative_to, writable)):
            yield f"writing {child.cwd}"
    # The flags' paths come last in a launch's grants, resolved.
    for verb, count, paths, mine in (
        ("reading", len(asked.read), child.grants.read, readable),
        ("writing", len(asked.write), child.grants.write, writable),
    ):
        yield from (
            f"{verb} {path}" for path in paths[len(paths) - count :] if not any(map(Path(path).is_relative_to, mine))
        )
    yield from (f"the variable {each.partition('=')[0]}" for each in asked.env if each not in held.grants.variables)
    if NETWORKS.index(child.network) > NETWORKS.index(held.network):
        yield f"the network mode {child.network}"
    elif child.network == held.network == "allowlist":
        hosts = set(map(host_and_port, (*own.allow_hosts, *held.grants.hosts)))
        for written in (*wanted.allow_hosts, *asked.allow_hosts):
            if not {host_and_port(written), (host_and_port(written)[0], 0)} & hosts:
                yield f"the host {written}"
        if wanted.allow_registries and not own.allow_registries:
            yield "the package registries"
