"""Serves `task sync`, which merges a repository's board and shared files with those in a git ref.

A sync commits the local records, merges the other commits into that commit, and only then changes the records. The
same transaction stores the merged commit as the one that the records descend from. So a sync that is killed at any
step has either changed nothing here or all of it, and the next sync finishes the work.
"""

from __future__ import annotations

import asyncio
import hashlib
import shutil
import weakref
from pathlib import Path

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine, stable_id
from fleet.results.tasks import BoardSyncResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.team_views import artifact_view, task_summary
from fleet.teams import board
from fleet.teams.sync.local import Applied, LocalBoard
from fleet.teams.sync.merge import Merged, merge
from fleet.teams.sync.ref import REF, BoardRef
from fleet.teams.sync.shared import Snapshot
from fleet.workspaces.git import Git

_DEFAULT_REMOTE = "origin"
# A sync starts again if another clone pushes first, or a shared file changes meanwhile. It tries this many times.
_MOST_RACES = 5


class BoardSyncService:
    """Syncs the caller's repository, one sync at a time."""

    def __init__(self, engine: JobEngine, access: Access) -> None:
        self._engine = engine
        self._store = engine.core.records.store
        self._access = access
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def sync(self, request: RequestContext, *, remote: str | None, approve: bool) -> BoardSyncResult:
        """Merge the board with the local ref and with a remote's ref, and push the result to that remote."""
        request.require_command("task sync")
        repository = self._access.repository(request)
        if not (Path(repository) / "objects").is_dir():
            hint = "go to the repository whose board you want to sync"
            raise FleetError(ErrorCode.GIT, f"cannot sync: {repository} is not a git repository", hint)
        git = Git(_folder_for_git(repository), request.env)
        remote = await asyncio.to_thread(_choose_remote, git, remote)
        # The sync goes on if its caller hangs up, because a thread cannot be cancelled and would outlive the lock.
        sync = await asyncio.shield(self._run(request, git, repository, remote))
        approved = sync.local.approve_what_others_approved() if approve else []
        self._engine.core.records.changes.notify(board.WATCHED)
        return BoardSyncResult(
            remote=remote,
            commit=sync.head,
            pushed=sync.has_pushed,
            tasks=[task_summary(self._store, self._store.tasks[each]) for each in sync.task_ids],
            artifacts=[artifact_view(self._store.artifacts[each]) for each in sync.artifact_ids],
            conflicts=list(dict.fromkeys(sync.conflicts)),
            approved=approved,
        )

    async def _run(self, request: RequestContext, git: Git, repository: str, remote: str | None) -> _Sync:
        lock = self._locks.setdefault(repository, asyncio.Lock())
        async with lock:
            scratch = self._engine.core.paths.state / f"board-sync-{stable_id(repository)}"
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)  # A killed sync may have left it.
            scratch.mkdir(mode=0o700)
            try:
                sync = _Sync(request, self._engine, git, repository, scratch)
                await sync.run(remote)
                return sync
            finally:
                await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)


class _Sync:
    """Holds one sync while it runs, and collects what it has changed."""

    def __init__(self, request: RequestContext, engine: JobEngine, git: Git, repository: str, scratch: Path) -> None:
        self.request = request
        self.engine = engine
        self.store = engine.core.records.store
        self.git = git
        self.ref = BoardRef(git, scratch)
        self.local = LocalBoard(self.store, repository)
        # This setting names the commit that the local records descend from.
        self.setting = f"board {repository}"
        self.head = ""
        self.has_pushed = False
        self.task_ids: dict[str, None] = {}
        self.artifact_ids: dict[str, None] = {}
        self.conflicts: list[str] = []

    async def run(self, remote: str | None) -> None:
        """Merge and push, and do both again if another clone has pushed meanwhile."""
        theirs = await asyncio.to_thread(self.ref.fetch, remote) if remote else None
        for _ in range(_MOST_RACES):
            if not await self._merge_with(theirs):
                continue
            if remote is None or theirs == self.head:
                return
            complaint = await asyncio.to_thread(self.ref.push, remote, self.head)
            if complaint is None:
                self.has_pushed = True
                return
            before, theirs = theirs, await asyncio.to_thread(self.ref.fetch, remote)
            if theirs == before:
                problem = f"the board is merged here, but it cannot be pushed to {remote}: {complaint}"
                raise FleetError(ErrorCode.GIT, problem, "fix what git reports, and sync again")
        raise FleetError(ErrorCode.BUSY, "the board kept changing during the sync", "sync again")

    async def _merge_with(self, theirs: str | None) -> bool:
        """Bring the local ref and a fetched commit into the records. Return False if the merge must be repeated."""
        stored = self.store.setting(self.setting)
        # A repository that has been cloned anew may lack that commit.
        head = await asyncio.to_thread(self.git.commit_of, stored) if stored else None
        last_synced = await asyncio.to_thread(self.ref.read, head)
        ours = self.local.export()
        if not await self._stage_contents():
            return False
        commit, merged = await asyncio.to_thread(self._merge_commits, head, last_synced, ours, theirs)
        contents = await asyncio.to_thread(self._arriving_contents, ours, merged.snapshot)
        await asyncio.to_thread(self.ref.move_to, commit)

        # The records may have changed since the export. Those changes stay, and the next sync shares them.
        current = self.local.export()
        final = Merged(merged.snapshot) if current == ours else merge(ours, current, merged.snapshot)
        with self.store.transaction():
            applied = self.local.apply(current, final.snapshot, contents | final.contents)
            self.store.save_setting(self.setting, commit)
            for job_id in applied.overtaken_runs:
                self.engine.cancel(self.store.jobs[job_id], "a sync took its task away")
        self.head = commit
        self._record(applied, [*merged.conflicts, *final.conflicts])
        return True

    async def _stage_contents(self) -> bool:
        """Store in git each shared file that git lacks. Return False if a file has changed since the export."""
        for artifact in self.local.artifacts.values():
            if artifact.is_open and not self.ref.has_content(artifact.sha256):
                content = self.store.artifacts.content(artifact.id)
                if hashlib.sha256(content).hexdigest() != artifact.sha256:
                    return False
                await asyncio.to_thread(self.ref.stage_content, artifact.sha256, content)
        return True

    def _merge_commits(
        self, head: str | None, last_synced: Snapshot, ours: Snapshot, theirs: str | None
    ) -> tuple[str, Merged]:
        """Commit the local records, merge the local ref and a fetched commit into them, and return the result."""
        commit = head
        if commit is None or ours != last_synced:
            commit = self.ref.write(ours, [head] if head else [], "Update the board")
        result = Merged(ours)
        for other in filter(None, [self.git.commit_of(REF), theirs]):
            if self.git.contains(commit, other):
                continue
            base = self.ref.read(self.git.maybe("merge-base", commit, other))
            incoming = self.ref.read(other)
            merged = merge(base, result.snapshot, incoming)
            for digest, content in merged.contents.items():
                self.ref.stage_content(digest, content)
            if merged.snapshot == incoming and self.git.contains(other, commit):
                commit = other
            else:
                commit = self.ref.write(merged.snapshot, [commit, other], "Merge two boards")
            result = Merged(merged.snapshot, conflicts=[*result.conflicts, *merged.conflicts])
        return commit, result

    def _arriving_contents(self, ours: Snapshot, merged: Snapshot) -> dict[str, bytes]:
        changed = (each for uid, each in merged.artifacts.items() if each != ours.artifacts.get(uid))
        return {each.sha256: self.ref.content(each.sha256) for each in changed if not each.deleted_by}

    def _record(self, applied: Applied, conflicts: list[tuple[str, str]]) -> None:
        self.engine.core.records.changes.notify(board.WATCHED)
        self.task_ids |= dict.fromkeys(sorted(applied.task_ids, key=int))
        self.artifact_ids |= dict.fromkeys(applied.artifact_ids)
        for warning in applied.warnings:
            self.request.warn(warning)
        for uid, text in conflicts:
            task = self.local.tasks.get(uid)
            self.conflicts.append(f"task {task.id}: {text}" if task else f"{self.local.artifacts[uid].name}: {text}")


def _folder_for_git(repository: str) -> Path:
    """Return the user's own checkout, from which a remote's relative path starts, or else the git folder."""
    folder = Path(repository)
    return folder.parent if folder.name == ".git" else folder


def _choose_remote(git: Git, name: str | None) -> str | None:
    """Return the remote to sync with. By default that is `origin`, or the only remote, or None if there is none."""
    remotes = git("remote").split()
    if name is not None and name not in remotes:
        raise unknown("remote", name, remotes, "add it first: git remote add NAME URL")
    if name is None and len(remotes) > 1 and _DEFAULT_REMOTE not in remotes:
        hint = f"choose one with --remote: {', '.join(remotes)}"
        raise FleetError(ErrorCode.USAGE, f"the repository has several remotes, and none is {_DEFAULT_REMOTE}", hint)
    return name or (_DEFAULT_REMOTE if _DEFAULT_REMOTE in remotes else next(iter(remotes), None))
