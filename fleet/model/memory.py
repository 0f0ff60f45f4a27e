"""Defines a note in a role's memory, and the rights of the worker that wrote it."""

from __future__ import annotations

from typing import NamedTuple

from pydantic import BaseModel


class Rights(BaseModel):
    """Lists what a worker may do, in a form in which two workers can be compared."""

    is_sandboxed: bool
    # Each entry names one right, such as "write" or "variable NPM_TOKEN".
    granted: list[str] = []
    # The paths that the worker's permission profile hides from it.
    hidden: list[str] = []

    @property
    def is_restricted(self) -> bool:
        """Return whether the worker is read-only or has a closed network, and so has less than a builder."""
        return self.is_sandboxed and not {"write", "network open"} <= set(self.granted)

    def covers(self, other: Rights) -> bool:
        """Return whether a worker with these rights may do all that a worker with the other rights may."""
        if not (self.is_sandboxed and other.is_sandboxed):
            return not self.is_sandboxed
        more = set(other.granted) - set(self.granted)
        if "network open" in self.granted:
            more = {right for right in more if not right.startswith("host ")}
        if "all tools" in self.granted:
            more = {right for right in more if not right.startswith("tools ")}
        return not more and set(self.hidden) <= set(other.hidden)


class Note(NamedTuple):
    """Holds one note of a role's memory."""

    # A note that replaces another gets a new number, so an approval by number is always for the text that was read.
    number: int
    role: str
    # This is empty for a role whose memory is shared among all repositories.
    repository: str
    key: str
    content: str
    # Release 0.1.0 recorded neither the author nor the time.
    author: str | None
    written_at: float | None
    # The author's rights. This is None once a person has written or approved the note.
    rights: Rights | None

    @property
    def is_approved(self) -> bool:
        """Return whether a person has written or approved the note."""
        return self.rights is None and self.author is not None

    def may_reach(self, reader: Rights) -> bool:
        """Return whether a worker with these rights may be given the note."""
        return self.rights is None or self.rights.covers(reader)
