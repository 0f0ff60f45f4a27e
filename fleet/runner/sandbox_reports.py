"""What each permission profile was last proved to hold on this host, by a spawn or by `permissions verify`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from urllib.parse import quote

from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically
from fleet.wire import Json
from fleet.wire_types import Finding


def latest(paths: FleetPaths, profile: str) -> Json:
    untried: Json = {"permissionProfile": profile, "sandbox": None, "promises": [], "browser": [], "problem": None}
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {**untried, **json.loads(_file(paths, profile).read_bytes())}
    return untried


def remember(paths: FleetPaths, verdict: Json) -> None:
    with contextlib.suppress(OSError):  # It is only a report.
        if verdict != latest(paths, verdict["permissionProfile"]):
            paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(_file(paths, verdict["permissionProfile"]), json.dumps(verdict))


def remember_run(paths: FleetPaths, worker: Worker, findings: list[Finding]) -> None:
    """Unless its flags made its sandbox another than the profile's."""
    if not worker.launch.departs_from_profile:
        known = latest(paths, worker.launch.permission_profile)
        remember(paths, known | {"sandbox": worker.sandbox, "promises": findings, "problem": None})


def _file(paths: FleetPaths, profile: str) -> Path:
    return paths.state / "verdicts" / f"{quote(profile, safe='')}.json"
