"""Gives the links to hosts the user's current SSH agent, when the agent that they were using has ended."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping

from fleet.errors import FleetError
from fleet.hosts import registry, ssh
from fleet.workers.core import Core


async def adopt_agent(core: Core, env: Mapping[str, str]) -> None:
    """Save a caller's agent for each host whose own has ended, and have the unreachable hosts tried again at once."""

    def save() -> None:
        for host in registry.read_all(core.paths).values():
            if (renewed := ssh.with_live_agent(host, env)) is not host:
                registry.save(core.paths, renewed)

    if any(ssh.with_live_agent(host, env) is not host for host in core.hosts.all().values()):
        with contextlib.suppress(FleetError, OSError):  # The caller's own command has nothing to do with this.
            await asyncio.to_thread(save)
            core.hosts.reload()
