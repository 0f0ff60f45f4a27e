"""Keeps the file from which a run's proxy reads its policy, and reads what the proxy says it has applied."""

from __future__ import annotations

import json
import os

from fleet.credentials.environment import saved_environment
from fleet.gateway.files import policy_file, state_file
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, user_home, write_atomically
from fleet.runner.local.packages import packages
from fleet.sandbox import network
from fleet.settings.load import Settings
from fleet.wire_types import ProxyPolicy, ProxyState


def save(paths: FleetPaths, worker: Worker, policy: ProxyPolicy) -> ProxyPolicy:
    """Write a policy together with the worker's published ports and a new revision, and return what was written."""
    # Of two grants at once, the one that writes last may have read the earlier record.
    ports = list(dict.fromkeys([*policy.get("ports", []), *worker.published_ports]))
    saved: ProxyPolicy = {**policy, "ports": ports, "revision": os.urandom(6).hex()}
    write_atomically(policy_file(paths, worker.run_id), json.dumps(saved), sync=False)
    return saved


def changeable(paths: FleetPaths, run_id: str) -> ProxyPolicy | None:
    """Return a run's policy, or None if its network is open, or its proxy is too old to read the policy again."""
    try:
        policy: ProxyPolicy = json.loads(policy_file(paths, run_id).read_bytes())
    except FileNotFoundError:
        return None
    return policy if "revision" in policy else None


def allowed_hosts(paths: FleetPaths, worker: Worker, settings: Settings) -> list[str]:
    """Return the hosts that a worker's allowlist has. This reads the settings of the user's package managers."""
    launch = worker.launch
    profile = settings.permission(launch.permission_profile)
    env = saved_environment(paths, worker.spawn_id) | saved_environment(paths, worker.spawn_id, "granted")
    registries = []
    if profile.allow_registries:
        registries = packages(user_home(env), env, paths.cache_folder(launch.repository), is_open=False).registries
    return [*profile.allow_hosts, *launch.grants.hosts, *registries]


def widen(paths: FleetPaths, worker: Worker, hosts: list[str]) -> ProxyPolicy | None:
    """Add hosts and the worker's ports to its run's policy, and return the policy, or None if it cannot be changed."""
    policy = changeable(paths, worker.run_id)
    return save(paths, worker, network.widened(policy, worker.launch.network, hosts)) if policy else None


def state(paths: FleetPaths, run_id: str) -> ProxyState | None:
    """Return what a run's proxy has applied, or None if it has not said."""
    try:
        applied: ProxyState = json.loads(state_file(paths, run_id).read_bytes())
    except (OSError, ValueError):
        return None
    return applied
