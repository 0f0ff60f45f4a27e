"""Does the daemon's part of `maintenance.probe`: it starts a sandbox, runs one check there, and removes it."""

from __future__ import annotations

from fleet.launch.flags import SpawnFlags, to_spawn_options
from fleet.results.maintenance import DoctorResult
from fleet.results.permissions import ProbeResult, PromiseView
from fleet.services.access import Access
from fleet.services.project_check import ProjectCheck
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
        request.require_command("trial")
        options = to_spawn_options(flags, is_utility=True)
        async with utility_sandbox(self._core, options, request.env) as sandbox:
            of_plan = list(sandbox.worker.warnings)
            finished = await sandbox.run(check)
            findings = self._core.records.store.findings(sandbox.worker.spawn_id)
            promises = [PromiseView.model_validate(finding) for finding in findings]
            warnings = [warning for warning in sandbox.worker.warnings if warning not in of_plan]
            return ProbeResult(
                output=finished.output, sandbox=sandbox.worker.sandbox, promises=promises, warnings=warnings
            )

    async def check_project(self, request: RequestContext) -> DoctorResult:
        """Run the setup and the checks of the caller's project in a new private workspace, and report on each."""
        request.require_command("check-project")
        checks = [outcome.view() async for outcome in ProjectCheck(self._core, request).steps()]
        return DoctorResult(checks=checks, fixed=[], root_commands="")
