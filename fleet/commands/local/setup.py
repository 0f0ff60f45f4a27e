"""Defines the `setup` command, which makes one of the user's own harnesses a manager."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.maintenance import SetupResult
from fleet.services.local_context import LocalContext
from fleet.services.setup import set_up


@command("setup", where="here", served="people")
def setup(
    context: LocalContext,
    harness: Annotated[str, Arg("claude, codex, pi or opencode.")],
    *,
    execute: Annotated[bool, Arg("Make the changes, instead of only showing them.")] = False,
    remove: Annotated[bool, Arg("Undo an earlier setup. This too needs --execute.")] = False,
) -> SetupResult:
    """Let a harness of yours manage workers: give it our tools, a skill, and word of finished workers.

    Your other settings are kept.
    """
    return set_up(context, harness, execute=execute, remove=remove)
