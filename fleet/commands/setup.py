"""mcp stdio, call and setup: the ways in for an agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands.registry import Arg, LocalContext, command
from fleet.wire import Json

if TYPE_CHECKING:
    pass


@command("setup", gives="changes executed", where="here", served="people")
def setup(
    place: LocalContext,
    harness: Annotated[str, Arg("claude, codex, pi or opencode.")],
    *,
    execute: Annotated[bool, Arg("Make the changes, instead of only showing them.")] = False,
    remove: Annotated[bool, Arg("Undo an earlier setup. This too needs --execute.")] = False,
) -> Json:
    """Let a harness of yours manage workers: give it our tools, a skill, and word of finished workers.

    Your other settings are kept.
    """
    from fleet.maintenance.harness_setup import apply, plan

    changes = plan(harness, place.paths.config, place.env, remove=remove)
    if execute:
        apply(changes)
    listed = [{"path": str(each.path), "action": each.action, "text": each.summary} for each in changes]
    return {"changes": listed, "executed": execute}
