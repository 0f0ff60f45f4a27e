"""Tells the user which parts of their own set-up a worker does not get, once for each project and harness."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically

_PENDING = "left-behind.json"


def warnings_for(paths: FleetPaths, worker: Worker, fixes: Mapping[str, str], notices: Sequence[str] = ()) -> list[str]:
    """Return a warning that lists what a worker does not get, unless the user has already been told of every item.

    `fixes` maps each item to the flag or setting that would provide it. `notices` are other warnings that are also
    given only once. A utility sandbox always gets the warnings, so that `doctor` can show them.
    """
    if not fixes and not notices:
        return []
    if not worker.launch.is_utility:
        # Nobody reads the warnings of a later run, and those of a worker's own workers do not reach the user.
        if worker.became_ready or worker.parent:
            return []
        told = _read(_told_file(paths, worker))
        fixes = {} if fixes.keys() <= told else fixes
        notices = [notice for notice in notices if notice not in told]
        if fixes or notices:
            write_atomically(paths.run_folder(worker.run_id) / _PENDING, json.dumps([*fixes, *notices]), sync=False)
    if not fixes:
        return list(notices)
    items = "".join(f"\n  - {_describe(what, fix)}" for what, fix in fixes.items())
    return [*notices, f"{worker.launch.title} workers here do not get:{items}"]


def _describe(what: str, fix: str) -> str:
    if fix == f"--read {shlex.quote(what)}":
        what = "a folder" if os.path.isdir(what) else "a file"
    return f"{what} ({fix})" if fix else what


def record_as_told(paths: FleetPaths, worker: Worker) -> None:
    """Record that the user has seen a run's list of missing items, so that it is not repeated.

    Call this only after the handshake, since a failed spawn shows no warnings.
    """
    if named := _read(paths.run_folder(worker.run_id) / _PENDING):
        file = _told_file(paths, worker)
        with contextlib.suppress(OSError):  # The user is then told again.
            write_atomically(file, json.dumps(sorted(named | _read(file))), sync=False)


def _told_file(paths: FleetPaths, worker: Worker) -> Path:
    key = os.fsencode(f"{worker.launch.harness} {worker.launch.repository}")
    return paths.state / "left-behind" / hashlib.sha256(key).hexdigest()[:16]


def _read(file: Path) -> set[str]:
    try:
        return set(json.loads(file.read_bytes()))
    except (OSError, ValueError):
        return set()
