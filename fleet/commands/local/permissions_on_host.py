"""Defines the `permissions` commands that look at this host."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.local.permissions import Profile
from fleet.commands.registry import Arg, command
from fleet.launch.flags import Cwd
from fleet.results.permissions import PermissionsShowResult, PermissionsVerifyResult
from fleet.services import sandboxes
from fleet.services.local_context import LocalContext


@command("permissions show", where="here", reads=True)
def show(context: LocalContext, profile: Profile, *, cwd: Cwd = None) -> PermissionsShowResult:
    """Print the unit properties that a profile gives a worker in this folder. Its harness adds a few paths."""
    return sandboxes.show(context, profile, cwd)


@command("permissions verify", where="here", reads=True)
def verify(
    client: Client, profile: Annotated[str | None, Arg("A permission profile. By default, each.")] = None
) -> PermissionsVerifyResult:
    """Start a real unit, and print each promise as held, broken, or not available on this host.

    It also tries whether a browser can be driven there. It needs no harness. The exit status is 1 if a promise
    is broken, or if the sandbox cannot start.
    """
    return sandboxes.verify(client, profile)
