"""Replaces a workspace's HEAD and files between two turns, for `undo` and `sync`. The change can itself be undone."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from typing import BinaryIO, Literal, NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.shim.snapshot.replace import PACK_FILE, ReplaceRequest
from fleet.workers.core import Core
from fleet.workers.grant_requests import how_to_answer
from fleet.workers.host_waiting import while_reachable
from fleet.workspaces import restore, sandboxed, snapshots
from fleet.workspaces.checkpoints import Checkpoints, State
from fleet.workspaces.lookup import writes_to
from fleet.workspaces.remote import availability, saved_work
from fleet.workspaces.source import source_git

Command = Literal["undo", "sync"]


class Interrupted(NamedTuple):
    """Describes the change that a request had begun to make to a workspace when the daemon died."""

    before: State
    wanted: State
    about: str


class Replacer:
    """Carries out one undo or sync in a locked workspace. `between_turns` makes it."""

    def __init__(
        self,
        core: Core,
        taken: snapshots.Snapshot,
        log: Checkpoints,
        *,
        command: Command,
        request_id: str,
        env: Mapping[str, str],
    ) -> None:
        self.workspace = taken.workspace
        self.work = taken.work
        self.log = log
        self.warnings: list[str] = []
        self.interrupted: Interrupted | None = None
        self._core = core
        self._request_id = request_id
        self._command = command
        self._env = env

    @property
    def state(self) -> State:
        """Return the workspace's present state."""
        return State(self.work.head, self.work.snapshot)

    def save_present_state(self) -> None:
        """Make the workspace's present state its last checkpoint, and set `interrupted` if the request is a repeat.

        The checkpoint of an undo or a sync is written before the files change. After a crash it is therefore dropped
        if the files have not changed, and confirmed if they have. This method blocks.
        """
        log = self.log
        index = next((number for number, each in enumerate(log.all) if each.request == self._request_id), None)
        if index is not None:
            begun = log.all[index]
            before, wanted = log.all[index - 1].require_state(), begun.require_state()
            is_last_change = not log.lacks_a_turn and all(each.kind == "edit" for each in log.all[index + 1 :])
            is_complete = wanted.head == self.work.head and log.git().tree_of(wanted.snapshot) == self.work.tree
            if is_last_change and self.state == before:
                del log.all[index:]
            elif is_last_change and is_complete:
                del log.all[index + 1 :]
                log.set_last_state(self.state)
                self.interrupted = Interrupted(before, self.state, begun.about)
            else:
                self.interrupted = Interrupted(before, wanted, begun.about)
            log.save()
        log.note(self.work)

    async def replace(self, state: State, *, about: str) -> None:
        """Set the workspace's HEAD and files to a saved state, and record the change as a checkpoint.

        The checkpoints' repository must already have the state's git objects.
        """
        log = self.log
        # This comes first, so that a request which is repeated after a crash does not take its own work back.
        await asyncio.to_thread(log.add, self._command, state, about=about, request=self._request_id)
        try:
            await self._run(state)
        except FleetError as error:
            log.all.pop()
            await asyncio.to_thread(log.save)
            message = f"cannot {self._command} {self.workspace.checkout.owner}: {error.message}"
            raise FleetError(error.code, message, error.hint) from None
        finally:
            self._core.records.workspaces.mark_changed(self.workspace.checkout)
        taken = await snapshots.snapshot_under_lock(self._core, self.workspace.id, self._env, keep=True)
        self.workspace, self.work = taken.workspace, taken.work
        if not taken.storage_problem:
            # A snapshot makes a commit of its own for the same files.
            await asyncio.to_thread(log.set_last_state, self.state)
            await asyncio.to_thread(self._compare_with, state)

    def tell_writers(self, text: str) -> None:
        """Add a notice to the next message of each worker that writes in the workspace.

        A separate message would cost each of them a turn.
        """
        records = self._core.records
        owner = records.store.worker(self.workspace.checkout.owner)
        workers = {each.id: each for each in (*records.store.live_workers(), owner) if each}
        for worker in (each for each in workers.values() if writes_to(each, self.workspace)):
            if self.interrupted and worker.notice.endswith(text):
                continue
            with records.workers.changing(worker):
                worker.add_notice(text)
                records.history.append_transcript(worker, "state", self._command, text)

    async def _run(self, state: State) -> None:
        core, workspace = self._core, self.workspace
        if workspace.is_nowhere:  # It has no files to change, and will be filled from its saved work.
            work = await asyncio.to_thread(lambda: saved_work.of_state(workspace, state, self.log.git()))
            core.records.store.workspaces.update(workspace.id, saved_work=work)
            return
        request = ReplaceRequest(
            old_snapshot=self.work.snapshot,
            head=state.head,
            snapshot=state.snapshot,
            command=self._command,
            made_ns=checkouts.checkout_file(core.paths, workspace.id).stat().st_mtime_ns,
        )
        env = {**self._env, "PATH": source_git(workspace.checkout, self._env).env["PATH"]}
        async with sandboxed.sandbox(core, workspace.checkout.root, workspace, env) as utility:
            await utility.run("true")  # Its folders exist once it has started.
            with tempfile.TemporaryFile(dir=core.paths.state) as pack:
                await asyncio.to_thread(self._write_pack, pack, state)
                await utility.add_input(PACK_FILE, pack)
            await sandboxed.run_program(core, utility, request._asdict(), "replace", owner=workspace.checkout.owner)

    def _write_pack(self, file: BinaryIO, state: State) -> None:
        """Write the git objects of the present state and the new one to a pack, for the sandbox that changes the files.

        The workspace has no objects for its uncommitted files, and may have pruned old commits.
        """
        revisions = [self.work.snapshot, state.snapshot, "--not", *self.workspace.bases]
        listed_revisions = "".join(f"{revision}\n" for revision in revisions)
        self.log.git().write_output(file, "pack-objects", "--quiet", "--revs", "--stdout", stdin=listed_revisions)

    def _compare_with(self, wanted: State) -> None:
        """Warn of each file that still differs from the wanted state, such as one that git no longer ignores."""
        if paths := sorted(self.log.git().changed_paths(wanted.snapshot, self.work.snapshot)):
            cause = "perhaps because git no longer ignores them"
            self.warnings.append(f"these files were left as they are, {cause}, and count as work: {listed(paths)}")


@contextlib.asynccontextmanager
async def between_turns(
    core: Core, worker: Worker, workspace: Workspace, *, command: Command, request_id: str, env: Mapping[str, str]
) -> AsyncIterator[Replacer]:
    """Lock an idle workspace, save its state as a checkpoint, and yield a `Replacer` for it.

    A workspace in which a worker or a job is working is refused. No turn begins there until the block has ended.
    """
    if not worker.launch.writes:
        hint = f"name the worker that owns the workspace: agent_fleet {command} {workspace.checkout.owner}"
        raise FleetError(ErrorCode.USAGE, f"{worker.id} only reads that workspace", hint)
    availability.require_reachable(core, workspace)
    async with restore.lock(workspace.id):
        _check_is_at_rest(core, workspace, command)
        with core.records.workspaces.holding_turns(workspace.id):
            await _until_no_sandbox_writes(core, workspace)
            warnings = await restore.restore(core, workspace.id, env)
            taken = await snapshots.snapshot_under_lock(core, workspace.id, env, keep=True)
            if taken.storage_problem:
                problem = f"cannot {command} {worker.id}, since its work cannot be saved first: {taken.storage_problem}"
                raise FleetError(ErrorCode.GIT, problem, f"look at it with `agent_fleet shell {worker.id}`")
            git = source_git(workspace.checkout, env)
            log = await asyncio.to_thread(Checkpoints, core.paths, taken.workspace, git)
            replacer = Replacer(core, taken, log, command=command, request_id=request_id, env=env)
            await asyncio.to_thread(replacer.save_present_state)
            replacer.warnings += warnings
            yield replacer


async def _until_no_sandbox_writes(core: Core, workspace: Workspace) -> None:
    """Wait for any command that a utility sandbox of an earlier daemon is still running in the workspace."""
    store = core.records.store
    for worker in store.live_workers():
        launch = worker.launch
        is_beside_files = launch.checkout and launch.checkout.id == workspace.id and worker.runs_on == workspace.host
        if launch.is_utility and launch.writes and is_beside_files:
            for message in store.open_messages(worker.spawn_id):
                await while_reachable(core, worker.runs_on, core.records.messages.until_closed(worker, message.id))


def _check_is_at_rest(core: Core, workspace: Workspace, command: Command) -> None:
    store = core.records.store
    for worker in store.live_workers():
        if writes_to(worker, workspace) and not core.records.workers.is_at_rest(worker):
            hint = f"wait for its turn to end with `agent_fleet wait {worker.id}`, or end it with `interrupt`"
            state = "open at a terminal" if worker.at_terminal else "working"
            if worker.question:
                state, hint = "waiting for an answer", f"{how_to_answer(worker)}, or end its turn with `interrupt`"
            raise FleetError(ErrorCode.BUSY, f"cannot {command} while {worker.id} is {state}", hint)
    for job in store.jobs.open():
        if job.state == "active" and job.params.get("workspace") == workspace.id:
            hint = f"wait for it, or end it: agent_fleet pipeline cancel {job.parent or job.id}"
            raise FleetError(ErrorCode.BUSY, f"cannot {command} while a {job.kind} is using the workspace", hint)


def listed(paths: list[str], most: int = 10) -> str:
    """Return the first few paths as one line of valid text."""
    names = ", ".join(repr(path)[1:-1][:100] for path in paths[:most])
    return f"{names}, and {len(paths) - most} more" if len(paths) > most else names
