"""Works out which hosted repository a git remote stands for."""

from __future__ import annotations

import contextlib
import re
import subprocess
from typing import NamedTuple

from fleet.workspaces.git import Git

_ADDRESS = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^@/]+@)?(?P<host>\w[\w.-]*)(?::\d+/|:/?|/)"
    r"(?P<name>\w[\w.-]*/[\w.-]+?)(?:\.git)?/?"
)
_GITHUB = "github.com"
# These are other names of github.com, under which it has no API.
_OTHER_NAMES = ("ssh.github.com", "www.github.com")


class Repository(NamedTuple):
    """Names a hosted repository."""

    host: str
    # This is OWNER/NAME.
    name: str

    @property
    def owner(self) -> str:
        """Return the user or the organisation that owns the repository."""
        return self.name.partition("/")[0]

    @property
    def path(self) -> str:
        """Return the start of the repository's paths in the REST API."""
        return f"repos/{self.name}"

    def has_name(self, name: str) -> bool:
        """Say whether OWNER/NAME is this repository. GitHub ignores case."""
        return name.casefold() == self.name.casefold()


def parse(address: str) -> Repository | None:
    """Return the repository in a URL or in HOST/OWNER/NAME, taking the host as it is written."""
    found = _ADDRESS.fullmatch(address)
    return Repository(_api_host(found["host"]), found["name"]) if found else None


def of_url(git: Git, url: str) -> Repository | None:
    """Return the repository behind a remote's URL, which may use an `insteadOf` shorthand or an SSH alias."""
    written = parse(url)
    if written and (written.host == _GITHUB or url.startswith(("https://", "http://"))):
        return written  # A rewrite of such a URL names a mirror or a proxy.
    for address in (git.maybe("ls-remote", "--get-url", "--", url) or url, url):
        if found := _ADDRESS.fullmatch(address):
            uses_ssh = "ssh" in found["scheme"] if found["scheme"] else ":" in address
            host = _real_ssh_host(git, found["host"]) if uses_ssh else found["host"]
            return Repository(_api_host(host), found["name"])
    return None


def _api_host(host: str) -> str:
    return _GITHUB if host.lower() in _OTHER_NAMES else host.lower()


def _real_ssh_host(git: Git, alias: str) -> str:
    """Ask the ssh that git would run for the `HostName` of an alias. With `-G`, ssh makes no connection."""
    ssh = git.env.get("GIT_SSH_COMMAND") or git.maybe("config", "core.sshCommand") or '"${GIT_SSH:-ssh}"'
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        # As in git, the user's own setting is shell code, and the host is only an argument.
        command = ["/bin/sh", "-c", f'{ssh} -G "$1"', "sh", alias]
        done = subprocess.run(command, env=git.env, cwd="/", input=b"", capture_output=True, timeout=10)
        if found := re.search(rb"^hostname (\w[\w.-]*)$", done.stdout, re.MULTILINE):
            return found[1].decode()
    return alias
