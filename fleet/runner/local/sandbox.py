"""Works out the sandbox of one run, from its permission profile and its spawn's grants."""

from __future__ import annotations

import os
import resource
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.credentials.project_files import cleaned_in_workspace
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Launch
from fleet.paths import FleetPaths, expand
from fleet.runner.local.packages import packages
from fleet.runner.local.user_programs import UserPrograms
from fleet.sandbox import (
    fallback,
    gitconfig,
    guards,
    monorepos,
    network,
    passwd,
    plan,
    promises,
    sockets,
    toolchains,
    visibility,
)
from fleet.sandbox.aliases import name_aliases
from fleet.sandbox.git import find_repository
from fleet.sandbox.grants import grantable_target
from fleet.sandbox.links import LinkFollower
from fleet.sandbox.plan import Surroundings
from fleet.sandbox.profiles import PermissionProfile
from fleet.sandbox.survey import Bounds, pinned_identity, survey
from fleet.wire_types import Confinement, Proof, ProxyPolicy

# Debian's /etc/profile resets PATH, and some harnesses run every command in a login shell.
_LOGIN_SCRIPT = 'export PATH="$AGENT_FLEET_PATH"\n'


class Folders(NamedTuple):
    """Holds a worker's own folders. Each is a separate mount in the sandbox, so a worker can't swap one for a link."""

    home: Path
    state: Path
    artifacts: Path
    cache: Path
    # `files` and `runtime_dir` are deleted when the run ends. The worker cannot write to `runtime_dir`.
    files: Path
    runtime_dir: Path

    @classmethod
    def of(
        cls, paths: FleetPaths, runtime: Path, worker_id: str, conversation: str, run_id: str, project: str
    ) -> Folders:
        """Return the folders of one run, without making them."""
        conversation_folder = paths.conversation_folder(worker_id, conversation)
        return cls(
            home=conversation_folder / "home",
            state=conversation_folder / "harness",
            artifacts=paths.artifact_folder(worker_id, conversation),
            cache=paths.cache_folder(project),
            files=paths.run_folder(run_id) / "files",
            runtime_dir=paths.run_runtime_dir(runtime, run_id),
        )


class Needs(NamedTuple):
    """Holds what a harness asks of its sandbox."""

    path: str
    shown: list[Path]
    hidden: list[Path]
    # These are readable even inside a hidden folder.
    handed: list[Path]
    endpoints: list[str]


class RunSandbox:
    """Surveys the host once, and derives from that the unit's mounts, the shim's confinement and the proofs."""

    def __init__(
        self,
        launch: Launch,
        profile: PermissionProfile,
        bounds: Bounds,
        folders: Folders,
        runtime: Path,
        caller_env: Mapping[str, str],
        needs: Needs,
        *,
        has_namespaces: bool,
    ) -> None:
        self._launch = launch
        self._profile = profile
        self._bounds = bounds
        self._folders = folders
        self._workspace = Path(launch.checkout.root if launch.checkout else launch.cwd)
        self._has_namespaces = has_namespaces
        if not has_namespaces and launch.network != "open":
            message = f"cannot close the network ({launch.network}): this host has no user namespaces"
            raise FleetError(ErrorCode.SANDBOX, message, "Landlock alone can't do that; see `agent_fleet doctor`")
        repository = None if launch.checkout else find_repository(self._workspace, bounds.home)
        self._root = repository.root if repository else self._workspace
        self._read_grants = self._checked_grants(launch.grants.read, writes=False)
        self._granted = self._writable_grants()
        project = [self._root, *([Path(launch.checkout.source)] if launch.checkout else [])]
        all_grants = self._all_grants(project)
        self._packages = packages(
            bounds.home,
            caller_env,
            folders.cache,
            is_open=launch.network == "open",
            granted=all_grants,
            hidden=bounds.credentials,
        )
        self._programs = UserPrograms(
            launch,
            bounds.home,
            caller_env,
            path=needs.path,
            readable=self._read_grants,
            writable=[*project, *self._granted],
            covered=[*bounds.harnesses, *bounds.credentials, *needs.hidden],
        )
        self._secrets = self._programs.secrets(all_grants)
        self._path = self._programs.path
        self._git = gitconfig.for_sandbox(launch, profile, repository, env=caller_env, home=folders.home)
        self._readable = [*expand(profile.readable_paths, bounds.home), *needs.shown, *self._packages.shown]
        self._readable += self._git.shown
        self._sockets = sockets.existing_sockets(launch.grants.sockets)
        self._temp = [] if has_namespaces else [folders.runtime_dir / "tmp"]
        # A private workspace has only what is committed, and what the user has asked to be copied.
        self._cleaned = {} if launch.checkout else cleaned_in_workspace(self._workspace, self._root)
        self._host = self._survey(runtime, needs)
        self._mounts = plan.mounts(self._host)
        self._cleaned |= {path: text for path, text in self._secrets.cleaned.items() if self.shows(path)}
        self._accounts = passwd.replacement(folders.home) if has_namespaces else {}
        self._replaced = self._cleaned | self._accounts
        self._copies = {path: folders.runtime_dir / f"cleaned-{number}" for number, path in enumerate(self._replaced)}
        self._aliases = name_aliases([*self._mounts, *self._replaced], folders.runtime_dir)
        self.policy: ProxyPolicy | None = None
        if launch.network != "open":
            registries = self._packages.registries if profile.allow_registries else []
            hosts = [*profile.allow_hosts, *launch.grants.hosts, *registries]
            self.policy = network.policy(launch.network, needs.endpoints, hosts, caller_env)

    def properties(self) -> dict[str, Any]:
        """Return the systemd properties that build this sandbox."""
        if not self._has_namespaces:
            return dict(fallback.UNIT_PROPERTIES)
        properties = plan.unit_properties(
            self._host, self._mounts, self._aliases, self._copies, closed_network=bool(self.policy)
        )
        # systemd keeps each unit's IPC and network namespaces as descriptors in transit on a socket. The kernel counts
        # those of all the user's units against the new unit's soft limit, which at 1,024 allows about 500 sandboxes.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        return properties | {"LimitNOFILE": most_files}

    def proofs(self) -> list[Proof]:
        """Return what the shim must prove from inside before it starts the harness."""
        if not self._has_namespaces:
            return [*promises.with_landlock(self._host, self._cleaned), *self._socket_proofs()]
        cleaned = {path: pinned_identity(path) for path in self._cleaned}
        planned = [path for path, access in self._mounts.items() if access is not plan.Access.HIDDEN]
        projects = [self._root, *self._host.granted, *self._read_grants, *self._sockets]
        pinned = {path: pinned_identity(path) for path in planned if any(map(path.is_relative_to, projects))}
        host_network = os.stat("/proc/self/ns/net")
        return [
            *promises.with_namespaces(
                self._host, cleaned, self._launch.network, [host_network.st_dev, host_network.st_ino]
            ),
            promises.only_planned(self._host, planned, pinned),
            *self._socket_proofs(),
        ]

    def confinement(self, landlock_abi: int | None) -> Confinement:
        """Return the restrictions that the shim applies itself: Landlock and the command guards."""
        folders, launch = self._folders, self._launch
        is_private = launch.checkout is not None and (launch.writes or launch.is_utility)
        return Confinement(
            landlockAbi=landlock_abi,
            landlockPaths=None if self._has_namespaces else fallback.allowed_paths(self._host),
            guards=guards.guards(self._profile, self._root, self._host.own, is_private=is_private),
            guardFolder=str(folders.files / "guards"),
            programFolders=guards.folders_to_guard(self._path),
            exits=None,
        )

    def shows(self, path: Path) -> bool:
        """Return whether the worker can read what a path of the host leads to."""
        target = path.resolve()
        nearest = next((each for each in (target, *target.parents) if each in self._mounts), None)
        return nearest is None or self._mounts[nearest] is not plan.Access.HIDDEN

    def warnings(self) -> list[str]:
        """Return a warning for each of the user's programs and package managers that this sandbox will hinder."""
        warnings = [*self._git.warnings, *self._packages.warnings, *self._programs.warnings(self.shows)]
        if self._host.workspace_writable and not self._launch.checkout:
            # Outside a repository, a workspace's root may be any folder that could be granted.
            above = [folder for folder in self._workspace.parents if not self._bounds.home.is_relative_to(folder)]
            limit = self._root if (self._root / ".git").exists() or not above else above[-1]
            warnings += monorepos.unwritable_roots(self._workspace, limit, self._host.writable)
        return warnings

    def left_behind(self) -> dict[str, str]:
        """Return what this sandbox keeps from the user's programs, each with what would bring it."""
        return self._programs.left_behind(self._secrets, self.shows, self._bounds)

    def notices(self) -> list[str]:
        """Return what the user should be told once of the keys that this sandbox shows."""
        return self._programs.readable_keys(self.shows)

    def default_environment(self) -> dict[str, str]:
        """Return the variables that a profile, a role or a grant may override."""
        temp = {"TMPDIR": str(self._temp[0])} if self._temp else {}
        env = {**self._programs.variables(), **self._packages.env, **self._git.env, **temp}
        return {**env, "AGENT_FLEET_CACHE": str(self._folders.cache)}

    def java_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variable that tells Java its home if the accounts file cannot, with the options that `env` has."""
        if self._accounts and not passwd.is_bypassed(self._launch.network):
            return {}  # The variable is only a fallback, because each JVM reports it on its standard error.
        home = shlex.quote(f"-Duser.home={self._folders.home}")
        return {"JAVA_TOOL_OPTIONS": f"{home} {env.get('JAVA_TOOL_OPTIONS', '')}".rstrip()}

    def fixed_environment(self) -> dict[str, str]:
        """Return the variables that nothing may override, since the sandbox depends on them."""
        path = f"{self._folders.files}/guards/bin:{self._path}"
        proxy = network.environment(self.policy) if self.policy else {}
        return {"HOME": str(self._folders.home), "PATH": path, "AGENT_FLEET_PATH": path, **proxy}

    def home_contents(self) -> tuple[dict[str, str], dict[str, Path]]:
        """Return the files to make for the worker's home, and the links by which `~/...` still finds what is shown."""
        scripts = {
            ".profile": _LOGIN_SCRIPT,
            ".zprofile": _LOGIN_SCRIPT,
            ".zshenv": '[ -z "$BASH_ENV" ] || . "$BASH_ENV"\n',
        }
        home = self._bounds.home
        texts = {**scripts, **self._packages.files, **self._git.files}
        shown = [*self._readable, *self._read_grants, *self._host.granted, *self._sockets]
        shown += self._programs.reached_from_home()
        links = {
            str(path.relative_to(home)): path.resolve()
            for path in shown
            if home in path.parents and os.path.exists(path)
        }
        made = {name: self._folders.files / "home" / name for name in texts}
        return {
            str(made[name]): text for name, text in texts.items()
        }, links | self._packages.links | made | self._packages.originals

    def cache_folders(self) -> list[str]:
        """Return the cache's folders for the shim to make, since a worker may have left links there."""
        return [str(path.parent if path.suffix else path) for path in self._packages.links.values()]

    def write_runtime_files(self) -> None:
        """Make the folders, links and cleaned copies that the unit needs. No other method writes anything."""
        for folder in self._temp:
            folder.mkdir(exist_ok=True)
        for path, alias in self._aliases.items():
            if not alias.is_symlink() or alias.readlink() != path:
                alias.unlink(missing_ok=True)
                alias.symlink_to(path)
        for path, copy in self._copies.items():
            copy.write_text(self._replaced[path])
        visibility.save(self._folders.home, self._mounts, self._host, self._bounds)

    def _survey(self, runtime: Path, needs: Needs) -> Surroundings:
        folders, launch = self._folders, self._launch
        resolver = map(Path, network.RESOLVER_PATHS if launch.network == "open" else ())
        daemons = [] if launch.network == "open" else toolchains.daemon_folders()
        return survey(
            self._bounds._replace(
                credentials=[*self._bounds.credentials, *self._secrets.logins, *self._secrets.key_files]
            ),
            workspace=self._workspace,
            writable=self._profile.workspace == "read-write" or self._workspace in self._granted,
            git_is_writable=self._profile.git == "full",
            granted=self._granted,
            runtime=runtime,
            own=[folders.home, folders.state, folders.artifacts, folders.cache, folders.files, *self._temp],
            shown=[*self._readable, *self._read_grants, *resolver, *self._programs.shown],
            hidden=[*needs.hidden, *daemons],
            handed=[*needs.handed, folders.runtime_dir, *self._sockets],
            borrowed=list(map(Path, launch.checkout.borrowed)) if launch.checkout else None,
            cleaned=[*self._cleaned, *self._secrets.cleaned],
        )

    def _all_grants(self, project: list[Path]) -> list[Path]:
        """Return the resolved paths that the user has granted by a flag, a setting or the profile."""
        links = LinkFollower([*project, *self._granted])
        names = (links.names(str(path)) for path in expand(self._profile.readable_paths, self._bounds.home))
        return [*self._read_grants, *self._granted, *(Path(each[-1]) for each in names if each)]

    def _writable_grants(self) -> list[Path]:
        by_profile = filter(os.path.exists, expand(self._profile.writable_paths, self._bounds.home))
        granted = [grantable_target(path, self._workspace, self._bounds, writes=True) for path in by_profile]
        return [*granted, *self._checked_grants(self._launch.grants.write, writes=True)]

    def _socket_proofs(self) -> list[Proof]:
        return [promises.socket_is_open(Path(path)) for path in self._launch.grants.sockets]

    def _checked_grants(self, granted: Iterable[str], *, writes: bool) -> list[Path]:
        """Return the granted paths that exist. The spawn resolved them, so a link there now may be a worker's."""
        paths = [path for path in map(Path, granted) if os.path.exists(path)]
        for path in paths:
            if grantable_target(path, self._workspace, self._bounds, writes=writes) != path:
                raise FleetError(
                    ErrorCode.BAD_PATH, f"{path} has become a link since it was granted", "spawn the worker again"
                )
        return paths
