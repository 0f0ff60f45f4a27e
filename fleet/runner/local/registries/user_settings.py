"""Defines a registry with its login, and reads the user's files in which such logins are found."""

from __future__ import annotations

import contextlib
import os
import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway.package_logins import login_header
from fleet.paths import decode_file
from fleet.wire import Json

# A tool that insists on a token gets this text. The gateway replaces the whole header, whatever the header holds.
DUMMY_TOKEN = "agent-fleet"
_MAX_FILE_BYTES = 2**20
_MENTIONS_LOGIN = re.compile(r"auth|token|passw|://[^\s/]+@", re.I)
# This matches `${NAME}`. npm may add `?`, Yarn may add `-DEFAULT` or `:-DEFAULT`, and Maven writes `${env.NAME}`.
_REFERENCE = re.compile(r"\$\{(?:env\.)?(\w+)(?:\?|:?-([^}]*))?\}")
_NETRC_KEYWORD = re.compile(r"#.*|macdef\s(?s:.*?)(?:\n\n|\Z)|\S+")
_NETRC_VALUE = re.compile(r'\s+(?:"((?:[^"\\]|\\.)*)"|(\S+))')


class Login(NamedTuple):
    """Holds the header that a registry needs, and says where the login was found."""

    header: str
    value: str
    # These are the forms in which the user's files and variables hold the secret.
    secrets: tuple[str, ...]
    # This is the file or the variable, as a message names it.
    origin: str
    username: str | None = None

    @classmethod
    def of(cls, token: str, origin: object, *, username: str | None = None, header: str | None = None) -> Login:
        """Return the login for a bearer token, for a user's password, or for the whole value of a header."""
        name, value = login_header(token, username=username, header=header)
        return cls(name, value, (token or username or "", value.rpartition(" ")[2]), str(origin), username)


class Registry(NamedTuple):
    """Names a registry for which the user has a login."""

    url: str
    # This is a key of `kinds` in permissions/shared/registries.yaml.
    kind: str
    login: Login
    # Why the gateway cannot serve this registry, such as its need for a client certificate, or "".
    obstacle: str = ""


@dataclass
class UserSettings:
    """Reads the user's own settings for package managers, and collects what those settings need in a sandbox."""

    setup: WorkerSetup
    # The variables that the settings take a token from. A tool fails if one is unset, so each gets a dummy token.
    token_variables: set[str] = field(default_factory=set)
    # The CA files that the settings name, by the variable that overrides the setting.
    authorities: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def env(self) -> dict[str, str]:
        """Return the user's own variables."""
        return self.setup.users_env

    def path(self, variable: str, usual: str) -> Path:
        """Return the absolute path in a variable, or else the usual path in the user's home."""
        moved = self.env.get(variable, "")
        return Path(moved) if moved.startswith("/") else self.setup.home / usual

    def read(self, file: Path) -> str:
        """Return the text of one of the user's files. Return "" if it is missing, or if a worker can edit it."""
        if not os.path.isfile(file):
            return ""
        try:
            with file.open("rb") as opened:
                raw = opened.read(_MAX_FILE_BYTES)
        except OSError as error:
            self.warn_unusable(file, error.strerror or "it cannot be read")
            return ""
        text = raw.decode("latin-1")
        with contextlib.suppress(UnicodeDecodeError):
            text = decode_file(raw)
        if is_restricted(self.setup, file):
            if _MENTIONS_LOGIN.search(text):
                self.warn_unusable(file, "workers here can edit that file")
            return ""
        return text.replace("\r\n", "\n")

    def read_toml(self, file: Path) -> Json:
        """Return the contents of one of the user's TOML files, as `read` allows."""
        try:
            return tomllib.loads(self.read(file))
        except tomllib.TOMLDecodeError:
            self.warn_unusable(file, "it is not valid TOML")
            return {}

    def warn_unusable(self, origin: object, why: str) -> None:
        """Warn that the logins in a file are not used."""
        warning = f"no registry is sent a login from {origin}, because {why}: name the registry in gateway.registries"
        if warning not in self.setup.warnings:
            self.setup.warnings.append(warning)

    def expand(self, text: object, *, is_secret: bool = False) -> str:
        """Fill in the variables that a setting names. An unset one counts as empty, and for a login gets a warning."""
        for name, default in _REFERENCE.findall(str(text)) if is_secret else ():
            warning = f"your registry settings take a login from {name}, which is not set, so workers lack that login"
            if self.env.get(name):
                self.token_variables.add(name)
            elif not default and warning not in self.setup.notices:
                self.setup.notices.append(warning)
        return _REFERENCE.sub(lambda found: self.env.get(found[1]) or found[2] or "", str(text or "")).strip()

    def note_authority(self, variable: str, written: object) -> None:
        """Record a CA file from a tool's settings, under the variable that overrides that setting."""
        if written:
            file = self.setup.path(self.expand(written), self.setup.home)
            if not is_restricted(self.setup, file):
                self.authorities[variable] = file

    def login_in_url(self, url: str, origin: object) -> Login | None:
        """Return the login that is written in a URL, or None."""
        userinfo, has_login, _ = urlsplit(url).netloc.rpartition("@")
        username, has_password, password = self.expand(userinfo, is_secret=True).partition(":")
        # A name without a password is a token, unless the netrc file has the password for it.
        if not has_login or (not has_password and self.login_in_netrc(url)):
            return None
        login = Login.of(unquote(password), origin, username=unquote(username))
        return login._replace(secrets=(*login.secrets, password))

    def login_in_netrc(self, url: str, username: str | None = None) -> Login | None:
        """Return the login in the user's netrc file for a URL's host, or None. A `default` entry is ignored.

        If `username` or the URL names a user, only that user's login counts.
        """
        parts = urlsplit(url)
        username = username or unquote(parts.username or "") or None
        for machine in (parts.netloc.rpartition("@")[2].lower(), parts.hostname):
            for entry in self._netrc_entries:
                if (
                    entry["machine"].lower() == machine
                    and entry.get("password")
                    and username in (None, entry.get("login"))
                ):
                    return Login.of(entry["password"], self.path("NETRC", ".netrc"), username=entry.get("login", ""))
        return None

    @cached_property
    def _netrc_entries(self) -> list[dict[str, str]]:
        # Python's own parser refuses the whole file for a byte-order mark, or for a keyword that it does not know.
        text = self.read(self.path("NETRC", ".netrc"))
        entries: list[dict[str, str]] = [{"machine": ""}]
        position = 0
        while keyword := _NETRC_KEYWORD.search(text, position):
            position = keyword.end()
            if keyword[0] in ("machine", "default"):
                entries.append({"machine": ""})
            # A value is read apart from the keywords, because a password may start with `#`.
            value = _NETRC_VALUE.match(text, position)
            if value and keyword[0] in ("machine", "login", "password", "account"):
                position = value.end()
                entries[-1][keyword[0]] = value[2] or re.sub(r"\\(.)", r"\1", value[1])
        return entries


def is_http_url(text: object) -> bool:
    """Return whether a setting is an HTTP or HTTPS URL with one definite host."""
    try:
        parts = urlsplit(text if isinstance(text, str) else "")
        has_host = bool(re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*|[0-9a-f:]+", parts.hostname or "")) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and "*" not in parts.path


def tables_in(value: object) -> dict[str, Json]:
    """Return the entries of a table that are tables themselves. Anything else in the user's settings is skipped."""
    entries = value.items() if isinstance(value, dict) else ()
    return {str(name): table for name, table in entries if isinstance(table, dict)}
