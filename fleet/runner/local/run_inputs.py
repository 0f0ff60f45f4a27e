"""Loads what the preparation of one run works from, and makes the run's folders."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.credentials.environment import saved_environment
from fleet.entry_points import Script, script_command
from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, user_home
from fleet.runner.local import staged_code
from fleet.runner.local.gateway_address import GatewayAddress
from fleet.runner.local.sandbox import Folders
from fleet.settings.harnesses import NO_HARNESS
from fleet.settings.load import Settings
from fleet.wire import SERVER_NAME


class RunInputs:
    """Holds a worker with its settings, role, variables and folders, as they are at the start of a run."""

    def __init__(self, worker: Worker, paths: FleetPaths, *, runtime: Path, settings: Settings) -> None:
        launch = worker.launch
        self.worker = worker
        self.launch = launch
        self.paths = paths
        self.runtime = runtime
        self.caller_env = saved_environment(paths, worker.spawn_id)
        self.granted_env = saved_environment(paths, worker.spawn_id, "granted")
        self.user_home = user_home(self.caller_env)
        self.workspace = Path(launch.cwd)

        harness_settings = settings.without_harnesses() if launch.harness == NO_HARNESS.name else settings
        self.config = harness_settings.config
        with reading_settings():
            self.harness = harness_settings.harness(launch.harness)
            self.launch_profile = harness_settings.profile(launch.profile)
            self.permission = settings.permission(launch.permission_profile)
        if self.permission.hardened != launch.hardened:
            problem = f"{self.permission.name} has changed too much since the spawn"
            raise FleetError(ErrorCode.CONFIG, problem, "spawn again")

        self.folders = Folders.of(paths, runtime, worker.id, worker.conversation.id, worker.run_id, launch.repository)
        self._make_folders()
        self._code = staged_code.staged(paths, runtime)
        self.staged_root = self._code.parent

        role = role_setup.load_saved_role(paths, worker)
        self.wanted_servers = [] if launch.harness == NO_HARNESS.name else launch.grants.mcp
        # A role's `@*` and its hooks cover the servers that it lists, so those of `--mcp` are listed too.
        self.role = role.model_copy(update={"mcp_servers": dict.fromkeys(self.wanted_servers) | role.mcp_servers})
        self.role_variables = {**self.caller_env, **self.role.env, **self.granted_env}
        self.servers = role_setup.servers(self.role, self.role_variables)
        if launch.has_tools:
            program, *arguments = self.client_command(Script.RELAY)
            self.servers[SERVER_NAME] = {"command": program, "args": arguments}
        self.hook_runner = role_setup.hook_runner(self._code, self.folders.runtime_dir)
        (self.folders.runtime_dir / "hooks.json").write_text(json.dumps(role_setup.hooks(self.role, launch.cwd)))

    @functools.cached_property
    def gateway_address(self) -> GatewayAddress:
        """Return the port and the password through which this run reaches the gateway, if it uses the gateway."""
        return GatewayAddress.choose(is_open=self.launch.network == "open")

    def client_command(self, script: Script) -> list[str]:
        """Return the command for one of our staged scripts that connects to the daemon's worker socket."""
        return [*script_command(script, self._code), str(self.paths.worker_socket(self.runtime))]

    def _make_folders(self) -> None:
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        if not self.launch.is_utility:
            os.utime(self.folders.cache)  # A cache is kept for as long as it is used.
