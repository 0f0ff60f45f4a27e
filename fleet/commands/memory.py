"""Defines the `memory` and `skill` commands. Workers store and recall notes, and a person looks after them."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.memory import NoteListResult, RecallResult, SkillResult, StoredNoteResult

NoteIds = Annotated[list[str], Arg("The numbers of the notes, as `memory list` shows them.", "ID")]


@command("memory list", reads=True)
async def list_notes(
    call: Call, role: Annotated[str | None, Arg("The role. By default, the notes of every role are listed.")] = None
) -> NoteListResult:
    """List the notes that roles have for this repository, with the newest first."""
    return call.services.memory.list_notes(call.request, role)


@command("memory add")
async def add(
    call: Call,
    role: Annotated[str, Arg("The role whose workers get the note. It must have a `memory`.")],
    content: Annotated[str, Arg("The note, in one or two sentences.", from_file=True)],
    *,
    key: Annotated[
        str | None, Arg("Store the note under this short name, and replace any note that has that name.")
    ] = None,
) -> NoteListResult:
    """Add a note to a role's memory, for every later worker that has the role."""
    return await call.services.memory.add(call.request, role, content, key=key)


@command("memory approve")
async def approve(call: Call, ids: NoteIds) -> NoteListResult:
    """Let a worker's notes reach the workers of its role that have more rights than it had."""
    return call.services.memory.approve(call.request, ids)


@command("memory delete", destroys=True)
async def delete(call: Call, ids: NoteIds) -> NoteListResult:
    """Delete notes from a role's memory."""
    return call.services.memory.delete(call.request, ids)


@command("memory store", scope="worker", served="workers")
async def store(
    call: Call,
    content: Annotated[str, Arg("The note, in one or two sentences.")],
    *,
    key: Annotated[
        str | None, Arg("Store the note under this short name, and replace any note that has that name.")
    ] = None,
) -> StoredNoteResult:
    """Save a note for later workers that have your role."""
    return call.services.memory.store(call.request, content, key=key)


@command("memory recall", scope="worker", served="workers", reads=True)
async def recall(
    call: Call,
    query: Annotated[str | None, Arg("The words to look for. Without them, you get the latest notes.")] = None,
) -> RecallResult:
    """Find the notes that workers with your role have saved."""
    return call.services.memory.recall(call.request, query)


@command("skill", scope="worker", served="workers", reads=True)
async def skill(call: Call, name: Annotated[str, Arg("The name of the skill.")]) -> SkillResult:
    """Read one of the skills that your role gives you."""
    return call.services.memory.read_skill(call.request, name)
