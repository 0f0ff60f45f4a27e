"""Makes a new private workspace, with its record."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts
from fleet.launch.resolve import LaunchPlan
from fleet.model.launch import Checkout
from fleet.model.workspace import Workspace
from fleet.paths import delete_tree, user_home, write_atomically
from fleet.roles.landing import rules
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.workers.core import Core
from fleet.workspaces import bare, clone, delete, ports, project_settings, sparse, start_point
from fleet.workspaces.copy_source import Copies
from fleet.workspaces.git import Git
from fleet.workspaces.lookup import working_folder
from fleet.workspaces.remote import placeholder
from fleet.workspaces.remote.placeholder import FillInputs
from fleet.workspaces.start_point import Start


def gets_workspace_by_default(planned: LaunchPlan) -> bool:
    """Say whether a worker gets a private workspace because its project has `worktree: true`."""
    return bool(planned.project.worktree) and planned.launch.writes and not planned.launch.checkout


async def fix_start(
    core: Core, cwd: str, env: Mapping[str, str], *, base: str | None = None, target: str | None = None
) -> Start:
    """Decide what workspaces of this folder start from and land on, whatever branch the user switches to later."""
    checkout = checkouts.checkout_at(Path(cwd), core.paths)
    if checkout and not target:
        base = base or checkout.target
    source = await asyncio.to_thread(_source_of, core, cwd, env)
    return await asyncio.to_thread(start_point.resolve, source, base, target)


def _source_of(core: Core, cwd: str, env: Mapping[str, str], *, is_remote: bool = False) -> Git:
    """Return the user's own checkout for a folder, which may lie in a private workspace of it."""
    here = checkouts.in_source(Path(cwd), core.paths)
    repository = find_repository(here, user_home(env))
    if repository is None:
        message = f"cannot make a private workspace of {here}: it is not in a git repository"
        hint = "run `git init` and commit, or leave --worktree out"
        if is_remote:
            message = f"a worker on another host needs a private workspace, but {here} is not in a git repository"
            hint = "run `git init` and commit, or run the worker here with --host home"
        if (here / ".bare/HEAD").exists():
            hint = "go into one of the worktrees, or point git at the bare repository: echo 'gitdir: ./.bare' >.git"
        raise FleetError(ErrorCode.BAD_WORKSPACE, message, hint)
    checkout = checkouts.checkout_at(Path(cwd), core.paths)
    return Git(checkout.source if checkout else repository.root, env)


async def make_for(
    core: Core,
    workspace_id: str,
    owner: str,
    planned: LaunchPlan,
    base: str | Start | None,
    env: Mapping[str, str],
    *,
    is_scratch: bool = False,
    branch: str | None = None,
) -> tuple[str, list[str]]:
    """Make a worker's private workspace, and return the folder in it to work in, with any warnings.

    A job passes the `Start` that it fixed when it began. A single spawn passes its `--base`, if it has one.
    """
    launch = planned.launch
    rules(planned.role)  # A mistake in the role's landing rules is better found before the work than after it.
    here = checkouts.in_source(Path(launch.cwd), core.paths)
    source = await asyncio.to_thread(_source_of, core, launch.cwd, env, is_remote=launch.placement is not None)
    start = base if isinstance(base, Start) else await fix_start(core, launch.cwd, env, base=base)
    if not await asyncio.to_thread(source.has_working_tree):
        source = await asyncio.to_thread(bare.checkout_for, source, f"refs/heads/{start.target}")
        here = source.folder
    project = await project_settings.for_new_workspace(core, here, env, branch=start.target)
    commit = await asyncio.to_thread(start_point.commit_of, source, start.base)
    if branch is not None:
        start_point.check_branch_name(branch)
        await asyncio.to_thread(start_point.check_is_free, source, branch)
    checkout = Checkout(
        id=workspace_id,
        owner=owner,
        root="",
        source=str(source.folder),
        repository=launch.repository,
        branch=branch or await asyncio.to_thread(start_point.free_branch_name, source, owner),
        base=commit,
        target=start.target,
        is_scratch=is_scratch,
        is_remote=launch.placement is not None,
    )
    profile = launch.permission_profile if launch.hardened else DEFAULT_PERMISSION_PROFILE
    workspace = Workspace(
        id=workspace_id,
        checkout=checkout,
        made_at=0,
        placement=launch.placement,
        permission_profile=profile,
        network=launch.network,
        bases=[commit],
        subfolder=str(here.relative_to(source.folder)),
        sparse=await asyncio.to_thread(sparse.of_checkout, source),
    )
    workspace, warnings = await make(
        core, workspace, remotes=planned.role.git_remotes, copies=project.copy_files, env=env
    )
    folder = working_folder(workspace)
    if Path(folder) != Path(workspace.checkout.root, workspace.subfolder):
        warnings.append(f"{here} is not in the commit that the workspace starts from, so the worker starts at its top")
    return folder, [*warnings, *start.warnings]


async def make(
    core: Core, workspace: Workspace, *, remotes: Mapping[str, str], copies: list[str], env: Mapping[str, str]
) -> tuple[Workspace, list[str]]:
    """Give a planned workspace its folder and its ports, and return it with any warnings.

    The record is saved first, so that a cleanup finds a half-made folder. `checkout.json` is written last, since no
    worker can be put in the workspace until that file is there. A remote workspace gets only a placeholder, and is
    filled on a host when something is to run in it.
    """
    table = core.records.store.workspaces
    earlier = table.get(workspace.id)
    if earlier and checkouts.checkout_file(core.paths, workspace.id).exists():
        return earlier, []
    checkout = workspace.checkout
    folder = core.paths.workspaces / workspace.id
    checkout.port = ports.first_port([each for each in table.all() if each.id != workspace.id])
    checkout.root = str(folder / (Path(checkout.source).name.removesuffix(".git") or "repository"))
    workspace.made_at = time.time()
    table.save(workspace)
    try:
        await asyncio.to_thread(delete_tree, folder)
        warnings: list[str] = []
        if checkout.is_remote:
            inputs = FillInputs(remotes=dict(remotes), copy_patterns=copies)
            await asyncio.to_thread(placeholder.make, core.paths, workspace, checkout.base, inputs, env)
        else:
            to_copy = await asyncio.to_thread(Copies.of, copies, core.paths, env)
            warnings = await asyncio.to_thread(
                clone.fill, checkout, remotes=remotes, copies=to_copy, env=env, part=workspace.sparse
            )
        table.save(workspace)
        facts = checkouts.checkout_file(core.paths, workspace.id)
        await asyncio.to_thread(write_atomically, facts, checkout.model_dump_json())
    except Exception:
        await delete.delete(core, workspace, env)
        raise
    return workspace, warnings
