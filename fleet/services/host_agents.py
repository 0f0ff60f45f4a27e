"""Replaces the SSH agent that is saved for a host with the caller's agent, once the saved agent has ended."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping

from fleet.errors import FleetError
from fleet.hosts import registry, ssh
from fleet.workers.core import Core


async def adopt_agent(core: Core, env: Mapping[str, str]) -> None:
    """Save the caller's SSH agent for each host whose saved agent has ended, and reconnect to unreachable hosts."""

    def save() -> None:
        for host in registry.read_all(core.paths).values():
            if (renewed := ssh.with_live_agent(host, env)) is not host:
                registry.save(core.paths, renewed)

    if any(ssh.with_live_agent(host, env) is not host for host in core.hosts.all().values()):
        with contextlib.suppress(FleetError, OSError):  # The caller's own command has nothing to do with this.
            await asyncio.to_thread(save)
            core.hosts.reload()
