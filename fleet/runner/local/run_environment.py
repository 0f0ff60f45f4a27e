"""Works out the environment variables that a run's harness is started with."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.drivers.worker_setup import WorkerSetup
from fleet.launch.caller_setup import allowed_environment, matches
from fleet.model.launch import PORTS_EACH
from fleet.model.worker import Worker
from fleet.roles.dialects import dialect_variables
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import RunSandbox
from fleet.sandbox.git import find_repository
from fleet.sandbox.toolchains import Toolchains, passed_variables

# These would tell a worker that it is someone else, or let it speak to systemd for the caller's own unit.
NEVER_INHERITED = ("AGENT_FLEET_MANAGER", "INVOCATION_ID", "LISTEN_*", "NOTIFY_SOCKET", "OLDPWD", "WATCHDOG_*")


def environment_of(inputs: RunInputs, setup: WorkerSetup, sandbox: RunSandbox | None) -> dict[str, str]:
    """Return the harness's variables. Each source overrides those before it."""
    allowed = allowed_environment(inputs.caller_env, inputs.harness, inputs.permission)
    env = {"HOME": str(inputs.user_home), "PATH": inputs.caller_env.get("PATH", os.defpath)}
    env |= passed_variables(inputs.caller_env)
    left_out = [*NEVER_INHERITED, *setup.dropped_variables]
    env |= {name: value for name, value in allowed.items() if not matches(name, left_out)}
    if sandbox or inputs.launch.checkout:
        env |= _trust_variables(inputs)
    if sandbox:
        env |= sandbox.default_environment()
    env |= configured_variables(inputs)
    env |= dialect_variables(inputs.role.dialect, inputs.worker.id)
    env |= inputs.granted_env
    env |= setup.proxy_variables
    env |= setup.env
    if sandbox:
        env |= sandbox.java_environment(env) | sandbox.fixed_environment()
    if inputs.harness.state_variable:
        env[inputs.harness.state_variable] = str(inputs.folders.state)
    env["PWD"] = str(inputs.workspace)
    env["AGENT_FLEET_WORKER"] = inputs.worker.id
    env["AGENT_FLEET_ARTIFACTS"] = str(inputs.folders.artifacts)
    return env | _workspace_variables(inputs.worker)


def given_variables(inputs: RunInputs) -> dict[str, str]:
    """Return the variables that a run gets from its caller, the config, its role and its grants."""
    allowed = allowed_environment(inputs.caller_env, inputs.harness, inputs.permission)
    return allowed | configured_variables(inputs) | inputs.granted_env


def configured_variables(inputs: RunInputs) -> dict[str, str]:
    """Return the variables that the permission profile, the harness's file, the launch profile and the role set."""
    home = inputs.folders.home if inputs.launch.hardened else inputs.user_home
    env = {name: _expand_home(value, home) for name, value in inputs.permission.environment.items()}
    env |= inputs.harness.env
    env |= inputs.launch_profile.env
    return env | {name: value for name, value in inputs.role.env.items() if name not in ("HOME", "NOTIFY_SOCKET")}


def _trust_variables(inputs: RunInputs) -> dict[str, str]:
    """Return the variables that have version managers trust the worker's folder as far as they trust the user's."""
    toolchains = Toolchains(inputs.user_home, inputs.caller_env)
    if checkout := inputs.launch.checkout:
        return toolchains.trust_variables(Path(checkout.source), Path(checkout.root))
    repository = find_repository(inputs.workspace, inputs.user_home)
    root = repository.root if repository else inputs.workspace
    return toolchains.trust_variables(root, root)


def _expand_home(value: str, home: Path) -> str:
    return f"{home}{value[1:]}" if value.startswith("~/") else value


def _workspace_variables(worker: Worker) -> dict[str, str]:
    checkout = worker.launch.checkout
    if checkout is None:
        return {}
    return {
        "AGENT_FLEET_WORKER": checkout.owner if worker.launch.is_utility else worker.id,
        "AGENT_FLEET_WORKSPACE": checkout.root,
        "AGENT_FLEET_OWNER": checkout.owner,
        "AGENT_FLEET_PORT": str(checkout.port),
        "AGENT_FLEET_LAST_PORT": str(checkout.port + PORTS_EACH - 1),
    }
