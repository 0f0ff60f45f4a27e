"""Builds the systemd properties of a worker's unit."""

from __future__ import annotations

import signal
from typing import Any

from fleet.entry_points import Script
from fleet.runner.local.run_folders import shim_log
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import RunSandbox
from fleet.sandbox import limits

# The daemon keeps the real deadline for a start. systemd's is this much later, and holds if the daemon is broken.
_START_MARGIN_SECONDS = 30


def of_worker(inputs: RunInputs, sandbox: RunSandbox | None) -> dict[str, Any]:
    """Return the properties of the unit that runs a worker's shim."""
    launch, permission = inputs.launch, inputs.permission
    properties = {
        "Description": f"agent-fleet worker {inputs.worker.id}",
        "ExecStart": inputs.client_command(Script.SHIM),
        "Type": "notify",
        "NotifyAccess": "main",
        "Restart": "no",
        "TimeoutStartUSec": int((launch.start_seconds + _START_MARGIN_SECONDS) * 1e6),
        # The shim alone gets SIGTERM, and all the rest get SIGKILL as soon as the shim has gone.
        "KillMode": "mixed",
        "TimeoutStopUSec": int(launch.stop_seconds * 1e6),
        "StandardOutput": "null",
        "StandardErrorFileToAppend": str(shim_log(inputs.paths, inputs.worker.run_id)),
        "Slice": inputs.paths.slice,
    }
    if seconds := inputs.worker.watchdog_seconds:
        # The default signal would make a core dump, and would not end a shim that has been stopped.
        properties |= {"WatchdogUSec": int(seconds * 1e6), "WatchdogSignal": int(signal.SIGKILL)}
    if sandbox:
        properties |= sandbox.properties()
    return properties | limits.of_worker(inputs.config.limits, permission.limits, permission.systemd_properties)
