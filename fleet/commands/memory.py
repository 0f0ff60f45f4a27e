"""Defines the `memory` and `skill` commands, which a role can give its workers."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.memory import RecallResult, SkillResult, StoredNoteResult


@command("memory store", scope="worker", served="workers")
async def store(
    call: Call,
    content: Annotated[str, Arg("One or two sentences.")],
    *,
    key: Annotated[str | None, Arg("A short name. It replaces the note of that name.")] = None,
) -> StoredNoteResult:
    """Keep a note for later workers of your role."""
    return call.services.memory.store(call.request, content, key=key)


@command("memory recall", scope="worker", served="workers", reads=True)
async def recall(
    call: Call, query: Annotated[str | None, Arg("Words to look for. By default, the latest.")] = None
) -> RecallResult:
    """Find the notes that workers of your role have kept."""
    return call.services.memory.recall(call.request, query)


@command("skill", scope="worker", served="workers", reads=True)
async def skill(call: Call, name: Annotated[str, Arg("The skill's name.")]) -> SkillResult:
    """Read one of your skills."""
    return call.services.memory.read_skill(call.request, name)
