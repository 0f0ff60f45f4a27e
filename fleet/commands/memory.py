"""Defines the `memory` and `skill` commands, which a role can give its workers."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.memory import RecallResult, SkillResult, StoredNoteResult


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
