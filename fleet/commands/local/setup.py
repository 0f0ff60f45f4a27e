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
    harness: Annotated[str, Arg("The coding agent to set up, which is `claude`, `codex`, `pi` or `opencode`.")],
    *,
    execute: Annotated[bool, Arg("Make the changes. Without this flag, they are only shown.")] = False,
    remove: Annotated[bool, Arg("Undo an earlier setup. Without `--execute`, the changes are only shown.")] = False,
) -> SetupResult:
    """Set up your own coding agent to manage workers.

    The agent gets agent-fleet's MCP tools, a skill that explains them, and a way to learn that a worker has finished.
    Your other settings are kept.
    """
    return set_up(context, harness, execute=execute, remove=remove)
