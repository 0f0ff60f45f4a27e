"""Decides which commands and workers a caller may use. For a sandboxed caller, this is a security boundary."""

from __future__ import annotations

from collections.abc import Iterator

from fleet.errors import ErrorCode, FleetError
from fleet.manifest.model import Command
from fleet.model.principal import Principal
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.wire import OPERATOR


def may_use(worker: Worker, command: Command) -> bool:
    """Return whether a worker's scope, launch profile and role all allow it a command."""
    launch = worker.launch
    role_policy = launch.role_policy
    scopes = ("worker",) if launch.scope == "worker" else ("worker", "controller")
    if not launch.has_tools or command.scope not in scopes or command.where == "here":
        return False
    if role_policy.commands is not None and command.name not in role_policy.commands and not command.hidden:
        return False
    # A worker has these groups of commands only if its role or its job gives them.
    given = {
        "memory": bool(role_policy.memory),
        "skill": "load_skill" in role_policy.tool_aliases,
        "pipeline": bool(launch.job),
    }
    return given.get(command.name.split()[0], True)


def check_may_use(caller: Principal, command: Command) -> None:
    """Refuse a worker a command that it may not use. The user and the managers may use every command."""
    worker = caller.worker
    if worker and not may_use(worker, command):
        why = f"its scope is {worker.launch.scope}, and its role or launch profile may narrow that"
        raise FleetError(ErrorCode.FORBIDDEN, f"{worker.id} may not use `{command.name}`: {why}", "ask your manager")


def controllers_of(store: Store, worker: Worker) -> Iterator[Worker]:
    """Yield the controllers above a worker, starting with its own manager if that is a worker."""
    seen = {worker.mailbox}
    while worker.parent and worker.parent not in seen:
        seen.add(worker.parent)
        parent = store.worker_of_mailbox(worker.parent)
        if parent is None:
            return
        yield parent
        worker = parent


def manages(store: Store, caller: Principal, worker: Worker) -> bool:
    """Return whether the caller is the operator, the worker's manager, or a manager above that one."""
    if caller.is_operator:
        return True
    return any(each.manager_mailbox == caller.mailbox for each in (worker, *controllers_of(store, worker)))


def are_teammates(one: Worker, other: Worker) -> bool:
    """Return whether two workers have the same manager. The operator's workers must also share a repository."""
    related = one.manager_mailbox != OPERATOR or one.launch.repository == other.launch.repository
    return one.id != other.id and one.manager_mailbox == other.manager_mailbox and related


def check_manages(store: Store, caller: Principal, worker: Worker, verb: str) -> None:
    """Refuse a caller that does not manage a worker. `verb` names the refused action in the error."""
    if manages(store, caller, worker):
        return
    if caller.worker:  # It may not learn who the other managers are.
        raise FleetError(ErrorCode.NOT_YOURS, f"cannot {verb} {worker.id}: you are not its manager", "ask your manager")
    hint = f"take it over first: agent_fleet adopt {worker.id} (add --force if its manager is still running)"
    raise FleetError(ErrorCode.NOT_YOURS, f"cannot {verb} {worker.id}: its manager is {worker.manager}", hint)
