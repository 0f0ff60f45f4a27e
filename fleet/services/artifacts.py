"""Shares files, links and notes among a repository's workers.

The daemon opens no path that a caller names. The caller's own process reads or writes the file.
"""

from __future__ import annotations

import asyncio
import base64
from dataclasses import dataclass, replace

from fleet.errors import ErrorCode, FleetError
from fleet.model.team import Artifact, Claim
from fleet.model.worker import Worker
from fleet.results.artifacts import ArtifactContentResult, ArtifactListResult, ArtifactResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.team_views import artifact_view
from fleet.teams import board
from fleet.teams.artifacts import ArtifactKind, ArtifactStore, as_text, check_labels, has_words
from fleet.workers.core import Core
from fleet.workers.deletion import reclaim_space

_MOST_LISTED = 200
_MOST_TIED = 50
_MOST_SEARCH_WORDS = 50
_DEFAULT_NAME_CHARS = 80


@dataclass(frozen=True, kw_only=True)
class ArtifactInput:
    """Holds what a caller gives for a new or changed artifact. The content is either `text` or `base64`."""

    name: str | None = None
    tags: list[str] | None = None
    # The number of the task to tie the artifact to. An empty text unties it.
    task: str | None = None
    text: str | None = None
    base64: str | None = None
    # A path arrives only from a worker's tool call, which has no process of its own to read the file. It is refused.
    path: str | None = None


class ArtifactService:
    """Lets any caller read its repository's artifacts. A worker changes only its own, and those of its workers."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._redactor = core.records.redactor
        self._artifacts = ArtifactStore(core.records.store)
        self._access = access

    def add(self, request: RequestContext, kind: ArtifactKind, given: ArtifactInput) -> ArtifactResult:
        """Share a new artifact. A link or a note that has no name is named after its first line."""
        request.require_command(f"{kind} add")
        content = _content_of(given)
        name = given.name
        if not name and kind != "file":
            lines = (given.text or "").strip().splitlines()
            name = lines[0][:_DEFAULT_NAME_CHARS] if lines else None
        if content is None or not name:
            missing = "name" if content else "content"
            raise FleetError(ErrorCode.USAGE, f"the {kind} has no {missing}", f"see `agent_fleet {kind} add --help`")
        # The id is the request's, so a request that is repeated after a crash adds nothing.
        artifact = self._store.artifacts.get(request.id) or Artifact(
            id=request.id,
            kind=kind,
            repository=self._access.repository(request),
            name=name,
            created_by=request.principal.name,
            mailbox=request.principal.mailbox,
            updated_at=0,
        )
        return self._save(request, artifact, replace(given, name=name), content)

    def update(
        self, request: RequestContext, kind: ArtifactKind, id_or_name: str, given: ArtifactInput
    ) -> ArtifactResult:
        """Replace the content, the name or the tags of an artifact."""
        request.require_command(f"{kind} update")
        artifact = self._find_existing(request, kind, id_or_name)
        self._check_may_change(request, artifact)
        return self._save(request, artifact, given, _content_of(given))

    def get(
        self,
        request: RequestContext,
        kind: ArtifactKind,
        id_or_name: str,
        *,
        output: str | None = None,
        offset: int = 0,
        encoded: bool = False,
    ) -> ArtifactContentResult:
        """Return an artifact's text from an offset on, or with `encoded` all of its content as base64."""
        request.require_command(f"{kind} get")
        _refuse_path(output)
        if offset < 0 or (offset and encoded):
            hint = "give --offset 0 or more, and no --output"
            raise FleetError(ErrorCode.USAGE, f"cannot skip {offset} characters", hint)
        artifact = self._find_existing(request, kind, id_or_name)
        view, content = artifact_view(artifact), self._artifacts.content(artifact)
        if encoded:
            return ArtifactContentResult(artifact=view, base64=base64.b64encode(content).decode())
        text = as_text(content)
        if text is None:
            problem = f"{artifact.name} is not text"
            raise FleetError(ErrorCode.USAGE, problem, "save it with --output PATH", artifact=view.to_json())
        return ArtifactContentResult(artifact=view, content=text[offset:])

    def list_all(
        self,
        request: RequestContext,
        kind: ArtifactKind,
        *,
        tags: list[str] | None,
        task: str | None = None,
        include_deleted: bool = False,
    ) -> ArtifactListResult:
        """Return the artifacts of one kind that have all of these tags, newest first."""
        request.require_command(f"{kind} list")
        repository = self._access.repository(request)
        artifacts = self._artifacts.newest_first(repository, kind, include_deleted=include_deleted)
        if task:
            task_id = board.find(self._store, repository, task).id
            artifacts = [artifact for artifact in artifacts if artifact.task == task_id]
        wanted_tags = set(tags or [])
        return _listing(request, [artifact for artifact in artifacts if wanted_tags <= set(artifact.tags)])

    async def search(self, request: RequestContext, kind: ArtifactKind, query: str) -> ArtifactListResult:
        """Return the artifacts of one kind that have every word of a query in their name, tags or text."""
        request.require_command(f"{kind} search")
        words = set(query.casefold().split())
        if len(words) > _MOST_SEARCH_WORDS:
            problem = f"a search has at most {_MOST_SEARCH_WORDS} words"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "search for only the most distinctive words")
        found = []
        for artifact in self._artifacts.newest_first(self._access.repository(request), kind):
            if await asyncio.to_thread(has_words, artifact, self._artifacts.content(artifact), words):
                found.append(artifact)
        return _listing(request, found)

    async def delete(self, request: RequestContext, kind: ArtifactKind, id_or_name: str) -> ArtifactResult:
        """Delete an artifact's content, and keep a record of who deleted it. This is safe to repeat."""
        request.require_command(f"{kind} delete")
        artifact = self._artifacts.find(self._access.repository(request), kind, id_or_name)
        self._check_may_change(request, artifact)
        tombstone = self._artifacts.delete(artifact, request.principal.name)
        await reclaim_space(self._core)
        return ArtifactResult(artifact=artifact_view(tombstone))

    def _find_existing(self, request: RequestContext, kind: ArtifactKind, id_or_name: str) -> Artifact:
        artifact = self._artifacts.find(self._access.repository(request), kind, id_or_name)
        if artifact.deleted_by:
            problem = f"{artifact.name} was deleted by {artifact.deleted_by}"
            raise FleetError(ErrorCode.DELETED, problem, "", artifact=artifact_view(artifact).to_json())
        return artifact

    def _check_may_change(self, request: RequestContext, artifact: Artifact) -> None:
        principal = request.principal
        if principal.worker is None or artifact.mailbox == principal.mailbox:
            return
        creator = self._store.worker_of_mailbox(artifact.mailbox)
        if creator is None or not self._access.manages(principal, creator):
            raise FleetError(ErrorCode.NOT_YOURS, f"{artifact.name} is {artifact.created_by}'s", "add one of your own")

    def _save(
        self, request: RequestContext, artifact: Artifact, given: ArtifactInput, content: bytes | None
    ) -> ArtifactResult:
        check_labels(given.name, given.tags)
        if given.task is not None:
            artifact = artifact.model_copy(update={"task": self._task_to_tie_to(request, artifact, given.task)})
        if content is not None:
            self._artifacts.check_content(artifact, content)
            content = self._without_secrets(request, content)
        with self._store.transaction():
            saved = self._artifacts.save(artifact, name=given.name, tags=given.tags, content=content)
            if content is not None or given.name or given.task:
                self._note_change_to_task(request, saved)
        return ArtifactResult(artifact=artifact_view(saved))

    def _task_to_tie_to(self, request: RequestContext, artifact: Artifact, number: str) -> str | None:
        """Return the id of the task with this number, or None for an empty number. Refuse a task that is full."""
        if not number:
            return None
        task = board.find(self._store, artifact.repository, number)
        worker = request.principal.worker
        if worker and artifact.task != task.id and worker.launch.scope == "worker":
            is_own = task.created_by == worker.id or _works_on(worker, board.holder(self._store, task))
            if not is_own:
                raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is not yours", "leave out --task")
        if artifact.task != task.id and len(self._store.artifacts.tied_to(task)) >= _MOST_TIED:
            problem = f"task {task.id} has {_MOST_TIED} files, links and notes, which is the limit"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "leave out --task, or share one archive instead")
        return task.id

    def _note_change_to_task(self, request: RequestContext, artifact: Artifact) -> None:
        """Treat a change to a task's file as a change to the task, since the task's workers are told to read it."""
        task = self._store.tasks.get(artifact.task or "")
        if task is None:
            return
        if request.principal.access != "full":  # A limited API token's words must not reach an unsandboxed worker.
            self._store.tasks.update(task.id, sandboxed_only=True)
        worker = request.principal.worker
        held = board.holder(self._store, task)
        if worker is None:
            if held:
                request.warn(f"{held.job or held.by} has started on task {task.id}, and is not told of this change")
            return
        if _works_on(worker, held):
            return  # The workers of one task already read each other's replies.
        if held:
            raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is not yours", "share it without tying it to a task")
        if board.change_needs_approval(task, worker) and not task.needs_approval:
            self._store.tasks.update(task.id, needs_approval=True)
            self._core.records.changes.notify(board.WATCHED)
            request.warn(f"task {task.id} now needs a manager's approval")

    def _without_secrets(self, request: RequestContext, content: bytes) -> bytes:
        """Redact a worker's secrets in a text. Refuse a binary file with a secret, since redacting would damage it."""
        worker = request.principal.worker
        if worker is None:
            return content
        text = as_text(content)
        if text is not None:
            redacted = self._redactor.redact(worker, text)
            if redacted != text:
                request.warn("the content held one of your secrets, which was redacted")
            return redacted.encode()
        if self._redactor.find(worker, content):
            problem = "the file holds one of your secrets, and is not text"
            raise FleetError(ErrorCode.FORBIDDEN, problem, "share a copy without it")
        return content


def _works_on(worker: Worker, held: Claim | None) -> bool:
    """Return whether a task was claimed by this worker, or by the pipeline run that the worker belongs to."""
    if held is None:
        return False
    return held.job == worker.launch.job if held.job else held.spawn_id == worker.spawn_id


def _content_of(given: ArtifactInput) -> bytes | None:
    """Return the content that a caller gave, or None if it gave none."""
    _refuse_path(given.path)
    if given.base64 is None:
        return None if given.text is None else given.text.encode()
    if given.text is not None:
        raise FleetError(ErrorCode.USAGE, "give a file or a text, not both", "leave out the file or the text")
    try:
        return base64.b64decode(given.base64, validate=True)
    except ValueError:
        raise FleetError(ErrorCode.USAGE, "the content is not base64", "name the file instead") from None


def _refuse_path(path: str | None) -> None:
    if path:
        hint = (
            "give the content as text, or run `agent_fleet file add PATH` or `file get ID --output PATH` in your shell"
        )
        raise FleetError(ErrorCode.USAGE, "a worker's tool cannot reach a path", hint)


def _listing(request: RequestContext, artifacts: list[Artifact]) -> ArtifactListResult:
    if len(artifacts) > _MOST_LISTED:
        request.inform(f"only the newest {_MOST_LISTED} of {len(artifacts)} are shown")
    return ArtifactListResult(artifacts=[artifact_view(artifact) for artifact in artifacts[:_MOST_LISTED]])
