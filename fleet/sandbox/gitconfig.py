"""Sets git up in a sandbox so that it behaves as it does for the user, but without the user's credentials."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import FleetError
from fleet.model.launch import Launch
from fleet.sandbox import git_lists, git_settings
from fleet.sandbox.git import Repository, without_project_folders
from fleet.sandbox.git_certificates import Certificates, holds_only_certificates
from fleet.sandbox.git_settings import Setting
from fleet.sandbox.network import PROXY_PORT
from fleet.sandbox.profiles import PermissionProfile

# The shim includes this file in the worker's `~/.gitconfig`, which is the worker's own and outlasts a run.
_CONFIG_FILE = ".gitconfig-of-user"
# Each of these variables overrides every git setting with the name that it maps to.
_AUTHORITY_VARIABLES = {
    "GIT_SSL_CAINFO": "sslcainfo",
    "GIT_SSL_CAPATH": "sslcapath",
    "GIT_PROXY_SSL_CAINFO": "proxysslcainfo",
}
_PASSED_VARIABLES = (
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("GIT_SSL_NO_VERIFY", "GIT_SSL_VERSION", "GIT_SSL_CIPHER_LIST", "GIT_ALLOW_PROTOCOL", "GIT_LFS_SKIP_SMUDGE"),
)
# A private workspace keeps these settings in its own config, with the values that its files were checked out with.
_FIXED_IN_WORKSPACE = ("core.autocrlf", "core.eol")


class GitSetup(NamedTuple):
    """Holds what a sandbox needs for git to behave as it does for the user."""

    # The text of each file, by its path in the worker's home.
    files: dict[str, str]
    env: dict[str, str]
    # The user's paths that the sandbox must show read-only.
    shown: list[Path]
    warnings: list[str]


def for_sandbox(
    launch: Launch, profile: PermissionProfile, repository: Repository | None, *, env: Mapping[str, str], home: Path
) -> GitSetup:
    """Return the files and variables that configure git in one run's sandbox.

    `repository` is the user's own repository if the worker works in it, and None otherwise.

    `home` is the worker's home, and `env` has the caller's variables and those that the worker was granted.
    """
    commits_in_place = repository is not None and profile.git == "full"
    return _Planner(launch, repository, env=env, home=home).plan(commits_in_place=commits_in_place)


class _Planner:
    """Turns the user's git settings into the git settings of one sandbox."""

    def __init__(self, launch: Launch, repository: Repository | None, *, env: Mapping[str, str], home: Path) -> None:
        self._launch = launch
        self._repository = repository
        # A controller may have chosen the granted values, and git runs with these variables outside any sandbox.
        self._env = {name: value for name, value in env.items() if name not in launch.grants.variables}
        self._granted = {name: value for name, value in env.items() if name in launch.grants.variables}
        self._home = home
        self._folder = repository.root if repository else Path(launch.cwd)
        if checkout := launch.checkout:
            self._folder = Path(next(filter(os.path.isdir, [checkout.source, checkout.repository]), "/"))
            self._env["PATH"] = without_project_folders(self._env.get("PATH", os.defpath), Path(checkout.root))
        self._certificates = Certificates(home)
        self._warnings: list[str] = []

    def plan(self, *, commits_in_place: bool) -> GitSetup:
        """Read the user's git settings, and return the files and variables that reproduce them in the sandbox."""
        try:
            of_user = git_settings.read(self._folder, self._env)
        except FleetError as error:
            if commits_in_place:
                raise
            self._warnings.append(f"the worker has none of your git settings, because {error.message}")
            of_user = []
        self._warn_of_proxies(of_user)
        self._warn_of_writable_bare_repository()
        lists = self._lists(of_user)
        settings = [each for setting in git_settings.without_logins(of_user) for each in self._adapted(setting)]
        settings += _required_filters(of_user) if commits_in_place else []
        settings += (Setting(key, f"{self._home}/.config/git/{name}") for name, key in git_lists.KEYS.items())
        variables = self._variables(of_user, settings)
        files = {f".config/git/{name}": text for name, text in lists.items()}
        files |= {_CONFIG_FILE: git_settings.as_file(settings), **self._certificates.files}
        warnings = [*self._warnings, *self._certificates.warnings]
        return GitSetup(files, variables, self._granted_bundles(), list(dict.fromkeys(warnings)))

    def _adapted(self, setting: Setting) -> Iterator[Setting]:
        """Yield the sandbox's version of one of the user's git settings, or nothing if the setting is left out."""
        key, value = setting.key, setting.value
        if key.startswith("filter.") or key in git_lists.KEYS.values():
            return
        if key in _FIXED_IN_WORKSPACE and self._launch.checkout:
            return
        if setting.name in _AUTHORITY_VARIABLES.values() and value:
            value = self._certificates.path_in_sandbox(git_settings.path_of(value, self._folder, self._env))
        elif setting.name == "proxy" and self._launch.network != "open":
            value = f"http://127.0.0.1:{PROXY_PORT}"
        elif key == "safe.directory" and value.startswith(("/", "~")):
            value = str(git_settings.path_of(value, self._folder, self._env))
            # Git compares real paths, and the sandbox may hide a link on the way.
            yield setting._replace(value=os.path.realpath(value))
        yield setting._replace(value=value)

    def _lists(self, of_user: list[Setting]) -> dict[str, str]:
        """Return the texts of the worker's global `ignore` and `attributes` files."""
        if self._launch.checkout:  # A private workspace has the rules in its git folder, as they were when it was made.
            return dict.fromkeys(git_lists.KEYS, "")
        lists = {
            name: git_lists.of_user(name, of_user, self._folder, env=self._env, warnings=self._warnings)
            for name in git_lists.KEYS
        }
        for name, file in {"ignore": "info/exclude", "attributes": "info/attributes"}.items():
            path = self._repository.common / file if self._repository else None
            if path and os.path.realpath(path) != str(path):  # The sandbox may hide the link's target.
                lists[name] += git_lists.of_repository(path, self._warnings)
        return lists

    def _variables(self, of_user: list[Setting], settings: list[Setting]) -> dict[str, str]:
        env = self._env
        variables = {name: env[name] for name in _PASSED_VARIABLES if name in env}
        for name in filter(env.get, _AUTHORITY_VARIABLES):
            variables[name] = self._certificates.path_in_sandbox(self._folder / env[name])
        # The repository's config overrides the worker's global config, and may name a file or proxy that the sandbox
        # cannot reach.
        local_keys = {each.key for each in of_user if each.is_local and self._repository}
        local_settings = [each for each in settings if each.key in local_keys]
        overrides = {each.key: each for each in local_settings if self._is_redirected_in_sandbox(each)}
        if overrides:
            variables["GIT_CONFIG_PARAMETERS"] = git_settings.as_parameters(overrides.values())
        return variables

    def _is_redirected_in_sandbox(self, setting: Setting) -> bool:
        """Return whether a setting names a file or a proxy that has another location in the sandbox."""
        if setting.name == "proxy":
            return self._launch.network != "open"
        return setting.name in _AUTHORITY_VARIABLES.values() or setting.key in git_lists.KEYS.values()

    def _granted_bundles(self) -> list[Path]:
        """Return the certificate bundles that variables from `--env` name, for the sandbox to show.

        Such a variable keeps the value that the user gave it, so git would not find a copy of the bundle.
        """
        named = (Path(value) for name, value in self._granted.items() if name in _AUTHORITY_VARIABLES)
        return [path for path in named if path.is_absolute() and holds_only_certificates(path)]

    def _warn_of_writable_bare_repository(self) -> None:
        """Warn if the worker can write in a bare repository, where a new `commondir` file would redirect git."""
        launch, repository = self._launch, self._repository
        if repository and launch.writes and Path(launch.cwd) == repository.common:
            self._warnings.append(
                f"{launch.cwd} is a bare repository, so this worker can add files there that your own git would obey; "
                "start it in one of the worktrees, or with --worktree"
            )

    def _warn_of_proxies(self, of_user: list[Setting]) -> None:
        proxies = [setting.value for setting in of_user if setting.name == "proxy" and setting.value]
        has_variable = any(name.lower() in ("https_proxy", "all_proxy") for name in (*self._env, *self._granted))
        if proxies and self._launch.network == "allowlist" and not has_variable:
            self._warnings.append("a closed network does not use git's http.proxy; name that proxy in HTTPS_PROXY")
        elif self._launch.network == "open" and any("@" in proxy for proxy in proxies):
            self._warnings.append(
                "the worker's git has your http.proxy without its login; if the proxy needs that, remove the setting "
                "and name the proxy in HTTPS_PROXY, which workers do get"
            )


def _required_filters(of_user: list[Setting]) -> list[Setting]:
    """Return the user's global content filters, for a worker that commits in the user's own repository."""
    filters = {each.key: each.value for each in of_user if each.key.startswith("filter.") and not each.is_local}
    cleaners = [key for key, value in filters.items() if value and key.endswith((".clean", ".process"))]
    for group in (key.rpartition(".")[0] for key in cleaners):
        # Git silently skips an optional filter whose program the sandbox hides. A required filter needs a smudge
        # command as well as a clean command.
        filters |= {f"{group}.required": "true", f"{group}.smudge": filters.get(f"{group}.smudge") or "cat"}
    return [Setting(key, value) for key, value in filters.items()]
