"""Names the files through which the daemon and the gateway talk. No sandbox shows them."""

from __future__ import annotations

import json
from pathlib import Path

from fleet.gateway_types import GatewayRun
from fleet.paths import FleetPaths


def run_file(paths: FleetPaths, run_id: str) -> Path:
    """Return the file that tells the gateway how to serve a run."""
    return paths.run_folder(run_id) / "gateway.json"


def policy_file(paths: FleetPaths, run_id: str) -> Path:
    """Return the file that lists the destinations that a run may reach."""
    return paths.run_folder(run_id) / "network.json"


def state_file(paths: FleetPaths, run_id: str) -> Path:
    """Return the file in which the gateway says which version of a run's policy it has applied."""
    return paths.run_folder(run_id) / "network-state.json"


def log_file(paths: FleetPaths) -> Path:
    """Return the log that all of a fleet's gateways write to."""
    return paths.state / "gateway.log"


def read_run(paths: FleetPaths, run_id: str) -> GatewayRun | None:
    """Return the gateway's settings for a run, or None if the run has ended or does not use the gateway."""
    try:
        settings: GatewayRun = json.loads(run_file(paths, run_id).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return settings
