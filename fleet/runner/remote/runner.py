"""Implements `Runner` at home for another host."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Mapping
from typing import cast

from fleet.accepted_work import Postponed
from fleet.credentials.environment import saved_environment
from fleet.entry_points import Script
from fleet.errors import ErrorCode, FleetError, shorten
from fleet.launch import role_setup
from fleet.model.worker import SandboxDenial, Worker
from fleet.paths import FleetPaths
from fleet.reconcile.actions import LoginState
from fleet.runner.interface import FleetUnits, Process, Runner, RunSpec
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.context import SentProfiles
from fleet.runner.remote.run_calls import RunCalls, SpawnInputs
from fleet.sandbox.failed_paths import Attempt
from fleet.settings.cache import ConfigCache
from fleet.settings.harnesses import NO_HARNESS
from fleet.wire import Json
from fleet.wire_types import Finding, Plan

# These bound what a host can put into a worker's record, and how long it can keep its supervisor busy.
_MAX_WARNINGS = 100
_MAX_TEXT_CHARS = 5000
_MAX_UNITS = 5000
_MAX_FACTS_CHARS = 100_000


class RemoteRunner(Runner):
    """Has the runner on a host do each thing, over one connection. `Runner` documents each method.

    Every call raises HOST_UNREACHABLE once that connection has ended. Delivering a message makes no call, so that it
    takes only one round trip.
    """

    def __init__(self, paths: FleetPaths, connection: HostConnection, config_cache: ConfigCache) -> None:
        self._paths = paths
        self._host = connection
        self._config_cache = config_cache
        self.on_units_changed: Callable[[], None] = lambda: None

    # Units.

    async def watch_units(self, on_change: Callable[[], None]) -> None:
        self.on_units_changed = on_change

    async def units(self) -> FleetUnits:
        units = await self._host.call(RunCalls.units)
        if len(units.workers) > _MAX_UNITS:
            raise FleetError(ErrorCode.TOO_LARGE, f"it reports over {_MAX_UNITS:,} units")
        workers = {self._host.unit_at_home(name): unit for name, unit in units.workers.items()}
        ours = fnmatch.filter(workers, self._paths.worker_units)
        return FleetUnits(workers={name: workers[name] for name in ours}, proxies={}, keepers={})

    async def stop_unit(self, unit: str) -> None:
        await self._host.call(Runner.stop_unit, self._host.unit_on_host(unit))

    async def forget_failure(self, unit: str) -> None:
        await self._host.call(Runner.forget_failure, self._host.unit_on_host(unit))

    # Starting a run.

    async def has_namespaces(self, run_id: str) -> bool:
        return await self._host.call(Runner.has_namespaces, run_id)

    async def namespace_fix(self) -> str:
        return shorten(await self._host.call(Runner.namespace_fix), _MAX_TEXT_CHARS)

    async def prepare_run(self, worker: Worker, *, has_namespaces: bool, may_wait: bool) -> RunSpec:
        inputs = self._inputs_of(worker, may_wait=may_wait)
        prepared = await self._host.call(RunCalls.prepare_run, worker, inputs, has_namespaces=has_namespaces)
        if len(repr([prepared.subscription, prepared.served_providers])) > _MAX_FACTS_CHARS:
            raise FleetError(ErrorCode.TOO_LARGE, "its host's description of the run's logins is too long")
        return RunSpec(
            # The host keeps the unit's properties, and puts the real plan into the shim's welcome.
            properties={},
            slice_properties={},
            plan=cast(Plan, {"secrets": []}),
            uses_gateway=prepared.uses_gateway,
            sandbox=prepared.sandbox,
            subscription=prepared.subscription,
            other_billing=prepared.other_billing,
            warnings=[shorten(warning, _MAX_TEXT_CHARS) for warning in prepared.warnings[:_MAX_WARNINGS]],
            served_providers=prepared.served_providers,
        )

    async def note_handshake(self, worker: Worker) -> None:
        self._host.notify(Runner.note_handshake, worker)

    async def start_run(self, unit: str, spec: RunSpec) -> None:
        await self._host.call(RunCalls.start_run, self._host.unit_on_host(unit))

    # A run's network.

    async def proxy_is_current(self, worker: Worker) -> bool:
        return await self._host.call(Runner.proxy_is_current, worker)

    async def published_ports(self, worker: Worker) -> dict[int, int]:
        return await self._host.call(Runner.published_ports, worker)

    # Processes.

    async def listening_ports(self, worker: Worker) -> dict[int, str]:
        return await self._host.call(Runner.listening_ports, worker)

    async def is_populated(self, cgroup: str) -> bool:
        return await self._host.call(Runner.is_populated, cgroup)

    async def artifact_sizes(self, worker: Worker) -> dict[str, int]:
        return await self._host.call(Runner.artifact_sizes, worker)

    async def read_artifact(self, worker: Worker, name: str) -> bytes:
        return await self._host.call(Runner.read_artifact, worker, name)

    async def process_tree(self, cgroup: str) -> list[Process]:
        return await self._host.call(Runner.process_tree, cgroup)

    async def memory_use(self, cgroup_by_name: Mapping[str, str]) -> dict[str, int]:
        used = await self._host.call(Runner.memory_use, cgroup_by_name)
        return {name: used[name] for name in cgroup_by_name if name in used}

    async def leftover_processes(self, worker: Worker) -> list[str]:
        return await self._host.call(Runner.leftover_processes, worker)

    # Folders.

    async def has_runtime_dir(self, run_id: str) -> bool:
        return await self._host.call(Runner.has_runtime_dir, run_id)

    async def shim_log(self, run_id: str) -> str:
        return shorten(await self._host.call(Runner.shim_log, run_id), _MAX_TEXT_CHARS)

    async def trim_shim_logs(self) -> None:
        await self._host.call(Runner.trim_shim_logs)

    async def delete_run(self, run_id: str) -> None:
        await self._host.call(RunCalls.delete_run, run_id)

    async def prune_cache(self, worker: Worker) -> None:
        self._host.notify(Runner.prune_cache, worker)

    async def delete_runs_except(self, run_ids: Collection[str]) -> None:
        await self._host.call(RunCalls.delete_runs_except, list(run_ids))

    # The staged copy of our code.

    async def script_command(self, script: Script) -> list[str]:
        return await self._host.call(Runner.script_command, script)

    async def hook_command(self, run_id: str) -> list[str]:
        return await self._host.call(Runner.hook_command, run_id)

    # Subscription logins.

    async def login_state(self, worker: Worker) -> LoginState | None:
        return await self._host.call(Runner.login_state, worker) if worker.subscription else None

    async def install_token(self, worker: Worker) -> None:
        await self._host.call(Runner.install_token, worker)

    async def renew_login(self, worker: Worker, rejected: str | None) -> None:
        await self._host.call(RunCalls.renew_login, worker, rejected)

    # Sandbox reports.

    async def sandbox_report(self, permission_profile: str) -> Json:
        return await self._host.call(Runner.sandbox_report, permission_profile)

    async def save_sandbox_report(self, worker: Worker, findings: list[Finding]) -> None:
        self._host.notify(RunCalls.save_sandbox_report, worker, cast(list[Json], findings))

    async def explain_paths(self, worker: Worker, attempts: list[Attempt]) -> list[SandboxDenial]:
        return (await self._host.call(Runner.explain_paths, worker, attempts))[:_MAX_WARNINGS]

    def _inputs_of(self, worker: Worker, *, may_wait: bool) -> SpawnInputs:
        paths, launch = self._paths, worker.launch
        try:
            settings = self._config_cache.settings_for(saved_environment(paths, worker.spawn_id), needs_roles=False)
            granted_env = saved_environment(paths, worker.spawn_id, "granted")
        except OSError as error:
            raise FleetError(ErrorCode.CANNOT_START, f"cannot prepare the run: {error}") from error
        harness_settings = settings.without_harnesses() if launch.harness == NO_HARNESS.name else settings
        try:
            permission = settings.permission(launch.permission_profile)
            profiles = SentProfiles(permission, harness_settings.profile(launch.profile))
        except FleetError as error:
            if may_wait:
                raise Postponed(error.message) from error
            raise
        return SpawnInputs(role_setup.load_saved_role(paths, worker), profiles, granted_env)
