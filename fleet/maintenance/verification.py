"""Verifies the sandboxes of permission profiles on this host, and recalls what was last found."""

from __future__ import annotations

from fleet.client import Client
from fleet.maintenance.probe import probe_harness
from fleet.paths import FleetPaths
from fleet.results.permissions import SandboxReport
from fleet.runner.local import sandbox_reports


def verify_profiles(client: Client, names: list[str]) -> list[SandboxReport]:
    """Start the sandbox of each permission profile, try a browser in it, and save the reports."""
    with probe_harness(client) as probe:
        reports = [probe.verify(name, with_browser=True) for name in names]
    for report in reports:
        sandbox_reports.remember(client.paths, report.to_json())
    return reports


def latest_report(paths: FleetPaths, name: str) -> SandboxReport:
    """Return the last report on a permission profile's sandbox. It is empty if that sandbox has never started."""
    return SandboxReport.model_validate(sandbox_reports.latest(paths, name))
