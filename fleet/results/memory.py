"""Defines the results of using a role's notes and skills."""

from __future__ import annotations

from fleet.results.base import Result


class StoredNoteResult(Result):
    """Holds the key under which a note was stored."""

    key: str


class NoteView(Result):
    """Shows a note that a worker has kept for its role."""

    key: str
    content: str


class RecallResult(Result):
    """Lists the notes that match a query, best first."""

    notes: list[NoteView]


class RoleNoteView(NoteView):
    """Shows a person a note of a role's memory, with its author and whom it may reach."""

    id: str
    role: str
    # Whether the role's workers share the note across all repositories.
    is_global: bool
    author: str | None
    written_at: str | None
    # Whether a person wrote or approved the note. Otherwise it reaches no worker with more rights than its author.
    is_approved: bool
    # Whether the note is not approved, and its author was read-only or had a closed network.
    is_restricted: bool


class NoteListResult(Result):
    """Lists the notes that a person has asked for, added, approved or deleted."""

    notes: list[RoleNoteView]


class SkillResult(Result):
    """Holds the text of a skill's SKILL.md."""

    content: str
