"""From a worker's record, to its unit's properties and its shim's plan. It reads files, so it runs in a thread."""

from __future__ import annotations

import importlib
import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from fleet.accepted_work import reading_settings
from fleet.credentials.environment import saved_environment
from fleet.credentials.spawn_secrets import collect_run_secrets
from fleet.drivers.subscription import login_of, read_login
from fleet.drivers.worker_setup import WorkerSetup
from fleet.entry_points import UnitModule
from fleet.errors import ErrorCode, FleetError
from fleet.launch import resolve as launches
from fleet.launch import role_setup
from fleet.model.launch import PORTS_EACH
from fleet.model.worker import Subscription, Worker
from fleet.paths import FleetPaths, user_home, write_atomically
from fleet.runner import staged_code
from fleet.runner.interface import RunSpec
from fleet.runner.run_folders import shim_log
from fleet.runner.sandbox import Folders, Needs, RunSandbox
from fleet.sandbox import fallback, limits
from fleet.sandbox.survey import SHIM_PYTHON
from fleet.settings import harnesses as harness_catalog
from fleet.settings.load import Settings, load
from fleet.systemd.install import launch_command
from fleet.wire import SERVER_NAME
from fleet.wire_types import Plan, ProxyPolicy

_OUR_NAMES = ("agent_fleet", "agent-fleet")
_PYTHON = (str(SHIM_PYTHON), "-I", "-S")
# These would tell a worker that it is someone else, or give it the ear of the caller's own unit.
_NEVER_INHERITED = ("AGENT_FLEET_MANAGER", "INVOCATION_ID", "LISTEN_*", "NOTIFY_SOCKET", "OLDPWD", "WATCHDOG_*")


def prepare(
    worker: Worker, paths: FleetPaths, runtime: Path, *, has_namespaces: bool, settings: Settings | None = None
) -> RunSpec:
    """Work out how to start a run, under the settings given or else those that the user has now."""
    try:
        known = settings or load(paths.config, saved_environment(paths, worker.spawn_id))
        return _Preparation(worker, paths, runtime, known, has_namespaces).finish()
    except OSError as error:
        raise FleetError(ErrorCode.CANNOT_START, f"cannot prepare the run: {error}") from error


class _Preparation:
    def __init__(self, worker: Worker, paths: FleetPaths, runtime: Path, known: Settings, has_namespaces: bool) -> None:
        self.worker, self.paths, self.runtime, self.has_namespaces = worker, paths, runtime, has_namespaces
        launch = worker.launch
        self.caller_env = saved_environment(paths, worker.spawn_id)
        self.granted_env = saved_environment(paths, worker.spawn_id, "granted")
        self.known = known.without_harnesses() if launch.harness == harness_catalog.NO_HARNESS.name else known
        with reading_settings():
            self.harness = self.known.harness(launch.harness)
            self.profile = self.known.profile(launch.profile)
            self.permission = known.permission(launch.permission_profile)
        if self.permission.hardened != launch.hardened:
            raise FleetError(
                ErrorCode.CONFIG, f"{self.permission.name} has changed too much since the spawn", "spawn again"
            )
        self.home = user_home(self.caller_env)
        self.workspace = Path(launch.cwd)
        self.folders = Folders.of(paths, runtime, worker.id, worker.conversation.id, worker.run_id, launch.repository)
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        if not launch.is_utility:
            os.utime(self.folders.cache)  # A cache is kept for as long as it is used.
        self.worker_socket, self.code = str(paths.worker_socket(runtime)), staged_code.staged(paths, runtime)
        self.hook_runner = role_setup.hook_runner(self.code, self.folders.runtime_dir)
        self.role = role_setup.load_saved_role(paths, worker)
        self.role_variables = {**self.caller_env, **self.role.env, **self.granted_env}
        self.servers = role_setup.servers(self.role, self.role_variables)
        if launch.has_tools:
            self.servers[SERVER_NAME] = {
                "command": _PYTHON[0],
                "args": [*_PYTHON[1:], str(self.code / "shim/relay.py"), self.worker_socket],
            }
        (self.folders.runtime_dir / "hooks.json").write_text(json.dumps(role_setup.hooks(self.role, launch.cwd)))
        self.setup = self._carry_over()
        role_setup.give_skills(self.role, self.setup, paths.config)
        self.sandbox = self._sandbox() if launch.hardened else None

    def finish(self) -> RunSpec:
        launch, sandbox, config = self.worker.launch, self.sandbox, self.known.config
        helpers = self._proxy(sandbox.policy) if sandbox and sandbox.policy else {}
        properties = {
            "Description": f"agent-fleet worker {self.worker.id}",
            "ExecStart": [*_PYTHON, str(self.code / "shim/__main__.py"), self.worker_socket],
            "Type": "notify",
            "NotifyAccess": "main",
            "Restart": "no",
            # The daemon keeps the real deadline. This one holds if the daemon is broken.
            "TimeoutStartUSec": int((launch.start_seconds + 30) * 1e6),
            # SIGTERM to the shim alone, and SIGKILL to all the rest as soon as the shim has gone.
            "KillMode": "mixed",
            "TimeoutStopUSec": int(launch.stop_seconds * 1e6),
            "StandardOutput": "null",
            "StandardErrorFileToAppend": str(shim_log(self.paths, self.worker.run_id)),
            "Slice": self.paths.slice,
            "Wants": list(helpers),
            **(sandbox.properties() if sandbox else {}),
            **limits.of_worker(config.limits, self.permission.limits, self.permission.systemd_properties),
        }
        of_slice = limits.of_fleet(config.limits)
        plan = self._plan()
        plan["proofs"] += limits.proofs(properties, of_slice)
        if sandbox:
            sandbox.lay_plumbing()
        kind: Literal["namespaces", "landlock", "none"] = "namespaces" if self.has_namespaces else "landlock"
        billing = self.setup.billing
        return RunSpec(
            properties,
            of_slice,
            helpers,
            kind if sandbox else "none",
            plan,
            self._subscription(),
            billing,
            self._warnings(),
        )

    def _plan(self) -> Plan:
        launch, conversation, setup, sandbox = (
            self.worker.launch,
            self.worker.conversation,
            self.setup,
            self.sandbox,
        )
        state, suffix, env = self.folders.state, self.harness.state_suffix, self._environment()
        files = {str(self.folders.files / name): text for name, text in setup.files.items()}
        links = _links(state, {os.path.normpath(Path(suffix, name)): to for name, to in setup.links.items()})
        secrets = collect_run_secrets(
            self.paths,
            self.worker,
            env=env,
            explicit_names=[*setup.env, *self.role.env.keys() & env],
            files=files,
            from_driver=setup.secrets,
        )
        command = shlex.join([*_PYTHON, str(self.code / "cli/inside.py"), self.worker_socket])
        if launch.has_tools:
            files |= {f"{self.folders.files}/bin/{name}": f'#!/bin/sh\nexec {command} "$@"\n' for name in _OUR_NAMES}
            env["PATH"] = env["AGENT_FLEET_PATH"] = f"{self.folders.files}/bin:{env['PATH']}"
        first = []
        if self.role.shell_rc:
            files[(rc := f"{self.folders.files}/shell.rc")] = role_setup.shell_rc(self.role)
            # An outermost bash whose input is a socket, as Claude Code's is, would not read it.
            env |= {"BASH_ENV": rc, "SHLVL": "2"}
            first = ["/bin/bash", "--norc", "-c", 'exec "$@"', "bash"]  # Which reads it, and then becomes the harness.
        if sandbox:
            more_files, in_home = sandbox.home_contents()
            files |= more_files
            links += _links(self.folders.home, {**in_home, self.harness.state_folder: state / suffix})
        return Plan(
            driver=self.harness.driver,
            command=[*first, launch.command, *self.profile.args, *self.role.args],
            cwd=launch.cwd,
            env=env,
            stateFolder=str(state),
            folders=sandbox.cache_folders() if sandbox else [],
            files=files,
            links=links,
            confinement=sandbox.confinement(self.known.config.sandbox.max_landlock_abi) if sandbox else None,
            proofs=sandbox.proofs() if sandbox else [],
            secrets=secrets,
            loginFolder=str(setup.login_folder) if setup.login_file else None,
            model=launch.model,
            effort=launch.effort,
            metered=bool(launch.budget.cost or launch.budget.tokens),
            instructions=launch.instructions,
            instructionsChanged=launch.instructions != conversation.instructions,
            sessionId=conversation.session_id,
            servers=self.servers,
            conduct=role_setup.hook_plan(self.role, self.worker, self.hook_runner),
            isBare=self.worker.has_no_harness,
            options=setup.options,
        )

    def _proxy(self, policy: ProxyPolicy) -> dict[str, dict[str, Any]]:
        file, socket = (
            self.paths.run_folder(self.worker.run_id) / "network.json",
            self.folders.runtime_dir / "proxy.sock",
        )
        write_atomically(file, json.dumps(policy), sync=False)
        properties = {
            "Description": f"agent-fleet network proxy of {self.worker.id}",
            "ExecStart": launch_command(self.paths, UnitModule.PROXY, str(file), str(socket)),
            "Restart": "on-failure",
            "StopWhenUnneeded": True,
            "CollectMode": "inactive-or-failed",
            "Slice": self.paths.slice,
            "NoNewPrivileges": True,
            "StandardOutput": "null",
            "StandardErrorFileToAppend": str(shim_log(self.paths, self.worker.run_id)),
        }
        return {self.paths.proxy_unit(self.worker.run_id): properties}

    def _warnings(self) -> list[str]:
        warnings = [*self.setup.warnings, *role_setup.unset_variables(self.role, self.role_variables)]
        if self.sandbox and not self.has_namespaces:
            warnings.append(f"this host has no user namespaces, so the sandbox is {fallback.LABEL}")
        if self.sandbox and self.sandbox.policy and self.setup.endpoints == []:
            warnings.append("its model's address is unknown; if a turn fails, `status` shows which host to allow")
        return warnings

    @reading_settings()
    def _carry_over(self) -> WorkerSetup:
        source = launches.harness_folder(self.harness, self.caller_env)
        setup = WorkerSetup(
            driver=self.harness.driver,
            command=Path(self.worker.launch.command),
            model=self.worker.launch.model,
            instructions=self.worker.launch.instructions,
            pi_tools=self.permission.native_tools,
            role=self.role,
            is_for_a_person=self.worker.has_no_harness,
            servers=self.servers,
            hook_runner=self.hook_runner,
            workspace=self.workspace,
            home=self.home,
            source=source,
            caller_env=self.caller_env,
            profile=self.profile.options,
            files_folder=self.folders.files,
            state_folder=self.folders.state,
            make_login_folder=self._make_login_folder,
            has_closed_network=self.worker.launch.network != "open",
        )
        try:
            importlib.import_module(f"fleet.drivers.{self.harness.driver}.setup").configure_worker(setup)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            message = f"cannot understand the settings in {source}: a value has the wrong form ({error})"
            raise FleetError(
                ErrorCode.HARNESS_CONFIG, message, f"run `{self.harness.command}` itself to see which"
            ) from error
        return setup

    def _make_login_folder(self, login_file: Path) -> Path:
        folder = self.paths.run_folder(self.worker.run_id) / "login"
        if folder.parent.stat().st_dev != login_file.stat().st_dev and not folder.is_symlink():
            folder.symlink_to(self.home / ".cache/agent-fleet" / self.worker.run_id)  # A hard link can't cross over.
        folder.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder.resolve()

    def _subscription(self) -> Subscription | None:
        if (file := self.setup.login_file) is None:
            return None
        # All of the caller's variables, since it runs as the user would, but for those of the caller's own session.
        left_out = [*_NEVER_INHERITED, *self.harness.drop_env]
        kept = [self.harness.state_variable or "", *self.harness.pass_env]
        return Subscription(
            driver=self.harness.driver,
            file=str(file),
            folder=str(self.setup.login_folder),
            accounts=list(read_login(login_of(self.harness.driver), file)[1]),
            keeper_variables=[
                n for n in self.caller_env if launches.matches(n, kept) or not launches.matches(n, left_out)
            ],
        )

    def _environment(self) -> dict[str, str]:
        allowed = launches.allowed_environment(self.caller_env, self.harness, self.permission)
        home = self.folders.home if self.sandbox else self.home
        return {
            "HOME": str(self.home),
            "PATH": self.caller_env.get("PATH", os.defpath),
            **{name: value for name, value in allowed.items() if not launches.matches(name, _NEVER_INHERITED)},
            **(self.sandbox.default_environment() if self.sandbox else {}),
            **{n: f"{home}{v[1:]}" if v.startswith("~/") else v for n, v in self.permission.environment.items()},
            **self.harness.env,
            **self.profile.env,
            **{name: value for name, value in self.role.env.items() if name not in ("HOME", "NOTIFY_SOCKET")},
            **({"CAO_TERMINAL_ID": self.worker.id} if self.role.dialect == "cao" else {}),
            **self.granted_env,
            **self.setup.proxy_variables,
            **self.setup.env,
            **(self.sandbox.fixed_environment() if self.sandbox else {}),
            **({self.harness.state_variable: str(self.folders.state)} if self.harness.state_variable else {}),
            "PWD": str(self.workspace),
            "AGENT_FLEET_WORKER": self.worker.id,
            "AGENT_FLEET_ARTIFACTS": str(self.folders.artifacts),
            **self._workspace_variables(),
        }

    def _workspace_variables(self) -> dict[str, str]:
        if (checkout := self.worker.launch.checkout) is None:
            return {}
        return {
            "AGENT_FLEET_WORKER": checkout.owner if self.worker.launch.is_utility else self.worker.id,
            "AGENT_FLEET_WORKSPACE": checkout.root,
            "AGENT_FLEET_OWNER": checkout.owner,
            "AGENT_FLEET_PORT": str(checkout.port),
            "AGENT_FLEET_LAST_PORT": str(checkout.port + PORTS_EACH - 1),
        }

    def _sandbox(self) -> RunSandbox:
        setup = self.setup
        paths = (
            env.get("PATH") for env in (self.granted_env, self.role.env, self.permission.environment, self.caller_env)
        )
        needs = Needs(
            path=next(filter(None, paths), os.defpath),
            shown=[*setup.shown, *self._named_by_environment(), *self._instruction_files()],
            hidden=setup.hidden,
            handed=[self.code.parent, *([setup.login_folder] if setup.login_file else [])],
            endpoints=setup.endpoints or [],
        )
        bounds = launches.bounds(self.permission, self.caller_env, self.paths)
        env = {**self.caller_env, **self.granted_env, **setup.proxy_variables}
        return RunSandbox(
            self.worker.launch,
            self.permission,
            bounds,
            self.folders,
            self.runtime,
            env,
            needs,
            has_namespaces=self.has_namespaces,
        )

    def _named_by_environment(self) -> list[Path]:
        """Certificates and toolchains, among the variables that came from the caller."""
        passed = launches.allowed_environment(self.caller_env, self.harness, self.permission)
        named = (value for name, value in passed.items() if launches.matches(name, self.permission.path_env))
        return [Path(value) for value in named if value.startswith("/")]

    def _instruction_files(self) -> list[Path]:
        files = (folder / name for folder in self.workspace.parents for name in self.harness.instruction_files)
        # Not links: another worker may have had that folder as its workspace.
        return [path for path in files if os.path.isfile(path) and not path.is_symlink()]


def _links(root: Path, targets: Mapping[str, Path]) -> list[list[str]]:
    """Leaves out a name that lies behind another of the links."""
    return [
        [str(root), name, str(target)]
        for name, target in targets.items()
        if not any(str(parent) in targets for parent in Path(name).parents)
    ]
