"""All that we run in a workspace that a worker has had. It wrote git's config and hooks there, so each is sandboxed."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import shlex
import stat
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fleet.config.keys import Project
from fleet.credentials import environment
from fleet.entry_points import Script
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts, role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Check, Work, Workspace
from fleet.roles.model import Role
from fleet.routing.route import SpawnOptions
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import NO_HARNESS
from fleet.workers import utility_sandbox
from fleet.workers.core import Core
from fleet.workspaces import landed, restore, source
from fleet.workspaces.git import Git

_LOOK_SECONDS = 300
_PROMPT_CHARS = 60_000
DIFF_BYTES = 16 * 2**20


class Snapshot(NamedTuple):
    row: Workspace
    work: Work
    diff: str


def sandbox(
    core: Core, folder: str, like: Worker | Workspace | None, env: Mapping[str, str]
) -> contextlib.AbstractAsyncContextManager[utility_sandbox.UtilitySandbox]:
    """With the rights that the worker had, and its role's variables and hooks. A trusted one's is a builder's."""
    role, grants, profile, network = Role(), Project(), DEFAULT_PERMISSION_PROFILE, None
    if isinstance(like, Workspace):
        profile, network = like.permission_profile, like.network
    elif like:
        launch, kept, granted = like.launch, role_setup.load_saved_role(core.paths, like), {}
        profile, network = launch.permission_profile if launch.hardened else DEFAULT_PERMISSION_PROFILE, launch.network
        hooks = {
            phase: kept.hooks.get(phase, []) for phase in ("before_complete", "before_reintegration", "on_merge_commit")
        }
        role = Role(env=kept.env, shell_rc=kept.shell_rc, hooks=hooks)
        with contextlib.suppress(OSError):  # They go when it ends.
            granted = environment.saved_environment(core.paths, like.spawn_id, "granted")
        grants = Project.model_construct(
            read=list(filter(os.path.exists, launch.grants.read)),
            write=[path for path in launch.grants.write if os.path.exists(path) and path != launch.cwd],
            env=[f"{name}={value}" for name, value in granted.items()],
            allow_hosts=launch.grants.hosts if network == "allowlist" else [],
        )
    options = SpawnOptions(
        harness=NO_HARNESS.name,
        permission_profile=profile,
        network=network,
        cwd=folder,
        kept_role=role,
        grants=grants,
        is_utility=True,
    )
    return utility_sandbox.utility_sandbox(core, options, env)


async def check(box: utility_sandbox.UtilitySandbox, command: str, seconds: float) -> Check:
    try:
        exit_code, output = await box.run(role_setup.in_bash(command), seconds)
    except FleetError as error:
        if error.code != ErrorCode.TIMEOUT:
            raise
        exit_code, output = 124, f"it did not end in {seconds:g} s"
    return Check(command=command, exit_code=exit_code, output=output)


async def run_hooks(box: utility_sandbox.UtilitySandbox, role: Role, phase: str) -> str | None:
    """What went wrong, if anything did."""
    if not (hooks := role.hooks.get(phase)):
        return None
    command = shlex.join([*await box.hook_command(), phase])
    tried = await box.run(command, sum(hook.timeout for hook in hooks) + 10)
    return tried.output.strip() or f"a {phase} hook failed" if tried.exit_code else None


async def snapshot(
    core: Core, workspace_id: str, env: Mapping[str, str], *, diff: bool = False, fetch: bool = False
) -> Snapshot:
    """Read a workspace, and bring its record up to date. With `fetch`, its snapshot goes into the user's repository."""
    async with restore.lock(workspace_id):
        return await snapshot_under_lock(core, workspace_id, env, diff=diff, fetch=fetch)


async def snapshot_under_lock(
    core: Core, workspace_id: str, env: Mapping[str, str], *, diff: bool = False, fetch: bool = False
) -> Snapshot:
    """Do as `look` does, for a caller that already holds the workspace's lock."""
    table = core.records.store.workspaces
    if (row := table.get(workspace_id)) is None:
        raise FleetError(ErrorCode.NO_FOLDER, "the workspace has been deleted meanwhile")
    try:
        git = source.source_git(row.checkout, env)
        if row.work and restore.is_released(core, row) and not (diff or fetch):
            work, text = row.work, ""
        else:
            await restore.restore(core, row.id, env)
            work, text = await _read(core, row, git, env, diff=diff, fetch=fetch)
        row_now = table.get(row.id) or row
        is_undone = work.tree in row_now.landed_trees and not await asyncio.to_thread(
            landed.still_has, git, row_now, work
        )
    except (FleetError, OSError, ValueError) as error:
        raise await _failed_look(core, row, error, env) from None
    if table.get(row.id) is None:
        raise FleetError(ErrorCode.NO_FOLDER, f"the workspace of {row.group_key} has been deleted meanwhile")
    return Snapshot(
        core.records.workspaces.save_snapshot(row, problem=None, work=work, is_undone=is_undone), work, text
    )


async def _read(
    core: Core, row: Workspace, git: Git, env: Mapping[str, str], *, diff: bool, fetch: bool
) -> tuple[Work, str]:
    """Run the snapshot program in a sandbox, and return its report and the diff."""
    snapshot, commit = row.merged or (None, None)
    is_merged = commit is not None and await asyncio.to_thread(landed.is_on_a_branch, git, commit)
    request = {
        "bases": row.bases,
        "landed": [snapshot] if is_merged else [],
        "made_ns": checkouts.facts_file(core.paths, row.id).stat().st_mtime_ns,
        "wants_diff": diff,
        "wants_bundle": fetch,
    }
    # The report is only as good as the git that makes it, so that must not be one from the project's own folders.
    async with _reader(core, row, {**env, "PATH": git.env["PATH"]}) as box:
        command = shlex.join([*await core.runner.script_command(Script.SNAPSHOT), json.dumps(request)])
        exit_code, output = await box.run(command, _LOOK_SECONDS)
        if exit_code:
            raise FleetError(
                ErrorCode.GIT, output.strip()[-500:], f"look at it with `agent_fleet shell {row.group_key}`"
            )
        folder = await box.end()
        with _left(folder / "work.json") as file:
            work = Work.model_validate_json(file.read(2**20))
        text = ""
        if diff:
            with _left(folder / "diff") as file:
                text = file.read(DIFF_BYTES).decode(errors="replace")
        if fetch and work.snapshot != work.since:
            await asyncio.to_thread(_fetch, git, row.id, folder / "bundle", work)
    return work, text


async def _failed_look(core: Core, row: Workspace, error: Exception, env: Mapping[str, str]) -> FleetError:
    """Record why a workspace could not be read, and return the error for the caller."""
    try:
        await asyncio.to_thread(source.check_is_the_same, row.checkout, env)
    except FleetError as moved:
        error = moved
    if core.records.store.workspaces.get(row.id):
        core.records.workspaces.save_snapshot(row, problem=str(error)[:500])
    if isinstance(error, FleetError) and error.code == ErrorCode.REPOSITORY_MOVED:
        return error
    why, hint = (error.code, error.hint) if isinstance(error, FleetError) else (ErrorCode.GIT, "")
    return FleetError(why, f"cannot read the workspace {row.checkout.root}: {error}", hint)


def excerpt(seen: Snapshot) -> str:
    """The diff, for a prompt."""
    more = f"\n[Cut. For all of it: `git diff {seen.work.since}`, and `git status` for the new files.]"
    return seen.diff[:_PROMPT_CHARS] + more * (len(seen.diff) > _PROMPT_CHARS) or "It has changed nothing."


async def offer_base(core: Core, row: Workspace, target: str, commit: str, env: Mapping[str, str]) -> None:
    """Move the workspace's `origin/TARGET`, for its worker to merge."""
    git = source.source_git(row.checkout, env)
    await asyncio.to_thread(git.pin, row.id, commit)
    await asyncio.to_thread(git.fetch_files_of, commit)
    core.records.store.workspaces.update(row.id, bases=[*(base for base in row.bases if base != commit), commit])
    async with sandbox(core, row.checkout.root, row, env) as box:
        exit_code, output = await box.run(shlex.join(["git", "update-ref", f"refs/remotes/origin/{target}", commit]))
    if exit_code:
        message = f"cannot give the workspace the new tip of {target}: {output.strip()[-500:]}"
        raise FleetError(ErrorCode.GIT, message, f"look at it with `agent_fleet shell {row.group_key}`")


@contextlib.asynccontextmanager
async def _reader(core: Core, row: Workspace, env: Mapping[str, str]) -> AsyncIterator[utility_sandbox.UtilitySandbox]:
    closed = {"permission_profile": "review-readonly", "network": "open" if row.network == "open" else "none"}
    async with sandbox(core, row.checkout.root, row.model_copy(update=closed), env) as box:
        yield box


def _left(path: Path) -> BinaryIO:
    """A file that a sandbox has left. Unbuffered, so that a child process reads on from where we stopped."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError(f"its {path.name} is not a plain file")
    return open(path, "rb", buffering=0)


def _fetch(git: Git, workspace_id: str, bundle: Path, work: Work) -> None:
    """Not `git fetch`, which checks the objects of a bundle only from 2.46 on."""
    with _left(bundle) as file:
        file.seek(file.read(4096).index(b"\n\n") + 2)
        git("index-pack", "--strict", "--stdin", given=file)
    if git.commit_of(work.snapshot) != work.snapshot or git("rev-parse", f"{work.snapshot}^{{tree}}") != work.tree:
        raise ValueError("its bundle does not hold the work that it reported")
    git.pin(workspace_id, work.snapshot)
