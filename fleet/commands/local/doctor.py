"""Defines the `doctor` command, and the repair that it runs in a process of its own."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.results.maintenance import DoctorResult
from fleet.services import doctor
from fleet.wire import Json


@command("doctor", where="here", reads=True)
def check_machine(
    client: Client,
    *,
    fix: Annotated[bool, Arg("Apply the fixes that do not need root.", for_people=True)] = False,
    project: Annotated[
        bool,
        Arg(
            "Check the current project instead: run its setup and its checks in a new private workspace.",
            details="They run in the sandbox of the default permission profile, and the workspace is then deleted.",
            for_people=True,
        ),
    ] = False,
) -> DoctorResult:
    """Check that this machine can run workers, by starting each harness in this folder, and each sandbox.

    The checks call no model, and change nothing unless you give `--fix`. The exit status is 1 if any check fails.
    """
    if project and fix:
        raise FleetError(ErrorCode.USAGE, "--fix doesn't go with --project", "run `agent_fleet doctor --fix` by itself")
    return doctor.check_project(client) if project else doctor.check_machine(client, fix=fix)


@command("rebuild", where="here", hidden=True)
def rebuild(client: Client) -> Json:
    """Move a damaged database aside, and start a new daemon, which rebuilds the records of live workers."""
    return doctor.rebuild(client)
