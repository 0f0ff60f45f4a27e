"""What each permission profile was last proved to hold on this host, by a spawn or by `permissions verify`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from urllib.parse import quote

from fleet.paths import Home, write_atomically
from fleet.shapes import Finding
from fleet.store.records import Worker
from fleet.wire import Json


def latest(home: Home, profile: str) -> Json:
    untried: Json = {"permissionProfile": profile, "sandbox": None, "promises": [], "browser": [], "problem": None}
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {**untried, **json.loads(_file(home, profile).read_bytes())}
    return untried


def remember(home: Home, verdict: Json) -> None:
    with contextlib.suppress(OSError):  # It is only a report.
        if verdict != latest(home, verdict["permissionProfile"]):
            home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(_file(home, verdict["permissionProfile"]), json.dumps(verdict))


def remember_run(home: Home, worker: Worker, findings: list[Finding]) -> None:
    """Unless its flags made its sandbox another than the profile's."""
    if not worker.launch.departs_from_profile:
        known = latest(home, worker.launch.permission_profile)
        remember(home, known | {"sandbox": worker.sandbox, "promises": findings, "problem": None})


def _file(home: Home, profile: str) -> Path:
    return home.state / "verdicts" / f"{quote(profile, safe='')}.json"
