"""memory and skill: what a role gives its workers."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import as_worker
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import read_small_file, user_home
from fleet.services.inputs import check_text
from fleet.wire import Json

_NOTE_CHARS = 4000
_QUERY_WORDS = 20


@command("memory store", gives="key", scope="worker", served="workers")
async def store(
    call: Call,
    content: Annotated[str, Arg("One or two sentences.")],
    *,
    key: Annotated[str | None, Arg("A short name. It replaces the note of that name.")] = None,
) -> Json:
    """Keep a note for later workers of your role."""
    check_text("note", content)
    if len(content) + len(key or "") > _NOTE_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"a note has at most {_NOTE_CHARS:,} characters", "keep only the conclusion"
        )
    records = call.core.records
    records.store.notes.keep(_shelf(call), key or call.id, records.redactor.redact(as_worker(call), content))
    return {"key": key or call.id}


@command("memory recall", gives="notes", scope="worker", served="workers", reads=True)
async def recall(
    call: Call, query: Annotated[str | None, Arg("Words to look for. By default, the latest.")] = None
) -> Json:
    """Find the notes that workers of your role have kept."""
    words = (query or "").lower().split()
    if len(words) > _QUERY_WORDS:
        call.send_progress({"warning": f"only the first {_QUERY_WORDS} words of the query were looked for"})
    found = call.core.records.store.notes.find(_shelf(call), words[:_QUERY_WORDS])
    return {"notes": [{"key": key, "content": content} for key, content in found]}


@command("skill", gives="content", scope="worker", served="workers", reads=True)
async def skill(call: Call, name: Annotated[str, Arg("The skill's name.")]) -> Json:
    """Read one of your skills."""
    from fleet.roles import skills

    patterns = as_worker(call).launch.role_policy.skills
    found = skills.matching(["*"] if patterns is None else patterns, call.paths.config, user_home(call.env))
    if name not in found:
        raise unknown("skill", name, found, "" if found else "you have none")
    return {"content": read_small_file(found[name] / "SKILL.md")}


def _shelf(call: Call) -> str:
    launch = as_worker(call).launch
    return f"{launch.role}\n{launch.repository if launch.role_policy.memory == 'project' else ''}"
