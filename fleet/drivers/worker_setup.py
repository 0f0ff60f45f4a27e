"""Works out what a worker, whose state is private, gets of the user's own settings for a harness.

Each driver's `setup.configure_worker` runs outside the sandbox before every run. It only ever reads the user's files.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from fleet.config.values import host_and_port
from fleet.drivers import command_paths, linked_paths
from fleet.drivers.endpoints import ModelEndpoint
from fleet.drivers.key_store import KeyStore
from fleet.drivers.private_names import LOGIN_FILE
from fleet.drivers.project_folders import ProjectFolders, read_regular_file
from fleet.model.worker import Billing
from fleet.roles.model import Role
from fleet.wire import Json


@dataclass
class WorkerSetup:
    """Holds what a driver needs to know about a worker, and collects what the driver gives that worker."""

    # The inputs, which the runner supplies.

    driver: str
    command: Path
    model: str | None
    instructions: str
    role: Role
    # Whether a person will use the harness's own interface, so that no driver talks to it.
    is_for_a_person: bool
    # The permission profile allows only these of the harness's own tools. An empty list allows all.
    native_tools: list[str]
    # The worker's MCP servers, ours among them. Each has a command, args and env, or a url and headers.
    servers: dict[str, Json]
    # The command that takes a tool call through the role's hooks.
    hook_runner: list[str]
    workspace: Path
    home: Path
    # The user's own folder for this harness.
    source: Path
    caller_env: Mapping[str, str]
    # The launch profile's options.
    profile: Json
    # The folder that `files` will be written to. It is deleted when the run ends, so they may hold secrets.
    files_folder: Path
    # The worker's private state folder, which the harness's state variable points to.
    state_folder: Path
    # Given a login file, this makes the read-only folder in which the worker finds that subscription.
    make_login_folder: Callable[[Path], Path]
    # Whether the worker's network is `none` or `allowlist`. Tools that the provider runs would lead around it.
    has_closed_network: bool = False
    # The worker's checkout and the user's. Outside a repository, both are the workspace.
    checkouts: ProjectFolders | None = None
    # The repository's main worktree, if the user's checkout is a linked one.
    main_checkout: Path | None = None
    # What the worker is granted: paths to read, folders to write, variables, and MCP servers by name.
    granted_reads: list[Path] = field(default_factory=list)
    granted_folders: list[Path] = field(default_factory=list)
    granted_env: Mapping[str, str] = field(default_factory=dict)
    wanted_servers: list[str] = field(default_factory=list)
    # The HOST[:PORT] entries that a closed network admits, or None if it admits only the model.
    allowed_hosts: list[str] | None = None
    has_sandbox: bool = True
    # Whether another worker spawned this one, and so may have chosen its model.
    has_parent: bool = False
    # The real paths of what the sandbox never shows. Nothing is copied from there either.
    credentials: list[Path] = field(default_factory=list)
    # What `~` means in the worker, if that is not the user's home.
    worker_home: Path | None = None

    # The variables that the config and the role set for the worker.
    configured_env: Mapping[str, str] = field(default_factory=dict)
    # The variables with which the harness is run, outside the sandbox, to renew a subscription.
    keeper_env: Mapping[str, str] = field(default_factory=dict)
    # The runner says here whether the gateway is on, and the driver adds the providers and their keys.
    keys: KeyStore = field(default_factory=KeyStore)

    # The results, which the driver fills in.

    # The text of each file, by its name in `files_folder`.
    files: dict[str, str] = field(default_factory=dict)
    # Names in the worker's state folder, and what each points to.
    links: dict[str, Path] = field(default_factory=dict)
    # The user's paths that the sandbox must show read-only, and those that it must hide.
    shown: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    # The shown programs, whose interpreters and installations the sandbox must show too.
    programs: list[Path] = field(default_factory=list)
    # The paths that the settings rely on, each with what goes wrong if the sandbox hides it.
    expected: dict[Path, str] = field(default_factory=dict)
    # What the worker does not get of the user's set-up, each with the flag that would bring it.
    left_behind: dict[str, str] = field(default_factory=dict)
    # The variables that guards use and that were not passed on, each with the warning for a worker that lacks it.
    guard_variables: dict[str, str] = field(default_factory=dict)
    # The user's paths that guards write by way of `~`, each with the private path that takes its place.
    private_paths: dict[Path, Path] = field(default_factory=dict)
    # The other paths that guards write, each with the guard that needs it to be writable.
    guard_writes: dict[Path, str] = field(default_factory=dict)
    # The caller's variables that are not passed, each with the file that names it and that the worker can edit.
    withheld_variables: dict[str, Path] = field(default_factory=dict)
    # The names of the MCP servers that `--mcp` can choose from.
    offered_servers: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # The caller's variables that the worker does not get, although its harness's file would let them in.
    dropped_variables: set[str] = field(default_factory=set)
    # Where the worker calls its model. The list is empty if that is unknown, and None if it calls no model.
    endpoints: list[ModelEndpoint] | None = field(default_factory=list)
    # The proxy and CA variables that the user has set in the harness's settings.
    proxy_variables: dict[str, str] = field(default_factory=dict)
    # Secrets that could not be recognised in `env` or `files`, such as the output of a key command.
    secrets: set[str] = field(default_factory=set)
    # The driver's `protocol` module finds these in the plan's `options`.
    options: Json = field(default_factory=dict)
    # Who pays, unless the worker's account has a subscription in `login_file`.
    billing: Billing = "key"
    login_file: Path | None = None
    login_folder: Path = Path()
    # The accounts in `login_file` whose real tokens the worker gets in `login_folder`.
    shared_accounts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The user is told each of these only once for a project.
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.has_closed_network and "web_fetch" in (self.role.tools or []):
            self.warnings.append("the role's web tools are off, because the network is closed")

    @property
    def users_env(self) -> dict[str, str]:
        """Return the user's own variables: the caller's, the config's, the role's and the granted ones."""
        return {**self.caller_env, **self.configured_env, **self.granted_env}

    @property
    def trusted_env(self) -> dict[str, str]:
        """Return the variables from which the gateway takes the user's proxy and CA. No worker can have chosen one."""
        return {**self.users_env, **self.proxy_variables}

    @property
    def is_delegated(self) -> bool:
        """Return whether another worker or a repository's role may have chosen this worker's harness or model."""
        role = self.role
        return self.has_parent or (role.untrusted and bool(role.harness or role.model or role.provider))

    @property
    def project(self) -> ProjectFolders:
        """Return the worker's checkout and the user's."""
        return self.checkouts or ProjectFolders(self.workspace, self.workspace)

    @property
    def untrusted_folders(self) -> list[Path]:
        """Return the folders in which a worker may have written the files and made the links."""
        folders = (*self.project, self.main_checkout, *self.granted_folders)
        # Only a worker without a sandbox can work in the home itself.
        return [folder for folder in folders if folder and not self.home.is_relative_to(folder)]

    def is_editable(self, file: Path) -> bool:
        """Return whether a worker may have written one of the user's settings files, as when it works on dotfiles."""
        names = linked_paths.link_chain(file, self.untrusted_folders)
        return not names or linked_paths.is_within(names[-1], self.untrusted_folders)

    def read_project_file(self, file: Path) -> str | None:
        """Return the text of a file in a checkout, or None if it is missing, secret, or leads to an ungranted path."""
        within = [*self.untrusted_folders, *self.granted_reads]
        return read_regular_file(file, within=within, never=self.credentials, allows_secrets=False)

    def read_own_file(self, name: str) -> str:
        """Return the text of a file in the user's folder for the worker, or "" if it leads to a credential."""
        names = linked_paths.link_chain(self.source / name, self.untrusted_folders)
        if not names or LOGIN_FILE.fullmatch(names[-1].name):
            return ""
        return read_regular_file(names[-1], within=names[-1:], never=self.credentials) or ""

    def flags_to_reach(self, url: str) -> str:
        """Return the flags that would let the worker connect to a URL, or "" if it can already."""
        address = urlsplit(url)
        if not self.has_closed_network or not address.hostname:
            return ""
        host, port = address.hostname, address.port or (80 if address.scheme in ("http", "ws") else 443)
        listed = map(host_and_port, self.allowed_hosts or [])
        if any(fnmatchcase(host, pattern) and each in (0, port) for pattern, each in listed):
            return ""
        network = "--network allowlist " if self.allowed_hosts is None else ""
        return f"{network}--allow-host {f'[{host}]' if ':' in host else host}:{port}"

    def leave_behind(self, what: str, fix: str = "") -> None:
        """Record a part of the user's set-up that the worker does not get, and the flag that would bring it.

        The user is told once for each project and harness. Use `lose_guard` for a deny rule or a hook.
        """
        self.left_behind[what] = fix

    def lose_guard(self, guard: str, why: str) -> None:
        """Warn, at every spawn, that a deny rule or a hook of the user's does not hold in this worker."""
        self.warn_once(f"{guard} does not hold in this worker: {why}")

    def warn_once(self, warning: str) -> None:
        """Add a warning for the spawn, unless the same warning has been added already."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def expect_shown(self, path: Path, consequence: str = "") -> None:
        """Record that the worker needs a path, so that the spawn suggests `--read` if the sandbox hides it.

        This does not show the path. With a `consequence`, such as "the hook X cannot run", every spawn warns. Without
        one, the user is told once, as by `leave_behind`.
        """
        self.expected[path] = self.expected.get(path) or consequence

    def show(self, path: Path, *, is_deep: bool = True) -> None:
        """Let the worker read a path that the user's own settings name, and what its links lead to at any depth.

        Credentials stay hidden. A link is not followed out of a folder that workers write, or out of a repository in
        the path. Pass `is_deep=False` for a folder of data or for what others have published: no link in it is then
        followed.
        """
        names, unfollowed, key_files = linked_paths.follow_links(
            path, self.untrusted_folders, self.home, is_deep=is_deep
        )
        for link in unfollowed:
            self.expect_shown(link)
        for file in key_files if self.has_sandbox else []:
            if not linked_paths.is_within(file, self.granted_reads):
                self.hidden.append(file)
                self.leave_behind(str(file), f"--read {shlex.quote(str(file))}")
        self.shown += names
        for name in names:
            is_login = name.parent == self.source and LOGIN_FILE.fullmatch(name.name)
            if self.source in name.parents and not is_login:  # The worker's own folder stands in for the user's.
                self.links.setdefault(str(name.relative_to(self.source)), name.resolve())

    def carry_folder(self, written: str, *, of_repository: bool) -> None:
        """Show an extra folder that the harness's settings let the agent work in. Writing there needs a grant.

        A folder that a project's settings name is not shown, and the spawn suggests `--read` for it instead.
        """
        path = self.path(written, self.project.for_user(self.workspace))
        if not self.has_sandbox or not os.path.isdir(path) or linked_paths.is_within(path, self.untrusted_folders):
            return
        self.expect_shown(path)
        if not of_repository:
            self.show(path, is_deep=False)
            if not linked_paths.is_within(path.resolve(), [*self.granted_folders, *self.credentials, self.source]):
                self.leave_behind(f"the right to write in {path}", f"--write {shlex.quote(str(path))}")

    def show_program(self, path: Path) -> None:
        """Show a program or a script that the user's own settings name, with its interpreter and what it loads."""
        names = linked_paths.link_chain(path, self.untrusted_folders)
        if not names or not names[-1].is_file():
            return
        self.show(path)
        if not linked_paths.is_within(names[-1], self.untrusted_folders):
            self.programs.append(path)
            for used in command_paths.used_by(path, self.home):
                self.show(used)

    def write(self, name: str, text: str) -> Path:
        """Give the worker a file of its own, linked under this name in its state folder, and return the file's path."""
        self.files[name] = text
        self.links[name] = self.files_folder / name
        return self.links[name]

    def copy(self, *names: str) -> None:
        """Give the worker its own copies of files that the harness may rewrite."""
        for name in names:
            if (self.source / name).is_file():
                self.write(name, (self.source / name).read_text(errors="surrogateescape"))

    def show_in_home(self, *patterns: str) -> None:
        """Let the worker read the paths in the user's home that match these patterns."""
        for path in (path for pattern in patterns for path in self.home.glob(pattern)):
            self.show(path)

    def share(self, *patterns: str) -> None:
        """Let the worker read what matches these patterns in the user's folder, under the same names in its own."""
        for path in (path for pattern in patterns for path in sorted(self.source.glob(pattern))):
            if path.exists() and not path.name.startswith((".", "agent-fleet")):  # Our own files are for managers.
                self.links[str(path.relative_to(self.source))] = path.resolve()
                self.show(path)

    def pass_env(self, names: Iterable[str]) -> None:
        """Give the worker these variables of the caller's, where they are set."""
        values = self.users_env  # A role or a grant may have given the variable another value.
        self.env |= {name: values[name] for name in names if name in self.caller_env}

    def path(self, written: str, base: Path) -> Path:
        """Return the absolute form of a path from a setting, which may start with `~/` or be relative to `base`."""
        path = self.home / written[2:] if written.startswith("~/") else base / written
        return Path(os.path.normpath(path))
