"""Checks and applies, on a host, what `grant` gives a live worker there."""

from __future__ import annotations

import asyncio
from typing import Annotated

from pydantic import Field

from fleet.launch.caller_setup import bounds
from fleet.model.launch import Grants
from fleet.model.worker import Worker
from fleet.runner.local import run_spec
from fleet.runner.remote.context import HostContext
from fleet.sandbox import remote_grants
from fleet.sandbox.profiles import PermissionProfile

_Warnings = Annotated[list[Annotated[str, Field(max_length=10_000)]], Field(max_length=1000)]


class GrantCalls:
    """Answers the home's calls about a grant to a worker on this host."""

    def __init__(self, context: HostContext) -> None:
        self._context = context

    async def check_paths(self, worker: Worker, named: Grants, profile: PermissionProfile) -> _Warnings:
        """Refuse paths that are missing here or that a sandbox must hide here, and return any warnings about them."""
        env = self._context.environment()
        launch = worker.launch.model_copy(update={"grants": named})
        required = [*named.read, *named.write, *named.sockets]

        def check() -> list[str]:
            hidden = bounds(profile, env, self._context.paths)
            return remote_grants.check_on_host(launch, hidden, env, required=required).warnings

        return await asyncio.to_thread(check)

    async def check_servers(self, worker: Worker, names: list[str]) -> None:
        """Refuse MCP servers that neither the repository nor this host's user has defined. The worker is running."""
        context = self._context
        launch = worker.launch.model_copy(update={"grants": worker.launch.grants.model_copy(update={"mcp": names})})
        settings = context.settings_of(worker)
        await asyncio.to_thread(run_spec.check_servers, worker, launch, context.paths, context.runtime, settings)

    async def widen_proxy(self, worker: Worker) -> list[tuple[str, int]] | None:
        """Add a running worker's hosts and ports to its proxy's policy, as `HomeRunner.widen_proxy` does."""
        return await self._context.runner.widen_proxy(worker, self._context.settings_of(worker))
