"""Converts between a repository's own records and a `Snapshot`. Nothing here awaits, so each step is atomic."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import stable_id
from fleet.model.reason import Reason
from fleet.model.team import Artifact, Task
from fleet.store.database import Store
from fleet.teams import board
from fleet.teams.artifacts import ArtifactStore
from fleet.teams.sync.shared import SharedArtifact, SharedTask, Snapshot, uid_of

# These fields have the same name and meaning in a `Task` and in a `SharedTask`.
_PLAIN_FIELDS = (
    *("title", "body", "priority", "role", "pipeline", "stages", "harness", "max_cost", "max_tokens", "max_minutes"),
    *("issue", "pull_request", "state", "ended_at", "notes", "created_by", "created_at"),
)
_PLAIN_ARTIFACT_FIELDS = ("kind", "name", "tags", "sha256", "size", "created_by", "updated_at", "deleted_by")


@dataclass
class Applied:
    """Lists what a sync has changed on this machine."""

    task_ids: list[str] = field(default_factory=list)
    artifact_ids: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The runs whose tasks were closed or rewritten. They must be cancelled, or their work would still land.
    overtaken_runs: list[str] = field(default_factory=list)


class LocalBoard:
    """Reads and changes the tasks and the artifacts of one repository on this machine."""

    def __init__(self, store: Store, repository: str) -> None:
        self._store = store
        self._repository = repository
        # These hold the records by their `Uid`, as of the last export.
        self.tasks: dict[str, Task] = {}
        self.artifacts: dict[str, Artifact] = {}

    def export(self) -> Snapshot:
        """Return the board as it is shared. A record that has never been synced is given its `Uid` first."""
        with self._store.transaction():
            self._load()
        uids = {task.id: uid for uid, task in self.tasks.items()}
        snapshot = Snapshot()
        for uid, task in self.tasks.items():
            snapshot.tasks[uid] = SharedTask(
                **{name: getattr(task, name) for name in _PLAIN_FIELDS},
                needs=sorted(uids[number] for number in task.needs),
                failure=task.reason.message if task.reason and task.state == "failed" else "",
            )
        for uid, artifact in self.artifacts.items():
            plain = {name: getattr(artifact, name) for name in _PLAIN_ARTIFACT_FIELDS}
            snapshot.artifacts[uid] = SharedArtifact(**plain, task=uids.get(artifact.task or ""))
        for uid, definition in snapshot.definitions().items():
            task = self.tasks[uid]
            is_approved = not task.needs_approval or task.approved_elsewhere == definition
            snapshot.tasks[uid].approved = definition if is_approved else None
        return snapshot

    def apply(self, before: Snapshot, after: Snapshot, contents: Mapping[str, bytes]) -> Applied:
        """Change the records from `before`, which is the last export, to `after`. Call this inside a transaction."""
        applied = Applied()
        old_definitions, definitions = before.definitions(), after.definitions()
        self._add_new_tasks(after)
        for uid, shared in after.tasks.items():
            is_redefined = definitions[uid] != old_definitions.get(uid)
            if is_redefined or shared != before.tasks[uid]:
                self._update_task(self.tasks[uid], shared, applied, is_redefined=is_redefined)
        if self._store.tasks.count_open(self._repository) > board.MOST_OPEN_TASKS:
            problem = f"cannot sync: the board would have over {board.MOST_OPEN_TASKS:,} open tasks"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "close some with `agent_fleet task close ID`")
        changed = [(uid, each) for uid, each in after.artifacts.items() if each != before.artifacts.get(uid)]
        # Deletions go first, because they make room.
        for uid, artifact in sorted(changed, key=lambda pair: (not pair[1].deleted_by, pair[1].updated_at)):
            applied.artifact_ids.append(self._update_artifact(uid, artifact, contents))
        return applied

    def approve_what_others_approved(self) -> list[str]:
        """Approve each task whose exact definition a person has written or approved in another clone."""
        approved = []
        for uid, shared in self.export().tasks.items():
            if shared.approved and self.tasks[uid].needs_approval:
                approved.append(self._store.tasks.update(self.tasks[uid].id, needs_approval=False).id)
        return approved

    def _load(self) -> None:
        tasks = self._store.tasks.of(self._repository)
        self.tasks = {task.uid: task for task in tasks if task.uid}
        for task in tasks:
            if task.uid is None:
                # Two clones that import the same issue get one task.
                uid = uid_of(task.issue.url) if task.issue else _random_uid()
                uid = _random_uid() if uid in self.tasks else uid
                self.tasks[uid] = self._store.tasks.update(task.id, uid=uid)
        self.artifacts = {}
        for artifact in self._store.artifacts.of(self._repository):
            uid = artifact.uid or _random_uid()
            self.artifacts[uid] = artifact if artifact.uid else self._store.artifacts.update(artifact.id, uid=uid)

    def _add_new_tasks(self, after: Snapshot) -> None:
        """Give each new task the next free number, oldest first, so that dependencies can then be translated."""
        new = sorted(after.tasks.keys() - self.tasks.keys(), key=lambda uid: (after.tasks[uid].created_at, uid))
        for uid in new:
            blank = Task(
                id=str(self._store.tasks.next_number()),
                uid=uid,
                repository=self._repository,
                title="",
                created_by="",
                created_at=0,
                requests=("", ""),
            )
            self.tasks[uid] = self._store.tasks.save(blank)

    def _update_task(self, old: Task, shared: SharedTask, applied: Applied, *, is_redefined: bool) -> None:
        task = old.model_copy(update={name: getattr(shared, name) for name in _PLAIN_FIELDS})
        task.needs = sorted((self.tasks[uid].id for uid in shared.needs), key=int)
        task.approved_elsewhere = shared.approved
        # Whoever can push to the ref can write any task into it, so the ref's word approves nothing on this machine.
        task.needs_approval |= is_redefined or (task.state == "open" and old.state != "open")
        has_new_outcome = (task.state, task.ended_at) != (old.state, old.ended_at)
        if has_new_outcome or (task.state == "failed" and shared.failure != (old.reason.message if old.reason else "")):
            hint = f"it failed in another clone. To try it here: agent_fleet task update {task.id} --reopen"
            reason = Reason(code=ErrorCode.NOT_DONE, message=shared.failure, hint=hint)
            task.reason = reason if task.state == "failed" else None
        held = board.holder(self._store, old)
        if held and (is_redefined or task.state != "open"):
            change = f"task {task.id} was {'changed' if task.state == 'open' else task.state} in another clone"
            if held.job:
                task.claim = None
                applied.overtaken_runs.append(held.job)
                applied.warnings.append(f"{change}, so {held.job} is cancelled. Its work is kept")
            else:
                applied.warnings.append(f"{change}, and {held.by}, who holds it, is not told of this")
        elif task.state == "open" and old.state != "open":
            task.claim = None
        self._store.tasks.save(task)
        applied.task_ids.append(task.id)

    def _update_artifact(self, uid: str, shared: SharedArtifact, contents: Mapping[str, bytes]) -> str:
        old = self.artifacts.get(uid)
        artifact = Artifact(
            # Two clones on one machine share a table, so each needs an id of its own.
            id=old.id if old else stable_id(self._repository, uid),
            uid=uid,
            repository=self._repository,
            # No worker owns an artifact that has come from another clone.
            mailbox=old.mailbox if old else "",
            task=self.tasks[shared.task].id if shared.task else None,
            **{name: getattr(shared, name) for name in _PLAIN_ARTIFACT_FIELDS},
        )
        if shared.deleted_by:
            self._store.artifacts.set_content(artifact.id, b"")
        elif old is None or old.deleted_by or old.sha256 != shared.sha256:
            try:
                ArtifactStore(self._store).check_content(artifact, contents[shared.sha256])
            except FleetError as error:
                raise FleetError(error.code, f"cannot sync {shared.name!r}: {error.message}", error.hint) from None
            self._store.artifacts.set_content(artifact.id, contents[shared.sha256])
        self.artifacts[uid] = self._store.artifacts.save(artifact)
        return artifact.id


def _random_uid() -> str:
    return os.urandom(12).hex()
