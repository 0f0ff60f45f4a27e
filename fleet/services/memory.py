"""Gives a worker the notes and the skills of its role."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, read_small_file, user_home
from fleet.results.memory import NoteView, RecallResult, SkillResult, StoredNoteResult
from fleet.roles import skills
from fleet.services.access import Access
from fleet.services.inputs import check_text
from fleet.services.request import RequestContext
from fleet.workers.records import Records

_NOTE_CHARS = 4000
_QUERY_WORDS = 20


class MemoryService:
    """Keeps what the workers of one role know in common. Only a worker can use it."""

    def __init__(self, records: Records, access: Access, paths: FleetPaths) -> None:
        self._notes = records.store.notes
        self._redactor = records.redactor
        self._access = access
        self._paths = paths

    def store(self, request: RequestContext, content: str, *, key: str | None = None) -> StoredNoteResult:
        """Keep a note for later workers of the caller's role. It replaces any note with the same key."""
        request.require_command("memory store")
        check_text("note", content)
        if len(content) + len(key or "") > _NOTE_CHARS:
            problem = f"a note has at most {_NOTE_CHARS:,} characters"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "keep only the conclusion")
        worker = self._access.own_worker(request.principal)
        key = key or request.id
        self._notes.keep(_group_key(worker), key, self._redactor.redact(worker, content))
        return StoredNoteResult(key=key)

    def recall(self, request: RequestContext, query: str | None = None) -> RecallResult:
        """Return the role's notes that have the most of a query's words, or without a query its latest notes."""
        request.require_command("memory recall")
        worker = self._access.own_worker(request.principal)
        words = (query or "").lower().split()
        if len(words) > _QUERY_WORDS:
            request.warn(f"only the first {_QUERY_WORDS} words of the query were looked for")
        found = self._notes.find(_group_key(worker), words[:_QUERY_WORDS])
        return RecallResult(notes=[NoteView(key=key, content=content) for key, content in found])

    def read_skill(self, request: RequestContext, name: str) -> SkillResult:
        """Return the text of a skill that the caller's role allows."""
        request.require_command("skill")
        role_policy = self._access.own_worker(request.principal).launch.role_policy
        patterns = ["*"] if role_policy.skills is None else role_policy.skills
        found = skills.matching(patterns, self._paths.config, user_home(request.env))
        if name not in found:
            raise unknown("skill", name, found, "" if found else "you have none")
        return SkillResult(content=read_small_file(found[name] / "SKILL.md"))


def _group_key(worker: Worker) -> str:
    """Return the key of the notes that a worker shares: its role's, within its repository if the role says so."""
    launch = worker.launch
    repository = launch.repository if launch.role_policy.memory == "project" else ""
    return f"{launch.role}\n{repository}"
