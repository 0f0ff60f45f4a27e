"""Stores the latest test results of each permission profile's sandbox, from a spawn or `permissions verify`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from urllib.parse import quote

from fleet.model.promises import KEYS_PROMISE
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically
from fleet.wire import Json
from fleet.wire_types import Finding


def latest(paths: FleetPaths, profile: str) -> Json:
    """Return a profile's report, or an empty one if it has never been proved."""
    empty: Json = {"permissionProfile": profile, "sandbox": None, "promises": [], "browser": [], "problem": None}
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {**empty, **json.loads(_file(paths, profile).read_bytes())}
    return empty


def remember(paths: FleetPaths, report: Json) -> None:
    """Store a report as the latest of its profile."""
    with contextlib.suppress(OSError):  # A report that cannot be kept must not fail a spawn.
        if report != latest(paths, report["permissionProfile"]):
            paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(_file(paths, report["permissionProfile"]), json.dumps(report))


def remember_run(paths: FleetPaths, worker: Worker, findings: list[Finding]) -> None:
    """Store the results of a run's sandbox tests, unless flags made that sandbox differ from its profile."""
    if not worker.launch.departs_from_profile:
        earlier = latest(paths, worker.launch.permission_profile)
        of_profile = [finding for finding in findings if finding["promise"] != KEYS_PROMISE]
        remember(paths, earlier | {"sandbox": worker.sandbox, "promises": of_profile, "problem": None})


def _file(paths: FleetPaths, profile: str) -> Path:
    return paths.state / "verdicts" / f"{quote(profile, safe='')}.json"
