"""Defines the `doctor` command, and the repair that it runs in a process of its own."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.results.maintenance import DoctorResult
from fleet.services import doctor
from fleet.wire import Json


@command("doctor", where="here", reads=True)
def check_machine(
    client: Client, *, fix: Annotated[bool, Arg("Apply the fixes that do not need root.", for_people=True)] = False
) -> DoctorResult:
    """Check that this machine can run workers, by starting each harness and each sandbox.

    The checks call no model, and change nothing unless you give `--fix`. The exit status is 1 if any check fails.
    """
    return doctor.check_machine(client, fix=fix)


@command("rebuild", where="here", hidden=True)
def rebuild(client: Client) -> Json:
    """Move a damaged database aside, and start a new daemon, which rebuilds the records of live workers."""
    return doctor.rebuild(client)
