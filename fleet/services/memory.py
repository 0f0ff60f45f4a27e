"""Gives a worker the notes and the skills of its role, and lets a person look after those notes."""

from __future__ import annotations

import asyncio
from pathlib import Path

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch.checkouts import in_source
from fleet.model.memory import Note
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, read_small_file, user_home
from fleet.results.base import timestamp
from fleet.results.memory import NoteListResult, NoteView, RecallResult, RoleNoteView, SkillResult, StoredNoteResult
from fleet.roles import skills
from fleet.routing.options import role_name
from fleet.services.access import Access
from fleet.services.inputs import check_text
from fleet.services.pipeline_options import caller_folder
from fleet.services.request import RequestContext
from fleet.settings.load import load
from fleet.workers import role_memory
from fleet.workers.records import Records

_NOTE_CHARS = 4000
_QUERY_WORDS = 20
_RECALLED_NOTES = 20


class MemoryService:
    """Stores and finds the notes that the workers of one role share, and reads a role's skills."""

    def __init__(self, records: Records, access: Access, paths: FleetPaths) -> None:
        self._store = records.store
        self._notes = records.store.notes
        self._redactor = records.redactor
        self._access = access
        self._paths = paths

    def store(self, request: RequestContext, content: str, *, key: str | None = None) -> StoredNoteResult:
        """Keep a note for later workers of the caller's role. It replaces the caller's note with the same key."""
        request.require_command("memory store")
        _check_note(content, key)
        worker = self._own_worker(request, "agent_fleet memory add ROLE TEXT")
        note = self._notes.keep(
            worker.launch.role or "",
            role_memory.repository_of_notes(worker.launch),
            key=self._redactor.redact(worker, key or request.id),
            content=self._redactor.redact(worker, content),
            author=worker.id,
            rights=role_memory.rights_as_author(worker.launch, load(self._paths.config, request.env)),
        )
        return StoredNoteResult(key=note.key)

    def recall(self, request: RequestContext, query: str | None = None) -> RecallResult:
        """Return the role's notes that have the most of a query's words, or without a query its latest notes."""
        request.require_command("memory recall")
        worker = self._own_worker(request, "agent_fleet memory list")
        words = (query or "").lower().split()
        if len(words) > _QUERY_WORDS:
            request.warn(f"only the first {_QUERY_WORDS} words of the query were looked for")
        rights = role_memory.rights_of(worker.launch, load(self._paths.config, request.env))
        notes = role_memory.notes_for(self._store, worker.launch, rights)

        def matches(note: Note) -> int:
            text = f"{note.key} {note.content}".lower()
            return sum(word in text for word in words[:_QUERY_WORDS])

        found = sorted((note for note in notes if matches(note) or not words), key=matches, reverse=True)
        return RecallResult(notes=[NoteView(key=note.key, content=note.content) for note in found[:_RECALLED_NOTES]])

    def list_notes(self, request: RequestContext, role: str | None) -> NoteListResult:
        """List the notes of one role or of all roles, for the caller's repository and for all repositories."""
        request.require_command("memory list")
        notes = self._notes.seen_from(self._access.repository(request))
        name = role_name(role)
        of_role = [note for note in notes if name in (None, note.role)]
        if notes and not of_role:
            request.inform(f"these roles have notes: {', '.join(sorted({note.role for note in notes}))}")
        return _listing(of_role)

    async def add(self, request: RequestContext, role: str, content: str, *, key: str | None) -> NoteListResult:
        """Store a person's note, which reaches every worker of a role. It replaces all notes with the same key."""
        request.require_command("memory add")
        _check_note(content, key)
        name = role_name(role)
        if name is None:
            raise FleetError(ErrorCode.USAGE, "the note has no role", "`agent_fleet role list` names the roles")
        reach = await asyncio.to_thread(self._memory_of_role, request, name)
        repository = self._access.repository(request) if reach == "project" else ""
        with self._store.transaction():
            for replaced in self._notes.of_role(name, repository):
                if replaced.key == key:
                    self._notes.delete(replaced)
                    request.inform(
                        f"this replaces note {replaced.number}, which had the same key: {replaced.content[:200]}"
                    )
            author = request.principal.name
            note = self._notes.keep(
                name, repository, key=key or request.id, content=content, author=author, rights=None
            )
        return _listing([note])

    def approve(self, request: RequestContext, numbers: list[str]) -> NoteListResult:
        """Let these notes reach every worker of their roles, whatever rights those workers have."""
        request.require_command("memory approve")
        with self._store.transaction():
            oldest_first = sorted(self._find(request, numbers), key=lambda note: note.number)
            return _listing([self._notes.approve(note) for note in oldest_first])

    def delete(self, request: RequestContext, numbers: list[str]) -> NoteListResult:
        """Delete these notes, and return them."""
        request.require_command("memory delete")
        notes = self._find(request, numbers)
        with self._store.transaction():
            for note in notes:
                self._notes.delete(note)
        return _listing(notes)

    def read_skill(self, request: RequestContext, name: str) -> SkillResult:
        """Return the text of a skill that the caller's role allows."""
        request.require_command("skill")
        role_policy = self._access.own_worker(request.principal).launch.role_policy
        patterns = ["*"] if role_policy.skills is None else role_policy.skills
        found = skills.matching(patterns, self._paths.config, user_home(request.env))
        if name not in found:
            raise unknown("skill", name, found, "" if found else "you have none")
        return SkillResult(content=read_small_file(found[name] / "SKILL.md"))

    def _own_worker(self, request: RequestContext, command_for_people: str) -> Worker:
        if request.principal.worker is None:
            raise FleetError(ErrorCode.USAGE, "only a worker can do this", f"you can use: {command_for_people}")
        return self._access.own_worker(request.principal)

    def _memory_of_role(self, request: RequestContext, name: str) -> str:
        """Return a role's `memory` setting. Refuse a role that has none, because no worker would see its notes."""
        folder = in_source(Path(caller_folder(request)).resolve(), self._paths)
        role = load(self._paths.config, request.env).roles(folder).compose(name.split(",")).role
        if not role.memory:
            hint = "add `memory: project` or `memory: global` to the role's file, which `agent_fleet role list` names"
            raise FleetError(ErrorCode.USAGE, f"the role {name} has no memory, so no worker would see the note", hint)
        return role.memory

    def _find(self, request: RequestContext, numbers: list[str]) -> list[Note]:
        """Return the notes with these numbers. Refuse them all if one does not exist."""
        known = {str(note.number): note for note in self._notes.seen_from(self._access.repository(request))}
        wanted = dict.fromkeys(number.strip() for item in numbers for number in item.split(","))
        if not wanted:
            raise FleetError(ErrorCode.USAGE, "no note is named", "`agent_fleet memory list` shows their numbers")
        for number in wanted:
            if number not in known:
                problem = f"there is no note {number[:40]!r} here; it may have been replaced or deleted"
                raise FleetError(ErrorCode.USAGE, problem, "`agent_fleet memory list` shows the notes' numbers")
        return [known[number] for number in wanted]


def _check_note(content: str, key: str | None) -> None:
    check_text("note", content)
    if "\0" in content:
        raise FleetError(ErrorCode.USAGE, "the note contains a NUL character", "remove that character")
    if len(content) + len(key or "") > _NOTE_CHARS:
        problem = f"a note has at most {_NOTE_CHARS:,} characters"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "keep only the conclusion")


def _listing(notes: list[Note]) -> NoteListResult:
    views = [
        RoleNoteView(
            id=str(note.number),
            role=note.role,
            is_global=not note.repository,
            key=note.key,
            content=note.content,
            author=note.author,
            written_at=timestamp(note.written_at) if note.written_at else None,
            is_approved=note.is_approved,
            is_restricted=bool(note.rights and note.rights.is_restricted),
        )
        for note in notes
    ]
    return NoteListResult(notes=views)
