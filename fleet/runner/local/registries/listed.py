"""Works out where the login comes from for each registry and git repository that the user's config lists."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fleet.config.keys import PackageSource
from fleet.drivers import outside_commands
from fleet.gateway_types import KeyCommand, SignerModule
from fleet.runner.local.registries.user_settings import Login, UserSettings
from fleet.sandbox.git import environment_in

_GIT_SECONDS = 10
# GitHub asks for this name beside an app's token, and takes any name beside a personal one, as GitLab does.
_USUAL_GIT_USER = "x-access-token"
# The text for git comes in as an argument, so the shell never interprets it.
_FILL_SCRIPT = 'question=$1; shift; printf %s "$question" | "$@" credential fill'


class Unusable(Exception):
    """Says why an entry of the config has no login, and how to give it one."""


class GitSetting(NamedTuple):
    """Holds one setting from the user's global or system git config."""

    file: Path | None
    key: str
    value: str


class ListedLogins:
    """Finds the logins for the entries of `gateway.registries` and `gateway.repositories`."""

    def __init__(self, user: UserSettings) -> None:
        self._user = user
        self._setup = user.setup
        # Git runs in the root folder and without a repository's variables, so no repository's config can take part.
        self._git_env = environment_in(Path("/"), outside_commands.environment(user.setup))
        self._git = shutil.which("git", path=self._git_env["PATH"])

    def of(self, source: PackageSource, *, is_git: bool) -> Login | SignerModule | None:
        """Return an entry's login, or the signer that fetches it when first needed. Raise `Unusable` for a fault."""
        user = self._user
        username = source.username or (_USUAL_GIT_USER if is_git else None)
        if variable := source.token_variable:
            if not (token := user.env.get(variable, "").strip()):
                raise Unusable(f"{variable} is not set: set it where you run agent_fleet")
            user.token_variables.add(variable)
            return Login.of(token, variable, username=username, header=source.header)
        if source.token_command:
            command = ["/bin/sh", "-c", source.token_command]
            self._check_command(source.token_command, "its tokenCommand")
            env = outside_commands.environment(self._setup)
            key_command = KeyCommand(kind="command", command=command, cwd=str(self._setup.home), env=env)
            return _signer(source, key_command, username=username, is_git_helper=False)
        if login := user.login_in_netrc(source.url, source.username):
            return login
        return _signer(source, self._ask_git(source), username=None, is_git_helper=True) if is_git else None

    def git_setting(self, name: str, url: str) -> str:
        """Return the last value of `http.NAME` that applies to a URL's host, or ""."""
        keys = re.compile(rf"http\.(https://{re.escape(urlsplit(url).netloc)}(/.*)?\.)?{name}")
        found = [each for each in self._git_settings if keys.fullmatch(each.key)]
        return found[-1].value if found and not self._editable_config else ""

    def _ask_git(self, source: PackageSource) -> KeyCommand:
        """Return the command that asks the user's credential helpers, as they are set up now, for a login."""
        if self._git is None:
            raise Unusable("git is not on your PATH")
        if file := self._editable_config:
            raise Unusable(f"workers here can edit {file}, which may name a credential helper: give it a tokenVariable")
        # The helpers are fixed here, because the config may include a file that a worker creates later.
        options = ["-c", "credential.helper="]
        for setting in (each for each in self._git_settings if each.key.startswith("credential.")):
            if setting.key.endswith(".helper") and setting.value:
                is_whole_command = setting.value.startswith(("!", "/"))
                command = setting.value.removeprefix("!") if is_whole_command else f"git-credential-{setting.value}"
                self._check_command(command, "your git credential helper")
            options += ["-c", f"{setting.key}={setting.value}"]
        username = f"username={source.username}\n" if source.username else ""
        question = f"url={source.url.partition('*')[0].rstrip('/')}\n{username}\n"
        env = self._git_env | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
        command_line = ["/bin/sh", "-c", _FILL_SCRIPT, "sh", question, self._git, *options]
        return KeyCommand(kind="command", command=command_line, cwd="/", env=env)

    def _check_command(self, command: str, subject: str) -> None:
        if file := outside_commands.editable_file_of(self._setup, command):
            raise Unusable(f"{subject} uses {file}, which workers here can edit: move that file out of the project")

    @functools.cached_property
    def _editable_config(self) -> Path | None:
        files = dict.fromkeys(each.file for each in self._git_settings if each.file)
        return next(filter(self._setup.is_editable, files), None)

    @functools.cached_property
    def _git_settings(self) -> list[GitSetting]:
        if self._git is None:
            return []
        command = [self._git, "config", "-z", "--list", "--show-origin"]
        try:
            done = subprocess.run(command, cwd="/", env=self._git_env, capture_output=True, timeout=_GIT_SECONDS)
        except (OSError, subprocess.TimeoutExpired):
            return []  # The code that copies git's settings for the worker warns of this.
        fields = os.fsdecode(done.stdout).split("\0")
        settings = []
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = entry.partition("\n")
            file = Path("/", origin.removeprefix("file:")) if origin.startswith("file:") else None
            settings.append(GitSetting(file, key, value if has_value else "true"))
        return settings


def _signer(source: PackageSource, command: KeyCommand, *, username: str | None, is_git_helper: bool) -> SignerModule:
    options = {"url": source.url, "username": username, "header": source.header, "isGitHelper": is_git_helper}
    return SignerModule(kind="signer", module="package_logins", options={**options, "command": command})
