"""Builds the systemd properties of a worker's unit, and of the network proxy that starts with it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fleet.entry_points import Script, UnitModule
from fleet.runner.local import proxy_policy
from fleet.runner.local.run_folders import shim_log
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import RunSandbox
from fleet.sandbox import limits
from fleet.systemd.install import launch_command
from fleet.wire_types import ProxyPolicy

# The daemon keeps the real deadline for a start. systemd's is this much later, and holds if the daemon is broken.
_START_MARGIN_SECONDS = 30


def of_worker(inputs: RunInputs, sandbox: RunSandbox | None, helper_units: Iterable[str]) -> dict[str, Any]:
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
        "Wants": list(helper_units),
    }
    if sandbox:
        properties |= sandbox.properties()
    return properties | limits.of_worker(inputs.config.limits, permission.limits, permission.systemd_properties)


def prepare_proxy(inputs: RunInputs, policy: ProxyPolicy) -> dict[str, Any]:
    """Write the policy of a run's network proxy to a file, and return the properties of the proxy's unit."""
    paths, worker = inputs.paths, inputs.worker
    policy_file = proxy_policy.policy_file(paths, worker.run_id)
    state_file = proxy_policy.state_file(paths, worker.run_id)
    socket = inputs.folders.runtime_dir / "proxy.sock"
    proxy_policy.save(paths, worker, policy)
    return {
        "Description": f"agent-fleet network proxy of {worker.id}",
        "ExecStart": launch_command(paths, UnitModule.PROXY, str(policy_file), str(socket), str(state_file)),
        "Restart": "on-failure",
        "StopWhenUnneeded": True,
        "CollectMode": "inactive-or-failed",
        "Slice": paths.slice,
        "NoNewPrivileges": True,
        "StandardOutput": "null",
        "StandardErrorFileToAppend": str(shim_log(paths, worker.run_id)),
    }
