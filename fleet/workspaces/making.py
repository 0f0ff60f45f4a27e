"""Giving a spawn its workspace: a new private one, or another worker's to review."""

from __future__ import annotations

import asyncio
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fleet.errors import FleetError
from fleet.paths import delete_tree, user_home, write_atomically
from fleet.roles.landing import rules
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.store.records import PORTS_EACH, Checkout, Worker
from fleet.store.workspaces import Workspace
from fleet.workers import admission, checkouts
from fleet.workers.launch import Planned
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import clone, keeping
from fleet.workspaces.git import Git

# Below those that the kernel hands out by itself.
_PORTS = range(20_000, 32_760, PORTS_EACH)


async def admit(fleet: Supervisor, spawn: admission.Spawn, worktree: bool | None, base: str | None) -> Worker:
    """As `admission.admit`. With `worktree` None, the project's entry in the config decides."""
    ledger, store = fleet.ledger, fleet.ledger.store
    if already := store.worker_of_spawn(spawn.spawn_id):
        return already
    earlier = store.worker(spawn.worker_id) if spawn.worker_id else None
    is_default = worktree is None and any(each.worktree for each in fleet.policy.config.projects.values())
    if not (worktree or is_default or (earlier and earlier.owns_checkout)):
        return admission.admit(ledger, fleet.home, spawn)
    planned = admission.plan(ledger, fleet.home, spawn)
    if planned.resumes and (base or (worktree and not planned.launch.checkout)):
        message = f"cannot give {spawn.worker_id} a new workspace: it resumes its conversation, in {planned.launch.cwd}"
        raise FleetError("usage", message, "add --fresh, or choose another id")
    if earlier and not planned.resumes and planned.launch.checkout != earlier.launch.checkout:
        await keeping.dispose_of(fleet, earlier, spawn.env, discard=False)
        planned = admission.plan(ledger, fleet.home, spawn)
    if planned.resumes or not (worktree or (is_default and wants_one(planned))):
        return admission.admit(ledger, fleet.home, spawn)
    if fleet.home.is_temporary:
        message = "--ephemeral would delete a private workspace, and the work in it"
        raise FleetError("usage", message, "leave --ephemeral out, or work in place with --no-worktree")

    worker_id = spawn.worker_id or admission.new_id(ledger, planned.launch.harness)
    if (parent := spawn.caller.worker) and planned.launch.repository != parent.launch.repository:
        raise FleetError("forbidden", "a worker can make a private workspace only of its own repository", "")
    folder, warnings = await make_for(fleet, spawn.spawn_id, worker_id, planned, base, spawn.env)
    spawn = spawn._replace(worker_id=worker_id, wishes=replace(spawn.wishes, cwd=folder), warnings=warnings)
    try:
        return admission.admit(ledger, fleet.home, spawn)
    except FleetError:
        await keeping.delete(fleet, store.workspaces[spawn.spawn_id], spawn.env)
        raise


def wants_one(planned: Planned) -> bool:
    return bool(planned.project.worktree) and planned.launch.writes and not planned.launch.checkout


async def make_for(
    fleet: Supervisor, workspace_id: str, owner: str, planned: Planned, base: str | None, env: Mapping[str, str]
) -> tuple[str, list[str]]:
    """Returns the folder in it to work in, and warnings."""
    launch, home = planned.launch, fleet.home
    rules(planned.role)  # A mistake there is better found before the work than after it.
    here = checkouts.in_source(Path(launch.cwd), home)
    if (repository := find_repository(here, user_home(env))) is None:
        message = f"cannot make a private workspace of {here}: it is not in a git repository"
        raise FleetError("bad_workspace", message, "run `git init` and commit, or leave --worktree out")
    base = base or (launch.checkout and launch.checkout.target) or None
    source = Git(launch.checkout.source if launch.checkout else repository.root, env)
    commit, target, branch = await asyncio.to_thread(_starting_point, source, base, owner)
    facts = {"source": str(source.folder), "repository": launch.repository, "base": commit, "target": target}
    checkout = Checkout.model_validate({"id": workspace_id, "owner": owner, "root": "", "branch": branch, **facts})
    profile = launch.permission_profile if launch.hardened else DEFAULT_PERMISSION_PROFILE
    row = Workspace(
        id=workspace_id,
        checkout=checkout,
        made_at=0,
        permission_profile=profile,
        network=launch.network,
        bases=[commit],
    )
    row, warnings = await make(fleet, row, planned.role.git_remotes, planned.project.copy_files, env)
    changed = await asyncio.to_thread(source, "status", "--porcelain", "-uno", "--ignore-submodules")
    if changed and base is None:
        warnings.append(
            f"the workspace starts from your last commit, without the uncommitted changes in {source.folder}"
        )
    folder = row.checkout.root / here.relative_to(source.folder)
    return str(folder if folder.is_dir() and folder.resolve() == folder else row.checkout.root), warnings


async def make(
    fleet: Supervisor, row: Workspace, remotes: Mapping[str, str], copies: list[str], env: Mapping[str, str]
) -> tuple[Workspace, list[str]]:
    """The row comes first and the file of facts last: until that is there, no worker can be put in it."""
    table, checkout, folder = fleet.ledger.store.workspaces, row.checkout, fleet.home.workspaces / row.id
    if (earlier := table.get(row.id)) and checkouts.facts_file(fleet.home, row.id).exists():
        return earlier, []
    taken = {each.checkout.port for each in table.all() if each.id != row.id}
    if (port := next((port for port in _PORTS if port not in taken), None)) is None:
        raise FleetError("too_many_workers", f"there are {len(_PORTS)} private workspaces", "`agent_fleet prune` some")
    checkout.port, checkout.root, row.made_at = port, str(folder / Path(checkout.source).name), fleet.ledger.now()
    table.save(row)
    try:
        await asyncio.to_thread(delete_tree, folder)
        warnings = await asyncio.to_thread(clone.fill, checkout, remotes, copies, env)
    except (FleetError, OSError):
        await keeping.delete(fleet, row, env)
        raise
    table.save(row)
    write_atomically(checkouts.facts_file(fleet.home, row.id), checkout.model_dump_json())
    return row, warnings


def _starting_point(source: Git, base: str | None, owner: str) -> tuple[str, str | None, str]:
    """The commit, the branch that the work is meant for, and a name for its own branch that is free."""
    if (commit := source.commit_of(base or "HEAD")) is None:
        source("rev-parse", "--git-dir")
        problem = f"it has no commit {base!r}" if base else "it has no commit yet"
        hint = "name a branch, a tag or a commit with --base" if base else "commit first"
        raise FleetError("bad_workspace", f"cannot make a private workspace of {source.folder}: {problem}", hint)
    named = source.maybe("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", base) if base else None
    refs = (named, source.maybe("symbolic-ref", "--quiet", "HEAD"))
    target = next((m[1] for ref in refs if (m := re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", ref or ""))), None)
    name = "fleet/" + re.sub(r"\.(?=\.|$|lock$)", "-", owner)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return commit, target, next(each for each in names if not source.commit_of(f"refs/heads/{each}"))
