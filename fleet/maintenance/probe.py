"""Starts a harness or a sandbox for real, in a temporary fleet, to find out what it does on this host."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.client import Client
from fleet.entry_points import Script, script_command
from fleet.errors import ErrorCode, FleetError
from fleet.maintenance.temporary_fleet import temporary_fleet
from fleet.results.permissions import ProbeResult, SandboxReport
from fleet.results.views import ReasonView
from fleet.routing.inventory import Inventory
from fleet.routing.route import READ_ONLY_PROFILE
from fleet.settings.harnesses import NO_HARNESS


class HarnessReport(NamedTuple):
    """Holds a harness's models and login state, and the warnings about the user's settings for that harness."""

    inventory: Inventory
    warnings: list[str]


class HarnessProbe:
    """Starts harnesses and sandboxes in new units, to test what they can do. No model is called."""

    def __init__(self, client: Client, workspace: Path) -> None:
        self._client = client
        self._workspace = workspace

    def inventory(self, harness: str) -> Inventory:
        """Start a harness, and ask it for its models and whether it has a login."""
        return self._describe(harness, self._workspace).inventory

    def start_in(self, harness: str, folder: str | None) -> HarnessReport:
        """Start a harness read-only in the user's folder, or in an empty folder if a worker could not work there."""
        try:
            return self._describe(harness, Path(folder) if folder else self._workspace)
        except FleetError as error:
            if error.code not in (ErrorCode.BAD_WORKSPACE, ErrorCode.NO_FOLDER):
                raise
            return self._describe(harness, self._workspace)

    def verify(self, permission_profile: str, *, with_browser: bool) -> SandboxReport:
        """Start a permission profile's sandbox without a harness, and report on each of its promises."""
        check = shlex.join(script_command(Script.BROWSER)) if with_browser else "echo []"
        try:
            result = self._run(NO_HARNESS.name, permission_profile, self._workspace, check=check)
        except FleetError as error:
            if error.code != ErrorCode.SANDBOX:
                raise
            return SandboxReport(
                permission_profile=permission_profile,
                sandbox=None,
                promises=error.details.get("promises", []),
                browser=[],
                problem=ReasonView(code=error.code, message=error.message, hint=error.hint),
            )
        return SandboxReport(
            permission_profile=permission_profile,
            sandbox=result.sandbox,
            promises=result.promises,
            browser=json.loads(result.output),
            problem=None,
        )

    def _describe(self, harness: str, folder: Path) -> HarnessReport:
        try:
            result = self._run(harness, READ_ONLY_PROFILE, folder, check=None)
        except FleetError as error:
            if error.code == ErrorCode.AUTH and "no provider" in error.message:
                return HarnessReport(Inventory(models={}, has_login=False), warnings=[])
            raise
        return HarnessReport(Inventory.model_validate_json(result.output), result.warnings)

    def _run(self, harness: str, permission_profile: str, folder: Path, *, check: str | None) -> ProbeResult:
        arguments = {
            "harness": harness,
            "permissionProfile": permission_profile,
            "cwd": str(folder),
            "check": check,
        }
        answer = self._client.call("trial", arguments) or {}
        # The daemon may add other keys to a result, such as the count of unread mail.
        return ProbeResult(**{key: answer[key] for key in ProbeResult.model_fields})


@contextlib.contextmanager
def probe_harness(user: Client, *, with_config: bool = True) -> Iterator[HarnessProbe]:
    """Yield a probe whose fleet is removed afterwards. It has the user's config, or else an empty one."""
    with temporary_fleet(user) as client:
        workspace = client.paths.state.parent / "work"
        # The promises about git can be tested only if these exist.
        (workspace / ".git/hooks").mkdir(parents=True)
        (workspace / ".git/config").touch()
        if not with_config:
            client.paths = client.paths._replace(config=client.paths.state)
            (client.paths.config / "config.yaml").touch()
        client.on_note = lambda _: None
        yield HarnessProbe(client, workspace)
