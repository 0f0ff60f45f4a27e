"""Defines the `permissions` commands that look at this host."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.local.permissions import Profile
from fleet.commands.registry import Arg, command
from fleet.results.permissions import PermissionsShowResult, PermissionsVerifyResult
from fleet.services import sandboxes
from fleet.services.local_context import LocalContext


@command("permissions show", where="here", reads=True)
def show(
    context: LocalContext,
    profile: Profile,
    *,
    cwd: Annotated[
        str | None, Arg("Show the properties for a worker in this folder, instead of the current one.", "FOLDER")
    ] = None,
) -> PermissionsShowResult:
    """Print the systemd unit properties that a permission profile gives a worker in this folder.

    A real worker also gets a few paths that its harness needs.
    """
    return sandboxes.show(context, profile, cwd)


@command("permissions verify", where="here", reads=True)
def verify(
    client: Client,
    profile: Annotated[str | None, Arg("The permission profile to test. By default, every one is tested.")] = None,
) -> PermissionsVerifyResult:
    """Start a real sandbox, and test each promise that a permission profile makes.

    Each promise is reported as held, broken, or not available on this host. The command also tests whether a browser
    can be driven in the sandbox. It needs no harness. The exit status is 1 if a promise is broken, or if the sandbox
    cannot start.
    """
    return sandboxes.verify(client, profile)
