"""From a worker's record, to its unit's properties and its shim's plan. It reads files, so it runs in a thread."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.drivers.carry import Carried
from fleet.drivers.subscription import login_of, read_login
from fleet.errors import FleetError
from fleet.paths import PACKAGE, Home, delete_tree, user_home, write_atomically
from fleet.routing import settings
from fleet.sandbox import plan as sandbox
from fleet.sandbox import programs
from fleet.sandbox.aliases import make_aliases
from fleet.sandbox.survey import SHIM_PYTHON, survey
from fleet.store.records import Billing, Subscription, Worker
from fleet.wire import Plan, Proof
from fleet.workers import launch as launches

# Debian's /etc/profile resets PATH, and some harnesses run every command in a login shell.
_LOGIN_SCRIPT = 'export PATH="$AGENT_FLEET_PATH"\n'
# These would tell a worker that it is someone else, or give it the ear of the caller's own unit.
_NEVER_INHERITED = ("AGENT_FLEET_MANAGER", "INVOCATION_ID", "LISTEN_*", "NOTIFY_SOCKET", "OLDPWD", "WATCHDOG_*")


class Prepared(NamedTuple):
    properties: dict[str, Any]
    plan: Plan
    subscription: Subscription | None
    other_billing: Billing
    warnings: list[str]


def save_environment(home: Home, run_id: str, env: Mapping[str, str]) -> None:
    write_atomically(home.run_folder(run_id) / "environment.json", json.dumps(dict(env)))


def saved_environment(home: Home, run_id: str) -> dict[str, str]:
    return dict(json.loads((home.run_folder(run_id) / "environment.json").read_text()))


def delete_run_folder(folder: Path) -> None:
    if (login := folder / "login").is_symlink():
        delete_tree(login.readlink())
    delete_tree(folder)


def shim_log(home: Home, run_id: str) -> Path:
    return home.run_folder(run_id) / "shim.log"


def prepare(worker: Worker, fleet: Home, runtime: Path) -> Prepared:
    try:
        return _Preparation(worker, fleet, runtime).finish()
    except OSError as error:
        raise FleetError("cannot_start", f"cannot prepare the run: {error}") from error


class _Preparation:
    def __init__(self, worker: Worker, fleet: Home, runtime: Path) -> None:
        self.worker, self.fleet, self.runtime = worker, fleet, runtime
        self.caller_env = saved_environment(fleet, worker.run_id)
        known = settings.load(fleet.config, self.caller_env)
        self.harness = known.harness(worker.launch.harness)
        self.profile = known.profile(worker.launch.profile)
        self.permission = known.permission(worker.launch.permission_profile)
        self.home = user_home(self.caller_env)
        self.workspace = Path(worker.launch.cwd)

        conversation = fleet.conversation_folder(worker.id, worker.conversation.id)
        # Each is a mount of its own in the sandbox, so a worker can't swap one for a link.
        self.private_home, self.state = conversation / "home", conversation / "harness"
        self.files_folder = fleet.run_folder(worker.run_id) / "files"
        self.own = [self.private_home, self.state, self.files_folder]
        for folder in self.own:
            folder.mkdir(parents=True, exist_ok=True)

        self.carried = self._carry_over()
        self.env = self._environment()
        self.files = {str(self.files_folder / name): text for name, text in self.carried.files.items()}
        suffix = self.harness.state_suffix
        self.links = _links(self.state, {os.path.normpath(Path(suffix, n)): to for n, to in self.carried.links.items()})

    def finish(self) -> Prepared:
        launch, conversation = self.worker.launch, self.worker.conversation
        hardening, proofs = self._harden() if self.permission.hardened else ({}, [])
        shim = [SHIM_PYTHON, "-I", "-S", PACKAGE / "shim/__main__.py", self.fleet.worker_socket(self.runtime)]
        properties = {
            "Description": f"agent-fleet worker {self.worker.id}",
            "ExecStart": list(map(str, shim)),
            "Type": "notify",
            "NotifyAccess": "main",
            "Restart": "no",
            # The daemon keeps the real deadline. This one holds if the daemon is broken.
            "TimeoutStartUSec": int((launch.start_seconds + 30) * 1e6),
            # SIGTERM to the shim alone, and SIGKILL to all the rest as soon as the shim has gone.
            "KillMode": "mixed",
            "TimeoutStopUSec": int(launch.stop_seconds * 1e6),
            "OOMPolicy": "continue",
            "StandardOutput": "null",
            "StandardErrorFileToAppend": str(shim_log(self.fleet, self.worker.run_id)),
            **hardening,
        }
        plan = Plan(
            driver=self.harness.driver,
            command=[launch.command, *self.profile.args],
            cwd=launch.cwd,
            env=self.env,
            stateFolder=str(self.state),
            files=self.files,
            links=self.links,
            proofs=proofs,
            model=launch.model,
            effort=launch.effort,
            instructions=launch.instructions,
            instructionsChanged=launch.instructions != conversation.instructions,
            sessionId=conversation.session_id,
            options=self.carried.options,
        )
        return Prepared(properties, plan, self._subscription(), self.carried.billing, self.carried.warnings)

    def _carry_over(self) -> Carried:
        source = launches.harness_folder(self.harness, self.caller_env)
        carried = Carried(
            driver=self.harness.driver,
            command=Path(self.worker.launch.command),
            instructions=self.worker.launch.instructions,
            workspace=self.workspace,
            home=self.home,
            source=source,
            caller_env=self.caller_env,
            profile=self.profile.options,
            files_folder=self.files_folder,
            state_folder=self.state,
            make_login_folder=self._make_login_folder,
        )
        try:
            importlib.import_module(f"fleet.drivers.{self.harness.driver}.setup").carry_over(carried)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            message = f"cannot understand the settings in {source}: a value has the wrong form ({error})"
            raise FleetError("harness_config", message, f"run `{self.harness.command}` itself to see which") from error
        return carried

    def _make_login_folder(self, login_file: Path) -> Path:
        folder = self.fleet.run_folder(self.worker.run_id) / "login"
        if folder.parent.stat().st_dev != login_file.stat().st_dev and not folder.is_symlink():
            folder.symlink_to(self.home / ".cache/agent-fleet" / self.worker.run_id)  # A hard link can't cross over.
        folder.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder.resolve()

    def _subscription(self) -> Subscription | None:
        if (file := self.carried.login_file) is None:
            return None
        # All of the caller's variables, since it runs as the user would, but for those of the caller's own session.
        left_out = [*_NEVER_INHERITED, *self.harness.drop_env]
        kept = [self.harness.state_variable or "", *self.harness.pass_env]
        return Subscription(
            driver=self.harness.driver,
            file=str(file),
            folder=str(self.carried.login_folder),
            accounts=list(read_login(login_of(self.harness.driver), file)[1]),
            keeper_variables=[
                n for n in self.caller_env if launches.matches(n, kept) or not launches.matches(n, left_out)
            ],
        )

    def _environment(self) -> dict[str, str]:
        allowed = launches.allowed_environment(self.caller_env, self.harness, self.permission)
        return {
            "HOME": str(self.home),
            "PATH": self.caller_env.get("PATH", os.defpath),
            **{name: value for name, value in allowed.items() if not launches.matches(name, _NEVER_INHERITED)},
            **self.permission.environment,
            **self.harness.env,
            **self.profile.env,
            **self.carried.env,
            **({self.harness.state_variable: str(self.state)} if self.harness.state_variable else {}),
            "PWD": str(self.workspace),
        }

    def _harden(self) -> tuple[dict[str, Any], list[Proof]]:
        path = programs.search_path(self.env["PATH"], self.workspace)
        readable = [*launches.expand(self.permission.readable_paths, self.home), *self.carried.shown]
        host = survey(
            workspace=self.workspace,
            writable=self.permission.workspace == "read-write",
            home=self.home,
            fleet=self.fleet,
            runtime=self.runtime,
            own=self.own,
            shown=[*readable, *self._tools(path), *self._named_by_environment(), *self._instruction_files()],
            hidden=[*launches.harness_folders(self.caller_env, self.fleet.config), *self.carried.hidden],
            handed=[self.carried.login_folder] if self.carried.login_file else [],
            credentials=launches.expand(self.permission.inaccessible_paths, self.home),
        )
        self.env |= {"HOME": str(self.private_home), "PATH": path, "AGENT_FLEET_PATH": path}
        # So that `~/...` still finds what the sandbox shows.
        in_home = {
            str(shown.relative_to(self.home)): shown.resolve()
            for shown in readable
            if self.home in shown.parents and os.path.exists(shown)
        }
        login_script = self.files_folder / "login.sh"
        self.files[str(login_script)] = _LOGIN_SCRIPT
        in_home |= {".profile": login_script, ".zprofile": login_script}
        in_home[self.harness.state_folder] = self.state / self.harness.state_suffix
        self.links += _links(self.private_home, in_home)
        aliases = make_aliases(sandbox.mounts(host), self.fleet.alias_folder(self.runtime, self.worker.run_id))
        return sandbox.unit_properties(host, aliases), sandbox.proofs(host)

    def _tools(self, path: str) -> list[Path]:
        folders = [Path(folder) for folder in path.split(":") if folder]
        tools = [*folders, *(programs.installation(folder, self.home) for folder in folders)]
        command = Path(self.worker.launch.command)
        if not command.is_relative_to(self.workspace):
            tools += programs.needed_by(command, path, self.home)
        return tools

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
