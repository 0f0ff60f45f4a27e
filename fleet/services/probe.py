"""Serves `maintenance.probe` in the daemon: starts a sandbox, asks it one thing, and removes it."""

from __future__ import annotations

from fleet.launch.flags import SpawnFlags, to_spawn_options
from fleet.results.permissions import ProbeResult, PromiseView
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.workers.core import Core
from fleet.workers.utility_sandbox import utility_sandbox


class ProbeService:
    """Starts utility sandboxes for `doctor`, `models` and `permissions verify`."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._access = access

    async def probe(self, request: RequestContext, flags: SpawnFlags, check: str | None) -> ProbeResult:
        """Run a shell command in a new sandbox. Without a command, ask its harness about its models and its login."""
        self._access.require_user(request.principal, "probe a harness")
        options = to_spawn_options(flags, is_utility=True)
        async with utility_sandbox(self._core, options, request.env) as sandbox:
            finished = await sandbox.run(check)
            findings = self._core.records.store.findings(sandbox.worker.spawn_id)
            promises = [PromiseView.model_validate(finding) for finding in findings]
            return ProbeResult(output=finished.output, sandbox=sandbox.worker.sandbox, promises=promises)
