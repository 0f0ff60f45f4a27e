"""Implements `Runner` for the machine that this process runs on, whether it is the daemon or a host's runner."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import socket
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fleet.accepted_work import for_thread, settings_loader
from fleet.background import in_reserved_thread, in_the_background
from fleet.credentials.environment import saved_environment
from fleet.credentials.logins import KEEPER_UNITS, Logins
from fleet.entry_points import Script, script_command
from fleet.errors import ErrorCode, FleetError
from fleet.gateway import files as gateway_files
from fleet.launch import role_setup
from fleet.launch.resolve import LaunchPlan, plan_launch
from fleet.launch.widening import Widening, WideningPlan, plan_widening
from fleet.metering.allowances import Allowances
from fleet.metering.calls import ModelUse
from fleet.metering.ledger import Excerpt
from fleet.metering.prices import Rates
from fleet.model.worker import SandboxDenial, Worker
from fleet.paths import FleetPaths, tail, trim_log
from fleet.reconcile.actions import LoginState
from fleet.routing.options import SpawnOptions
from fleet.runner.interface import FleetUnits, FolderKind, HomeRunner, Process, RunSpec
from fleet.runner.local import (
    artifact_files,
    left_behind,
    listeners,
    old_folders,
    processes,
    programs,
    proxy_policy,
    quarantine,
    run_folders,
    run_spec,
    sandbox_reports,
    sessions,
    staged_code,
)
from fleet.runner.local.gateway_units import GatewayUnits
from fleet.runner.local.ledger_access import LedgerAccess
from fleet.sandbox import network, visibility
from fleet.sandbox.failed_paths import Attempt
from fleet.sandbox.fallback import namespace_probe
from fleet.settings.cache import SettingsSource
from fleet.settings.load import Settings
from fleet.systemd import cgroups, diagnosis, install
from fleet.systemd.calendar import next_time
from fleet.systemd.manager import SystemdClient
from fleet.systemd.unit_tracker import UnitTracker
from fleet.wire import Json
from fleet.wire_types import Finding

_EXPLAIN_SECONDS = 10


class LocalRunner(HomeRunner):
    """Runs workers under the user's own systemd manager. `HomeRunner` documents each method.

    Work that can take long goes to a thread. A single stat, link or read of a small file costs less than that would.
    What the supervisor's loop, a shim or a status waits for goes to a reserved thread.
    """

    def __init__(
        self, paths: FleetPaths, runtime: Path, *, systemd: SystemdClient, config_cache: SettingsSource
    ) -> None:
        self._paths = paths
        self._runtime = runtime
        self._systemd = systemd
        self._config_cache = config_cache
        self._logins = Logins(paths, runtime, systemd)
        self._gateways = GatewayUnits(paths, runtime, systemd)
        self._ledger = LedgerAccess(paths, runtime)
        self._unit_tracker = UnitTracker(systemd, (paths.worker_units, paths.proxy_units, KEEPER_UNITS))
        # These are the properties that this daemon last gave the fleet's slice.
        self._slice_properties: dict[str, Any] = {}
        # A path that a worker has named may be on a network mount that hangs, and must then hold up nothing else.
        self._explaining_thread = ThreadPoolExecutor(1, thread_name_prefix="explaining")

    # Units.

    async def watch_units(self, on_change: Callable[[], None]) -> None:
        await self._unit_tracker.watch(on_change)

    async def units(self) -> FleetUnits:
        units = await self._unit_tracker.units()
        return FleetUnits(
            workers=units[self._paths.worker_units], proxies=units[self._paths.proxy_units], keepers=units[KEEPER_UNITS]
        )

    async def main_pid(self, unit: str) -> int:
        return await self._systemd.main_pid(unit)

    async def stop_unit(self, unit: str) -> None:
        await self._systemd.stop(unit)

    async def forget_failure(self, unit: str) -> None:
        await self._systemd.forget_failure(unit)

    async def busy_units(self, pattern: str) -> list[str]:
        units = await self._systemd.units(pattern)
        running = [name for name, unit in units.items() if unit.running]
        slice_folder = cgroups.folder(await self._systemd.fact("ControlGroup")) / self._paths.slice
        return running or [path.name for path in slice_folder.glob(pattern) if cgroups.folder_is_populated(path)]

    # Starting a run.

    async def plan_launch(
        self,
        options: SpawnOptions,
        *,
        worker_id: str | None,
        earlier: Worker | None,
        fresh: bool,
        caller_cwd: str | None,
        env: Mapping[str, str],
        leaves_workspace: bool,
    ) -> LaunchPlan:
        plan = functools.partial(
            plan_launch,
            options,
            worker_id=worker_id,
            earlier=earlier,
            fresh=fresh,
            caller_cwd=caller_cwd,
            env=env,
            paths=self._paths,
            leaves_workspace=leaves_workspace,
        )
        return await in_reserved_thread(for_thread(plan, env))

    async def find_program(self, worker: Worker) -> str | None:
        return await programs.locate(worker, self._paths, self._config_cache)

    async def add_to_path(self, worker: Worker, program: str) -> None:
        await programs.add_to_path(worker, self._paths, program)

    async def has_namespaces(self, run_id: str) -> bool:
        with contextlib.closing(await SystemdClient.connect(self._runtime)) as systemd:
            unit = f"{self._paths.name}-trial-{run_id}.service"
            return await systemd.succeeds(unit, namespace_probe(self._runtime))

    async def namespace_fix(self) -> str:
        return diagnosis.namespace_fix(diagnosis.EXECUTOR)

    async def prepare_run(self, worker: Worker, *, has_namespaces: bool, may_wait: bool) -> RunSpec:
        token = settings_loader.set(self._config_cache.settings_for if may_wait else None)
        try:
            env = saved_environment(self._paths, worker.spawn_id)
            settings = self._config_cache.settings_for(env, needs_roles=False)
            return await self.prepare_run_under(worker, settings, has_namespaces=has_namespaces)
        except OSError as error:
            raise FleetError(ErrorCode.CANNOT_START, f"cannot prepare the run: {error}") from error
        finally:
            settings_loader.reset(token)

    async def prepare_run_under(self, worker: Worker, settings: Settings, *, has_namespaces: bool) -> RunSpec:
        """Prepare a run under the given settings."""
        spec = await asyncio.to_thread(
            run_spec.prepare, worker, self._paths, self._runtime, has_namespaces=has_namespaces, settings=settings
        )
        if spec.uses_gateway:
            await self._gateways.listen()
        return spec

    async def note_handshake(self, worker: Worker) -> None:
        left_behind.record_as_told(self._paths, worker)

    async def repair_worker_socket(self) -> bool:
        if self._paths.worker_socket(self._runtime).exists() or self._paths.is_temporary:
            return False
        await self._systemd.restart(f"{self._paths.name}.socket")
        return True

    async def start_run(self, unit: str, spec: RunSpec) -> None:
        if spec.slice_properties != self._slice_properties:
            await self._systemd.set_properties(self._paths.slice, spec.slice_properties)
            self._slice_properties = spec.slice_properties
        await self._systemd.start_transient(unit, spec.properties)

    async def remove_old_gateways(self) -> None:
        with contextlib.suppress(FleetError):  # The end of the next run, or the next cleanup, tries again.
            await self._gateways.remove_unused()

    # Widening a live worker.

    async def plan_widening(self, worker: Worker, asked: Widening, env: Mapping[str, str]) -> WideningPlan:
        plan = await asyncio.to_thread(plan_widening, worker, asked, env, self._paths)
        if plan.launch.grants.mcp != worker.launch.grants.mcp:
            await asyncio.to_thread(run_spec.check_new_servers, worker, plan, self._paths, self._runtime)
        return plan

    async def widen_proxy(self, worker: Worker, settings: Settings) -> list[tuple[str, int]] | None:
        hosts = await asyncio.to_thread(proxy_policy.allowed_hosts, self._paths, worker, settings)
        policy = proxy_policy.widen(self._paths, worker, hosts)
        return network.forwarded(policy) if policy else None

    async def proxy_is_current(self, worker: Worker) -> bool:
        policy = proxy_policy.changeable(self._paths, worker.run_id)
        state = proxy_policy.state(self._paths, worker.run_id)
        return policy is not None and state is not None and state["revision"] == policy["revision"]

    async def published_ports(self, worker: Worker) -> dict[int, int]:
        state = proxy_policy.state(self._paths, worker.run_id) if worker.published_ports else None
        return dict(state["ports"]) if state else {}

    # Processes.

    async def listening_ports(self, worker: Worker) -> dict[int, str]:
        return await in_reserved_thread(listeners.listening_ports, worker)

    async def is_populated(self, cgroup: str) -> bool:
        return cgroups.is_populated(cgroup)

    async def artifact_sizes(self, worker: Worker) -> dict[str, int]:
        folder = self._paths.artifact_folder(worker.id, worker.conversation.id)
        return await asyncio.to_thread(artifact_files.sizes, folder)

    async def read_artifact(self, worker: Worker, name: str) -> bytes:
        folder = self._paths.artifact_folder(worker.id, worker.conversation.id)
        return await asyncio.to_thread(artifact_files.read, folder, name)

    async def process_tree(self, cgroup: str) -> list[Process]:
        return await in_reserved_thread(processes.tree, cgroup)

    async def memory_use(self, cgroup_by_name: Mapping[str, str]) -> dict[str, int]:
        return await in_reserved_thread(processes.memory, cgroup_by_name)

    async def leftover_processes(self, worker: Worker) -> list[str]:
        return await in_reserved_thread(processes.leftovers, worker)

    # Folders.

    async def has_runtime_dir(self, run_id: str) -> bool:
        return self._runtime_dir(run_id).exists()

    async def shim_log(self, run_id: str) -> str:
        return tail(run_folders.shim_log(self._paths, run_id))

    async def trim_shim_logs(self) -> None:
        await asyncio.to_thread(run_folders.trim_shim_logs, self._paths)
        await asyncio.to_thread(trim_log, gateway_files.log_file(self._paths))

    async def old_folders(self, kind: FolderKind, seconds: float) -> list[Path]:
        return await asyncio.to_thread(old_folders.find, self._paths, self._runtime, kind=kind, seconds=seconds)

    async def delete_run_folder(self, folder: Path) -> None:
        await asyncio.to_thread(run_folders.delete_folder, folder)

    async def delete_run(self, run_id: str) -> None:
        has_quarantined = await in_reserved_thread(run_folders.delete_run, self._paths, self._runtime, run_id)
        if has_quarantined:
            in_the_background(self.empty_quarantine())
        in_the_background(self.remove_old_gateways())

    async def prune_cache(self, worker: Worker) -> None:
        with contextlib.suppress(FleetError, OSError):
            self.quarantine(self._paths.conversation_folder(worker.id, worker.conversation.id) / "home/.cache")
        in_the_background(self.empty_quarantine())

    async def delete_runs_except(self, run_ids: Collection[str]) -> None:
        await asyncio.to_thread(run_folders.delete_all_except, self._paths, run_ids)

    async def conversations_of(self, worker_id: str) -> list[str]:
        return [path.name for path in self._paths.conversation_folder(worker_id, "").glob("*")]

    async def copy_sessions(self, original: Worker, worker_id: str, conversation: str, folders: list[str]) -> bool:
        source = self._paths.conversation_folder(original.id, original.conversation.id) / "harness"
        target = self._paths.conversation_folder(worker_id, conversation) / "harness"
        return await asyncio.to_thread(sessions.copy_sessions, source, target, folders)

    async def copy_attachments(self, original: Worker, worker_id: str, conversation: str) -> list[str]:
        source = self._paths.artifact_folder(original.id, original.conversation.id)
        target = self._paths.artifact_folder(worker_id, conversation)
        return await asyncio.to_thread(sessions.copy_attachments, source, target)

    def quarantine(self, path: Path) -> None:
        quarantine.quarantine(self._paths, path)

    async def empty_quarantine(self) -> None:
        await quarantine.empty_quarantine(self._paths)

    async def link_terminal_socket(self, run_id: str, socket: str, request_id: str) -> str | None:
        source = self._runtime / self._paths.name / os.path.basename(socket)
        if not source.exists():
            return None
        link = self._terminal_link(run_id, request_id)
        if not link.exists():
            os.link(source, link)
        return str(link)

    def connect_to_terminal_socket(self, name: str) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        if connection.connect_ex(str(self._runtime / self._paths.name / os.path.basename(name))):
            connection.close()
            return None
        return connection

    async def unlink_terminal_socket(self, run_id: str, request_id: str) -> None:
        self._terminal_link(run_id, request_id).unlink(missing_ok=True)

    # The staged copy of our code.

    async def script_command(self, script: Script) -> list[str]:
        return script_command(script, await self._staged_code())

    async def hook_command(self, run_id: str) -> list[str]:
        return role_setup.hook_runner(await self._staged_code(), self._runtime_dir(run_id))

    async def delete_old_code(self) -> None:
        # The daemon calls this as it exits. If it yielded, the daemon could accept a request that it would not finish.
        staged_code.delete_old(self._paths, self._runtime)

    # Subscription logins.

    async def login_state(self, worker: Worker) -> LoginState | None:
        return await self._logins.view(worker)

    async def note_keepers(self, running: Collection[str]) -> None:
        self._logins.note_keepers(running, time.time())

    async def install_token(self, worker: Worker) -> None:
        await self._logins.install_token(worker)

    async def renew_login(self, worker: Worker, rejected: str | None) -> None:
        program = await self.find_program(worker) or worker.launch.command
        await self._logins.renew(worker, rejected, program)

    # Sandbox reports.

    async def sandbox_report(self, permission_profile: str) -> Json:
        return sandbox_reports.latest(self._paths, permission_profile)

    async def save_sandbox_report(self, worker: Worker, findings: list[Finding]) -> None:
        await in_reserved_thread(sandbox_reports.remember_run, self._paths, worker, findings)

    async def explain_paths(self, worker: Worker, attempts: list[Attempt]) -> list[SandboxDenial]:
        conversation = self._paths.conversation_folder(worker.id, worker.conversation.id)
        explain = functools.partial(visibility.explain, self._paths, conversation, Path(worker.launch.cwd), attempts)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXPLAIN_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._explaining_thread, explain)
        return []

    # Usage and prices.

    async def read_ledger(self, positions: Mapping[str, int]) -> list[Excerpt]:
        return self._ledger.read(positions)

    async def delete_ledger_files(self, files: Collection[str]) -> None:
        self._ledger.delete(files)

    async def publish_allowances(self, allowances: Allowances) -> None:
        self._ledger.publish(allowances)

    async def listed_rates(self, use: ModelUse) -> Rates | None:
        return await self._ledger.listed_rates(use)

    # Timers.

    async def set_cleanup_timer(self, minutes: float | None) -> None:
        await install.set_timer(self._paths, self._systemd, minutes)

    async def set_schedule_timers(self, calendars: Mapping[str, str]) -> None:
        await install.set_schedules(self._paths, self._systemd, calendars)

    async def next_time(self, calendar: str) -> str:
        return await next_time(calendar)

    def ends_at_logout(self) -> bool:
        return diagnosis.ends_at_logout()

    def _runtime_dir(self, run_id: str) -> Path:
        return self._paths.run_runtime_dir(self._runtime, run_id)

    def _terminal_link(self, run_id: str, request_id: str) -> Path:
        return self._runtime_dir(run_id) / f"{request_id}.sock"

    async def _staged_code(self) -> Path:
        return await asyncio.to_thread(staged_code.staged, self._paths, self._runtime)
