"""Carrying a user's own harness set-up into a worker, whose state is private.

Each driver's `setup.configure_worker` runs outside the sandbox before every run. It only ever reads the user's files.
"""

from __future__ import annotations

import fnmatch
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleet.config.syntax import parse_json, shipped
from fleet.drivers.subscription import login_of, read_login
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Billing
from fleet.paths import data_folder
from fleet.roles import tools
from fleet.roles.model import Role
from fleet.wire import Json

_KEY_COMMAND_SECONDS = 30
_IMPORT = re.compile(r"(?<!\S)@(\S+)")


@dataclass
class WorkerSetup:
    """What a worker gets of the user's set-up, and what a driver needs to work that out."""

    driver: str
    command: Path
    model: str | None
    instructions: str
    role: Role
    is_for_a_person: bool
    # The permission profile allows only these of the harness's own tools. An empty list allows all.
    native_tools: list[str]
    # The MCP servers that it gets, ours among them. Each has a command, args and env, or a url and headers.
    servers: dict[str, Json]
    # The command that takes a tool call through the role's hooks.
    hook_runner: list[str]
    workspace: Path
    home: Path
    # The user's own folder for this harness, and the caller's whole environment.
    source: Path
    caller_env: Mapping[str, str]
    # The launch profile's options.
    profile: Json
    # Where `files` will be. It is deleted when the run ends, so they may hold secrets.
    files_folder: Path
    # The worker's own state, which its harness's variable names.
    state_folder: Path
    # Makes the folder in which the worker finds the subscription in this file. It can only read there.
    make_login_folder: Callable[[Path], Path]
    # Whether the worker's network is `none` or `allowlist`. Tools that the provider runs would lead around it.
    has_closed_network: bool = False

    files: dict[str, str] = field(default_factory=dict)
    # Names in the worker's state folder, and what each points to.
    links: dict[str, Path] = field(default_factory=dict)
    # Paths of the user's that the sandbox must show, read-only.
    shown: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # The URLs of its model, for a closed network. None if it needs none.
    endpoints: list[str] | None = field(default_factory=list)
    proxy_variables: dict[str, str] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    # For the driver's protocol half.
    options: Json = field(default_factory=dict)
    # Who pays, where the worker's account has no subscription in `login_file`.
    billing: Billing = "key"
    login_file: Path | None = None
    login_folder: Path = Path()
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.has_closed_network and "web_fetch" in (self.role.tools or []):
            self.warnings.append("the role's web tools are off, because the network is closed")
        for key, driver, value in (
            ("codexConfig", "codex", self.role.codex_config),
            ("codexProfile", "codex", self.role.codex_profile),
            ("hermesProfile", "acp", self.role.hermes_profile),
            ("pi_extra_config_dirs", "pi", self.role.pi_extra_config_dirs),
        ):
            if value and self.driver not in (driver, "none"):
                self.warn_of_other_harness(key)

    def warn_of_other_harness(self, key: str) -> None:
        """Warn that a key of the role is meant for another harness than this worker's."""
        self.warnings.append(f"the role's {key} has no effect, because it is for another harness")

    def check_options(self, *known: str) -> None:
        """Refuse an option of the launch profile that this driver does not read. It may be a misspelt limit."""
        if unread := [key for key in self.profile if key not in known]:
            hint = f"choose from: {', '.join(known)}" if known else f"the driver {self.driver} takes no options"
            message = f"cannot use the launch profile's options: there is no option {unread[0]!r}"
            raise FleetError(ErrorCode.HARNESS_CONFIG, message, hint)

    def allowed_tools(self, names: Mapping[str, str]) -> list[str] | None:
        """From the harness's own names for each word of our vocabulary. None if the role limits none of those."""
        listed = tools.effective(self.role)
        is_limited = not all(tools.has(listed, word) for word in tools.BASIC)
        return (
            [name for word in names if tools.has(listed, word) for name in names[word].split()] if is_limited else None
        )

    def command_hooks(self) -> Json:
        """In the form that Claude Code and Codex share. To them any status but 2 would let the call through."""

        def entry(*phases: str) -> list[Json]:
            seconds = 30 + sum(hook.timeout for phase in phases for hook in self.role.hooks.get(phase, []))
            command = f"{shlex.join([*self.hook_runner, *phases])} || exit 2"
            return [{"hooks": [{"type": "command", "command": command, "timeout": int(seconds)}]}]

        after = entry("after_tool", "post_tool_use")
        return {
            "PreToolUse": entry("before_tool"),
            **({"PostToolUse": after} if self.role.hooks.keys() & {"after_tool", "post_tool_use"} else {}),
        }

    def hook_script(self) -> Path:
        folder = data_folder("harnesses") / "hooks"
        text = "".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in ("run", self.driver))
        return self.write("fleet-hooks.mjs", text.replace("AGENT_FLEET_COMMAND", json.dumps(self.hook_runner)))

    def write(self, name: str, text: str) -> Path:
        """Give the worker a file of its own under this name."""
        self.files[name] = text
        self.links[name] = self.files_folder / name
        return self.links[name]

    def copy(self, *names: str) -> None:
        """Give the worker its own copies of files that the harness may rewrite."""
        for name in names:
            if (self.source / name).is_file():
                self.write(name, (self.source / name).read_text(errors="surrogateescape"))

    def show_in_home(self, *patterns: str) -> None:
        self.shown += [path for pattern in patterns for path in self.home.glob(pattern)]

    def use_subscription(self, file: Path) -> None:
        if self.command.resolve().is_relative_to(self.workspace) or self.command.is_relative_to(self.workspace):
            message = f"cannot renew your login with {self.command}: the worker could change that program"
            raise FleetError(ErrorCode.AUTH, message, "install the harness outside the workspace, or use an API key")
        login = login_of(self.driver)
        self.login_file, self.login_folder = file, self.make_login_folder(file)
        login.hand_out(file, read_login(login, file)[0], self.login_folder)

    def displaces_subscription(self, key: str) -> None:
        self.warnings.append(f"{key} is set, so this worker is billed by key and not to your subscription")

    def share(self, *patterns: str) -> None:
        """Let the worker read the user's files and folders that match."""
        for path in (path for pattern in patterns for path in sorted(self.source.glob(pattern))):
            if path.exists() and not path.name.startswith((".", "agent-fleet")):  # Ours are for managers.
                self.links[str(path.relative_to(self.source))] = path.resolve()
                self.shown.append(path)

    def share_imports(self, instructions: Path, depth: int = 5) -> None:
        """Show the files that an instruction file pulls in with `@path`."""
        if depth == 0 or not instructions.is_file():
            return
        for name in _IMPORT.findall(instructions.read_text(errors="replace")):
            path = self.path(name, instructions.resolve().parent)
            if path.is_file():
                self.shown.append(path)
                if path.is_relative_to(self.source):
                    self.links[str(path.relative_to(self.source))] = path.resolve()
                self.share_imports(path, depth - 1)

    def reach_provider(
        self, chosen: str | None, configured: Mapping[str, str | None], subscribed: Iterable[str]
    ) -> None:
        """`configured` has those that the user set up, each with any URL of its own. If `chosen` is none, all count."""
        known, env = shipped("harnesses", "shared/providers"), self.caller_env
        with_key = [n for n, each in known.items() if any(fnmatch.filter(env, p) for p in each.get("variables", []))]
        self.endpoints = []
        for name in [chosen] if chosen and chosen in (*known, *configured) else [*configured, *subscribed, *with_key]:
            provider = known.get(name, {})
            hosts = provider.get("subscriptionHosts" if name in subscribed else "hosts", provider.get("hosts", []))
            own = configured.get(name) or env.get(provider.get("urlVariable", ""))
            self.endpoints += [own] if own else [f"https://{host}" for host in hosts]

    def pass_env(self, names: Iterable[str]) -> None:
        self.env |= {name: self.caller_env[name] for name in names if name in self.caller_env}

    def path(self, written: str, base: Path) -> Path:
        return Path(os.path.normpath(self.home / written[2:] if written.startswith("~/") else base / written))

    def fetch_key(self, command: Sequence[str], setting: str, cwd: Path | None = None) -> Path:
        """Run the user's key command here, where it can reach their secrets, and save what it prints."""
        try:
            done = subprocess.run(
                command,
                env=self.caller_env,
                cwd=cwd or self.home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_KEY_COMMAND_SECONDS,
                text=True,
                errors="replace",
            )
            problem = f"exit status {done.returncode}: {done.stderr.strip()[-500:]}"
        except subprocess.TimeoutExpired:
            problem = f"no answer in {_KEY_COMMAND_SECONDS} s"
        except OSError as error:
            problem = str(error)
        else:
            if done.returncode == 0 and done.stdout.strip():
                self.secrets.add(done.stdout.strip())
                return self.write(f"fetched-key-{len(self.files)}", done.stdout)
        raise FleetError(
            ErrorCode.AUTH, f"cannot get a key from {setting}: {problem}", "run that command yourself to see why"
        )


def read_json(path: Path) -> Json:
    return read_settings(path, parse_json)


def read_settings(path: Path, parse: Callable[[str], object]) -> Json:
    if not path.exists():
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = parse(text) if text.strip() else {}
        if not isinstance(settings, dict):
            raise ValueError("expected an object at the top")
    except (OSError, ValueError) as error:
        hint = "mend that file; without its settings the worker might use another provider"
        raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot read {path}: {error}", hint) from error
    return settings
