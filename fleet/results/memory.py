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


class SkillResult(Result):
    """Holds the text of a skill's SKILL.md."""

    content: str
