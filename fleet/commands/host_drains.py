"""Defines the commands `host drain` and `host resume`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.host_drains import HostDrainResult, HostResumeResult

Name = Annotated[str, Arg("The name of the host.")]


@command("host drain", served="people")
async def drain(
    call: Call,
    name: Name,
    *,
    timeout: Annotated[float | None, Arg("Stop waiting after this long. The drain goes on.", "SECONDS")] = None,
) -> HostDrainResult:
    """Start no new runs on a host, and move its workers to other hosts between their turns.

    The command waits until each workspace has left, and fails with the reasons if some have to stay. It is safe to
    repeat. Ignored files and background processes do not move, and a workspace with a stash or another branch stays.
    """
    return await call.services.host_drains.drain(call.request, name, timeout=timeout)


@command("host resume", served="people")
async def resume(call: Call, name: Name) -> HostResumeResult:
    """Let a drained host take runs again. The workers that have moved stay where they are."""
    return await call.services.host_drains.resume(call.request, name)
