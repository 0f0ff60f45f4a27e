"""Defines `task import`, which puts GitHub issues on the board."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.issues import ImportResult


@command("task import", needs=("saved_settings", "environment"))
async def import_issues(
    call: Call,
    issues: Annotated[list[str] | None, Arg("The numbers or the URLs of the issues.", "ISSUE")] = None,
    *,
    label: Annotated[
        list[str] | None,
        Arg("Import every open issue that has this label. With several labels, an issue must have them all.", "NAME"),
    ] = None,
    refresh: Annotated[bool, Arg("Replace the text of an issue's task with the text that the issue has now.")] = False,
) -> ImportResult:
    """Make a task of each of these GitHub issues.

    An issue that has a task already gets no second one. If an issue's author has no write access to the repository,
    the task is only `proposed`, and no worker gets it until you approve it. The pull request for a task closes its
    issue.
    """
    return await call.services.issues.import_issues(call.request, issues or [], labels=label or [], refresh=refresh)
