"""Works out the unit that a worker would get on this host, without starting it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.launch.caller_setup import bounds
from fleet.launch.resolve import LaunchPlan
from fleet.paths import FleetPaths
from fleet.runner.local.sandbox import Folders, Needs, RunSandbox
from fleet.sandbox import limits
from fleet.sandbox.profiles import PermissionProfile


class UnitPreview(NamedTuple):
    """Holds a unit's systemd properties, and the hosts that its closed network would allow."""

    properties: dict[str, Any]
    hosts: list[str]


def preview_unit(
    planned: LaunchPlan, profile: PermissionProfile, *, paths: FleetPaths, env: Mapping[str, str]
) -> UnitPreview:
    """Return the unit of a planned launch. Its paths have placeholders for the ids that a real worker would have."""
    properties: dict[str, Any] = {}
    hosts = []
    if profile.hardened:
        runtime = Path(f"/run/user/{os.getuid()}")
        folders = Folders.of(
            paths, runtime, worker_id="ID", conversation="CONVERSATION", run_id="RUN", project=planned.launch.repository
        )
        sandbox = RunSandbox(
            planned.launch,
            profile,
            bounds=bounds(profile, env, paths),
            folders=folders,
            runtime=runtime,
            caller_env={**env, **planned.granted_env},
            needs=Needs(path=env.get("PATH", os.defpath), shown=[], hidden=[], handed=[], endpoints=[]),
            has_namespaces=True,
        )
        properties = sandbox.properties()
        if sandbox.policy:
            hosts = [f"{host}:{port or '*'}" for host, port in sandbox.policy["hosts"]]
    properties["Slice"] = paths.slice
    properties |= limits.of_worker(planned.settings.config.limits, profile.limits, profile.systemd_properties)
    return UnitPreview(properties, hosts)
