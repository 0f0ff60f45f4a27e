"""Defines the hidden commands through which `doctor`, `models` and `permissions verify` start a sandbox."""

from __future__ import annotations

from typing import Unpack

from fleet.commands.call import Call
from fleet.commands.registry import command
from fleet.launch.flags import Check, SpawnFlags
from fleet.results.maintenance import DoctorResult
from fleet.results.permissions import ProbeResult


@command("trial", hidden=True)
async def probe(call: Call, *, check: Check = None, **options: Unpack[SpawnFlags]) -> ProbeResult:
    """Start a worker, have it run a check or else ask its harness about its models and its login, and stop it."""
    return await call.services.probes.probe(call.request, options, check)


@command("check-project", hidden=True)
async def check_project(call: Call) -> DoctorResult:
    """Run the setup and the checks of the current project in a new private workspace."""
    return await call.services.probes.check_project(call.request)
