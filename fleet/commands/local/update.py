"""Defines the `versions` and `update` commands."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.results.maintenance import UpdateResult, VersionsResult
from fleet.services import updates
from fleet.services.local_context import LocalContext
from fleet.wire import Json


@command("versions", where="here", reads=True)
def versions(context: LocalContext) -> VersionsResult:
    """Show the installed and the latest version of agent-fleet and of each harness.

    The command also shows how each program was installed, and looks for the latest version in the same place.
    """
    return updates.versions(context)


@command("update", where="here", reads=True)
def update(
    client: Client,
    names: Annotated[
        list[str] | None,
        Arg(
            "The programs to update, which are `agent-fleet` or harnesses. By default, all of them are included.",
            "NAME",
        ),
    ] = None,
    *,
    execute: Annotated[
        bool, Arg("Run the update commands. Without this flag, they are only shown.", for_people=True)
    ] = False,
) -> UpdateResult:
    """Show or run the commands that update agent-fleet and each harness.

    Each program is updated from the place that it was installed from.
    """
    return updates.update(client, names, execute=execute)


# The `update` of an earlier release runs this in the release that it has installed, so the name must not change.
@command("replace-daemon", where="here", hidden=True)
def replace_daemon(client: Client) -> Json:
    """Replace the daemon with one that runs this installation. Workers and jobs carry on."""
    return updates.replace_daemon(client)
