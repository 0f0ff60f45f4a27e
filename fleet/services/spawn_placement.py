"""Decides where a new worker works: in the caller's folder, in a new private workspace, or in another worker's."""

from __future__ import annotations

import asyncio
import contextlib
import os
from dataclasses import replace
from pathlib import Path

from fleet.background import in_reserved_thread
from fleet.credentials import fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import checkout_at, in_source
from fleet.launch.folders import resolve_folder
from fleet.launch.resolve import LaunchPlan
from fleet.model.launch import HOME, Launch
from fleet.model.worker import Worker
from fleet.paths import user_home
from fleet.projects import file as project_file
from fleet.projects import recipes
from fleet.services.access import Access
from fleet.settings import load as settings
from fleet.shim.redact import redact
from fleet.workers import admission
from fleet.workers.admission import SpawnRequest
from fleet.workers.core import Core
from fleet.workspaces import create, delete, project_settings, restore, snapshots
from fleet.workspaces.lookup import require_workspace


class SpawnPlacement:
    """Gives a spawn its workspace, and then admits it. This is a part of `SpawningService`."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._access = access

    async def admit(self, spawn: SpawnRequest) -> Worker:
        """Make, restore or find the workspace that a spawn asks for, and record its worker."""
        if already := self._store.worker_of_spawn(spawn.spawn_id):
            return already
        self._make_remote_folder(spawn)
        if spawn.review:
            spawn = await self._as_review(spawn, spawn.review)
        earlier = admission.earlier_worker(self._records, spawn)
        if earlier and earlier.ended_at and not spawn.fresh:
            spawn = self._for_used_id(spawn, earlier)
            if spawn.caller.worker is None or self._access.manages(spawn.caller, earlier):
                spawn = spawn.with_warnings(await restore.restore_for(self._core, earlier, spawn.env))
        project_decides = spawn.worktree is None and await self._project_may_want_workspace(spawn)
        if not (spawn.worktree or project_decides or (earlier and earlier.owns_checkout) or self._may_be_remote(spawn)):
            return await admission.admit(self._core, spawn)

        planned = await admission.plan(self._core, spawn)
        _check_resume_keeps_workspace(spawn, planned)
        needs_remote_workspace = _needs_remote_workspace(spawn, planned)
        if earlier and not planned.resumes and _workspace_id(planned.launch) != _workspace_id(earlier.launch):
            warnings = await delete.delete_owned_workspace(self._core, earlier, spawn.env, discard=False)
            spawn = spawn.with_warnings(warnings)
            planned = await admission.plan(self._core, spawn)
        by_default = project_decides and create.gets_workspace_by_default(planned)
        if not planned.resumes and (spawn.worktree or by_default or needs_remote_workspace):
            return await self._admit_in_new_workspace(spawn, planned)
        return await admission.admit(self._core, spawn)

    def _may_be_remote(self, spawn: SpawnRequest) -> bool:
        """Say whether any flag or setting could place the spawn on another host."""
        options = spawn.options
        return bool(options.host or options.host_labels) or self._core.config_cache.config.hosts.default != HOME

    def _make_remote_folder(self, spawn: SpawnRequest) -> None:
        """Make a placeholder for the folder of a remote workspace that a spawn starts from, so that it can be planned.

        Only the workspace's host knows whether the folder exists, and refuses the run if it does not.
        """
        parent = spawn.caller.worker
        for named in (".", spawn.options.cwd or "."):
            folder = Path(os.path.normpath(Path(spawn.caller_cwd or "/", named)))
            checkout = checkout_at(folder, self._core.paths)
            is_allowed = parent is None or (checkout and _workspace_id(parent.launch) == checkout.id)
            if checkout and checkout.is_remote and is_allowed:
                with contextlib.suppress(OSError, ValueError):  # Planning reports a name that cannot be a folder's.
                    folder.mkdir(parents=True, exist_ok=True)

    async def _project_may_want_workspace(self, spawn: SpawnRequest) -> bool:
        """Say whether any setting could give the spawn a private workspace. If none could, it is planned only once."""
        if any(project.worktree for project in self._core.config_cache.config.projects.values()):
            return True

        def has_project_file() -> bool:
            home = user_home(spawn.env)
            try:
                folder = resolve_folder(spawn.options.cwd, spawn.caller_cwd, home)
                return project_file.find(in_source(folder, self._core.paths), home) is not None
            except (FleetError, OSError, ValueError):
                return False  # Planning reports this, after it has checked what the caller may know.

        return await in_reserved_thread(has_project_file)

    async def _as_review(self, spawn: SpawnRequest, reviewed_id: str) -> SpawnRequest:
        """Turn a spawn into a reviewer, which reads another worker's workspace and is shown its task and its diff."""
        if spawn.caller.worker:
            reviewed = self._access.find_managed(spawn.caller, reviewed_id, "review")
        else:
            reviewed = self._records.workers.find(reviewed_id)
        workspace = require_workspace(self._store, reviewed)
        profile = spawn.options.permission_profile or "review-readonly"
        if settings.load(self._core.paths.config, spawn.env).permission(profile).workspace != "read-only":
            problem = f"a reviewer is read-only, but the permission profile {profile} can write"
            raise FleetError(ErrorCode.USAGE, problem, "leave --permission-profile out")
        snapshot = await snapshots.snapshot(self._core, workspace.id, spawn.env, diff=True)
        shown = self._records.redactor.redact(reviewed, snapshots.excerpt(snapshot))
        if workspace.checkout.is_remote:  # The home knows the secrets of the worker's host only by their fingerprints.
            known = await asyncio.to_thread(fingerprints.of_workspace, self._core.paths, workspace.id)
            shown = redact(shown, await asyncio.to_thread(set, known.find(shown.encode(errors="replace"))))
        parts = [
            spawn.task or f"Review the work of {reviewed.id}. You are in its checkout, which you can only read.",
            f"## The task of {reviewed.id}\n\n{self._store.body(reviewed.conversation.id) or '(none)'}",
            f"## Its work\n\n{shown}",
        ]
        options = replace(spawn.options, cwd=workspace.checkout.root, permission_profile=profile)
        return spawn._replace(task="\n\n".join(parts), options=options)

    def _for_used_id(self, spawn: SpawnRequest, earlier: Worker) -> SpawnRequest:
        """Adjust a spawn that reuses the id of an ended worker, so that it keeps or leaves that worker's workspace."""
        if earlier.conversation.session_id:
            if spawn.worktree is False and not spawn.review and earlier.owns_checkout:
                warning = f"--no-worktree has no effect: {earlier.id} resumes in its private workspace"
                return spawn.with_warnings([warning])
            return spawn
        if spawn.worktree is None:
            return spawn
        has_workspace = earlier.owns_checkout and checkout_at(Path(earlier.launch.cwd), self._core.paths) is not None
        if spawn.worktree and has_workspace and not (spawn.base or spawn.branch):
            return spawn._replace(worktree=None)  # It never started, and the workspace that was made for it serves.
        return spawn._replace(leaves_workspace=earlier.launch.checkout is not None)

    async def _admit_in_new_workspace(self, spawn: SpawnRequest, planned: LaunchPlan) -> Worker:
        core, parent = self._core, spawn.caller.worker
        if core.paths.is_temporary:
            problem = "--ephemeral would delete a private workspace, and the work in it"
            raise FleetError(ErrorCode.USAGE, problem, "leave --ephemeral out, or work in place with --no-worktree")
        if parent and planned.launch.repository != parent.launch.repository:
            problem = "a worker can make a private workspace only of its own repository"
            raise FleetError(ErrorCode.FORBIDDEN, problem, "")
        if parent and spawn.branch is not None:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot use --branch", "leave it out")
        worker_id = spawn.worker_id or admission.new_id(self._records, planned.launch.harness)
        folder, warnings = await create.make_for(
            core, spawn.spawn_id, owner=worker_id, planned=planned, base=spawn.base, env=spawn.env, branch=spawn.branch
        )
        options = replace(spawn.options, cwd=folder)
        if placement := planned.launch.placement:  # In its workspace, the config's default host would no longer apply.
            options = options.placed_at(placement)
        spawn = spawn._replace(worker_id=worker_id, options=options)
        warnings += await self._point_to_init(spawn, planned)
        try:
            return await admission.admit(core, spawn.with_warnings(warnings))
        except FleetError:
            await delete.delete(core, self._store.workspaces[spawn.spawn_id], spawn.env)
            raise

    async def _point_to_init(self, spawn: SpawnRequest, planned: LaunchPlan) -> list[str]:
        """Return the advice to run `init`, if the project has dependencies and no `setup`.

        Each project gets this once.
        """
        told = f"pointed to init in {planned.launch.repository}"
        if spawn.caller.worker or self._store.setting(told):
            return []
        workspace = self._store.workspaces[spawn.spawn_id]
        # The plan was made in the caller's folder, which has no settings if it is the top of a bare repository.
        project, _ = await project_settings.for_upkeep(self._core, workspace, spawn.env)
        if project.setup or "node_modules" in project.copy_files:
            return []
        source = Path(workspace.checkout.source)
        lock_file = await asyncio.to_thread(recipes.lock_file_in, [source, Path(planned.launch.cwd)])
        if lock_file is None:
            return []
        self._store.save_setting(told, "yes")
        return [
            f"this project has {lock_file.name} but no `setup`, so its workspaces start without their dependencies; "
            "`agent_fleet init` proposes one"
        ]


def _check_resume_keeps_workspace(spawn: SpawnRequest, planned: LaunchPlan) -> None:
    if planned.resumes and (spawn.base or spawn.branch or (spawn.worktree and not planned.launch.checkout)):
        problem = f"cannot give {spawn.worker_id} a new workspace: it resumes its conversation, in {planned.launch.cwd}"
        raise FleetError(ErrorCode.USAGE, problem, "add --fresh, or choose another id")


def _needs_remote_workspace(spawn: SpawnRequest, planned: LaunchPlan) -> bool:
    """Say whether a new worker needs a private workspace because it runs on another host. Refuse it if it may not."""
    launch = planned.launch
    if launch.placement is None or planned.resumes or spawn.review or (launch.checkout and launch.checkout.is_remote):
        return False
    if spawn.worktree is False:
        problem = f"a worker on another host needs a private workspace, so it cannot work in {launch.cwd} itself"
        raise FleetError(ErrorCode.USAGE, problem, "leave --no-worktree out, or run the worker here with --host home")
    return True


def _workspace_id(launch: Launch) -> str | None:
    return launch.checkout.id if launch.checkout else None
