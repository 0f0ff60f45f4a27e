"""Serves `diff`, `undo`, `sync` and `checkout`, with which a person reviews and adjusts work before it lands."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import Literal

from fleet.credentials import detection, fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import user_home
from fleet.results.base import timestamp
from fleet.results.review import CheckoutResult, CheckpointView, DiffResult, SyncResult, UndoResult
from fleet.routing.options import SpawnOptions
from fleet.sandbox.git import find_repository
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.views import workspace_view
from fleet.services.workspace_reading import WorkspaceReading
from fleet.workers import admission
from fleet.workers.core import Core
from fleet.workspaces import (
    checkout_screening,
    checkpoints,
    diffing,
    project_settings,
    replacing,
    restore,
    screening,
    snapshots,
    sync,
    undo,
    user_worktree,
)
from fleet.workspaces.checkpoints import Checkpoints
from fleet.workspaces.lookup import require_workspace
from fleet.workspaces.source import source_git

_MOST_LISTED = 100


class ReviewService:
    """Serves the commands that a person uses between a worker's turns and its landing."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access

    async def diff(
        self,
        request: RequestContext,
        worker_id: str,
        *,
        paths: list[str],
        stat: bool,
        name_only: bool,
        turn: str | None,
        is_whole: bool,
        offset: int,
    ) -> WorkspaceReading[DiffResult]:
        """Return the diff of a worker's work, with a warning for whatever it leaves out. No record is changed."""
        request.require_command("diff")
        checkpoints.check_turn(turn)
        if stat and name_only:
            raise FleetError(ErrorCode.USAGE, "--stat and --name-only exclude each other", "give one of them")
        if is_whole and turn:
            raise FleetError(ErrorCode.USAGE, "--all and --turn exclude each other", "give one of them")
        worker = self._find_readable(request, worker_id)
        form = "stat" if stat else "names" if name_only else "patch"
        in_repository = [_from_the_top(path, worker, request) for path in paths]
        options = diffing.DiffOptions(form=form, paths=in_repository, turn=turn, is_whole=is_whole)
        if worker.launch.checkout is None and turn is None:
            _check_is_in_a_checkout(worker, request)
            found = await diffing.of_own_checkout(self._core, worker, options, request.env)
        else:
            workspace = require_workspace(self._store, worker)
            try:
                found = await diffing.of_workspace(self._core, workspace, options, request.env)
            except snapshots.UnreadableError as error:
                return WorkspaceReading(error, workspace.model_copy(update={"problem": error.problem}))
        warnings = list(found.warnings)
        if paths and not found.text:
            warnings.append("no change matches those paths, which start at the top of the repository")
        elif turn and not found.text:
            warnings.append(f"{'the last turn' if turn == 'last' else f'turn {turn}'} of {worker.id} changed no file")
        if len(found.text.encode()) >= snapshots.DIFF_BYTES:
            warnings.append(f"the diff is cut at {snapshots.DIFF_BYTES:,} bytes")
        text = found.text[max(0, offset) :]
        view = workspace_view(self._store, found.workspace) if found.workspace else None
        result = DiffResult(workspace=view, diff=text, warnings=warnings, conflicts=found.conflicts)
        if found.workspace and found.workspace.work:
            result.tree = found.workspace.work.tree
        return WorkspaceReading(result, None if found.is_from_checkpoint else found.workspace)

    async def undo(self, request: RequestContext, worker_id: str, *, turn: str | None, only_lists: bool) -> UndoResult:
        """Take a worker's workspace back to a checkpoint, or only list the checkpoints."""
        request.require_command("undo")
        checkpoints.check_turn(turn)
        if only_lists and turn:
            raise FleetError(ErrorCode.USAGE, "--list and --turn exclude each other", "give one of them")
        if only_lists:
            worker = self._find_readable(request, worker_id)
            await snapshots.until_checkpointed(self._core, require_workspace(self._store, worker))
            workspace = require_workspace(self._store, worker)
            views = await asyncio.to_thread(self._checkpoint_views, workspace, request)
            return UndoResult(workspace=workspace_view(self._store, workspace), checkpoints=views, warnings=[])
        worker = self._access.find_managed(request.principal, worker_id, "undo the work of")
        workspace = require_workspace(self._store, worker)
        async with replacing.between_turns(
            self._core, worker, workspace, command="undo", request_id=request.id, env=request.env
        ) as replacer:
            undone = await undo.undo(replacer, turn=turn)
        view = workspace_view(self._store, replacer.workspace)
        return UndoResult(workspace=view, summary=undone.summary, files=len(undone.paths), warnings=replacer.warnings)

    async def sync(self, request: RequestContext, worker_id: str) -> SyncResult:
        """Merge new commits into a worker's workspace, and ask the worker to merge those that conflict."""
        request.require_command("sync")
        worker = self._access.find_managed(request.principal, worker_id, "sync")
        workspace = require_workspace(self._store, worker)
        waiting = f"{worker.id} was asked to resolve that"
        if not request.as_tool:  # A manager that calls tools may have no shell.
            waiting += f". To wait for it: agent_fleet wait {worker.id}"
        if self._store.message(request.id):  # The request is repeated after a crash.
            summary = f"there is a conflict, and {waiting}"
            return SyncResult(
                outcome="sent_to_worker", summary=summary, workspace=workspace_view(self._store, workspace), warnings=[]
            )
        async with replacing.between_turns(
            self._core, worker, workspace, command="sync", request_id=request.id, env=request.env
        ) as replacer:
            synced = await sync.sync(self._core, worker, replacer, env=request.env)
        warnings = replacer.warnings
        view = workspace_view(self._store, require_workspace(self._store, worker))
        if not synced.task:
            outcome: Literal["synced", "up_to_date"] = "synced" if synced.has_merged else "up_to_date"
            return SyncResult(outcome=outcome, summary=synced.summary, workspace=view, warnings=warnings)
        try:
            await self._send(request, worker, synced.task)
        except FleetError as error:
            problem = f"{synced.summary}, and {worker.id} cannot be asked to resolve that: {error.message}"
            raise FleetError(ErrorCode.CONFLICT, problem, f"{error.hint}\nthen run `sync` again".strip()) from None
        summary = f"{synced.summary}, and {waiting}"
        return SyncResult(outcome="sent_to_worker", summary=summary, workspace=view, warnings=warnings)

    async def checkout(
        self, request: RequestContext, worker_id: str, folder: str | None, *, allow: str | None
    ) -> CheckoutResult:
        """Screen a worker's work, and make or update a worktree of the user's repository that has it."""
        request.require_command("checkout")
        allowed = screening.parse_allowances(allow)
        worker = self._access.find_visible(request.principal, worker_id)
        workspace = require_workspace(self._store, worker)
        place = None if folder is None else self._place_for_worktree(request, folder)
        project, _ = await project_settings.for_upkeep(self._core, workspace, request.env)
        allowed += project.integration.allow
        command = ["agent_fleet", "checkout", worker.id, *([str(place)] if place else [])]
        async with restore.lock(workspace.id):
            # The user's repository has the work of a released workspace already.
            fetch = not restore.is_released(self._core, workspace)
            taken = await snapshots.snapshot_under_lock(self._core, workspace.id, request.env, fetch=fetch)
            git = source_git(workspace.checkout, request.env)
            secrets = await asyncio.to_thread(fingerprints.of_workspace, self._core.paths, workspace.id)
            secrets.add(detection.secrets_in_variables(request.env))
            screened = await asyncio.to_thread(
                checkout_screening.screen,
                git,
                taken.workspace,
                taken.work,
                secrets=secrets,
                allowed=allowed,
                command=command,
            )
            made = await asyncio.to_thread(user_worktree.check_out, git, taken.workspace, taken.work, place)
        aside = [f"this is not in the worktree: {each}" for each in taken.work.aside]
        warnings = [*taken.work.warnings, *aside, *screened, *made.warnings]
        if snapshots.is_in_a_turn(self._core, taken.workspace):
            warnings.append(f"{worker.id} is still working, so this may be half of a change")
        return CheckoutResult(
            outcome=made.outcome, path=str(made.folder), branch=made.branch, commit=made.commit, warnings=warnings
        )

    def _find_readable(self, request: RequestContext, worker_id: str) -> Worker:
        if request.principal.worker:
            return self._access.find_managed(request.principal, worker_id, "read the work of")
        return self._access.find_visible(request.principal, worker_id)

    def _checkpoint_views(self, workspace: Workspace, request: RequestContext) -> list[CheckpointView]:
        log = Checkpoints(self._core.paths, workspace, source_git(workspace.checkout, request.env))
        git, views = log.git(), []
        for before, each in list(zip([log.all[0], *log.all], log.all, strict=False))[-_MOST_LISTED:]:
            files = None
            if before.state and each.state:
                is_same = before.state == each.state
                files = 0 if is_same else len(git.changed_paths(before.state.snapshot, each.state.snapshot))
            about = f"not saved: {each.problem}" if each.problem else each.about
            views.append(
                CheckpointView(turn=each.turn, kind=each.kind, at=timestamp(each.at), files=files, about=about)
            )
        return views

    async def _send(self, request: RequestContext, worker: Worker, text: str) -> None:
        """Send a worker a message. A worker that has ended is resumed with the message as its task."""
        worker = self._core.records.workers.current(worker)
        if worker.ended_at is None:
            self._core.messaging.to_worker(request.principal, request.id, worker, text)
            return
        spawn = admission.SpawnRequest(
            spawn_id=request.id,
            worker_id=worker.id,
            task=text,
            options=SpawnOptions(cwd=worker.launch.cwd),
            fresh=False,
            tethered=False,
            caller=request.principal,
            caller_cwd=worker.launch.cwd,
            env=request.env,
        )
        for warning in (await admission.admit(self._core, spawn)).warnings:
            request.warn(warning)

    def _place_for_worktree(self, request: RequestContext, folder: str) -> Path:
        if not folder.strip() or "\0" in folder or "\n" in folder:
            raise FleetError(ErrorCode.BAD_PATH, f"{folder!r} is no name for a folder", "give another, or none")
        written = user_home(request.env) / folder[2:] if folder.startswith("~/") else Path(request.cwd or "/", folder)
        place = Path(os.path.realpath(written))
        if place.is_relative_to(os.path.realpath(self._core.paths.state)):
            problem = f"{place} is in the fleet's own folder, where a worker could change the worktree's settings"
            raise FleetError(ErrorCode.BAD_PATH, problem, "give another folder, or none")
        return place


def _check_is_in_a_checkout(worker: Worker, request: RequestContext) -> None:
    folder = Path(worker.launch.cwd)
    if not folder.is_dir():
        raise FleetError(ErrorCode.NO_FOLDER, f"the folder of {worker.id}, {folder}, no longer exists", "")
    if find_repository(folder, user_home(request.env)) is None:
        problem = f"{worker.id} works in {folder}, which is in no git repository"
        raise FleetError(ErrorCode.NO_WORKSPACE, problem, "there is nothing to compare its files with")


def _from_the_top(path: str, worker: Worker, request: RequestContext) -> str:
    """Turn a path from the command line into a git pathspec that starts at the top of the repository.

    An absolute path, or one that starts with `./` or `../`, is converted. Any other is returned as it is.
    """
    if not path or "\0" in path:
        raise FleetError(ErrorCode.BAD_PATH, f"{path!r} is not a path", "leave it out")
    if not (path.startswith(("/", "./", "../")) or path in (".", "..")):
        return path
    checkout = worker.launch.checkout
    own = None if checkout else find_repository(Path(worker.launch.cwd), user_home(request.env))
    tops = [checkout.root, checkout.source] if checkout else [str(own.root) if own else worker.launch.cwd]
    whole = Path(os.path.normpath(os.path.join(request.cwd or "/", path)))
    for top in tops:
        if whole.is_relative_to(top):
            return str(whole.relative_to(top))
    if path.startswith("./") or path == ".":
        return path  # The caller is elsewhere, so this can only mean the top.
    raise FleetError(ErrorCode.BAD_PATH, f"{path} is outside the repository", "give it from the repository's top")
