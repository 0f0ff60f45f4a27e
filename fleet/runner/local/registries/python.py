"""Finds the package indexes for which the user's settings for pip, uv and Poetry have a login."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from fleet.credentials.detection import without_credentials
from fleet.runner.local.registries.user_settings import Login, Registry, UserSettings, is_http_url, tables_in
from fleet.wire import Json

_URL_SETTINGS = ("index-url", "extra-index-url", "find-links")
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_SYSTEM_FILES = (Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"))


def registries(user: UserSettings) -> Iterator[Registry]:
    """Yield the indexes that have a login in their URL, in a variable, in the tool's own store or in the netrc file."""
    yield from _of_pip(user)
    yield from _of_uv(user)
    yield from _of_poetry(user)


def _of_pip(user: UserSettings) -> Iterator[Registry]:
    files = [
        *_SYSTEM_FILES,
        user.setup.home / ".pip/pip.conf",
        user.path("XDG_CONFIG_HOME", ".config") / "pip/pip.conf",
        user.path("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
    ]
    settings = [(name, value, str(file)) for file in dict.fromkeys(files) for name, value in _pip_settings(user, file)]
    for variable, value in user.env.items():
        if variable.startswith("PIP_"):
            settings.append((variable.removeprefix("PIP_").lower().replace("_", "-"), value, variable))
    latest = {name: value for name, value, _ in settings}
    user.note_authority("PIP_CERT", latest.get("cert"))
    for name, value, origin in reversed(settings):
        for url in filter(is_http_url, value.split()) if name in _URL_SETTINGS else ():
            obstacle = "pip uses a client certificate" if latest.get("client-cert") else ""
            if _is_among(url, latest.get("trusted-host", "").split()):
                obstacle = "pip's trusted-host turns off the check of its certificate"
            if login := user.login_in_url(url, origin) or user.login_in_netrc(url):
                yield Registry(url, "python", login, obstacle)


def _pip_settings(user: UserSettings, file: Path) -> list[tuple[str, str]]:
    """Return the names and values in all sections of a pip.conf."""
    # A worker reads a system file where it is, and so sends any login in that file by itself.
    text = without_credentials(user.read(file)) if file in _SYSTEM_FILES else user.read(file)
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        user.warn_unusable(file, "it is not a valid INI file")
        return []
    return [(name.replace("_", "-"), value) for section in parser.sections() for name, value in parser.items(section)]


def _of_uv(user: UserSettings) -> Iterator[Registry]:
    usual_file = user.path("XDG_CONFIG_HOME", ".config") / "uv/uv.toml"
    file = user.path("UV_CONFIG_FILE", str(usual_file))
    settings = user.read_toml(file)
    indexes: list[tuple[str, str, object]] = []
    for variable in _UV_VARIABLES:
        for word in user.env.get(variable, "").split():
            named = re.fullmatch(r"([\w.-]+)=(.+)", word)
            indexes.append((named[1], named[2], variable) if named else ("", word, variable))
    indexes += [(str(each.get("name", "")), str(each.get("url")), file) for each in _tables(settings.get("index"))]
    for table in (settings, *_tables(settings.get("pip"))):
        indexes += [("", str(url), file) for name in _URL_SETTINGS for url in _as_list(table.get(name))]

    insecure = [*_as_list(settings.get("allow-insecure-host")), *user.env.get("UV_INSECURE_HOST", "").split()]
    stored = list(_stored_by_uv(user))
    for name, url, origin in (index for index in indexes if is_http_url(index[1])):
        in_store = next((each.login for each in stored if f"{url}/".startswith(each.url.rstrip("/") + "/")), None)
        login = user.login_in_url(url, origin) or _uv_login(user, name) or user.login_in_netrc(url) or in_store
        if login:
            obstacle = "uv does not check its certificate" if _is_among(url, insecure) else ""
            yield Registry(url, "python", login, obstacle)
    # A login for a whole host would open far more than an index, so it serves only the indexes that the user names.
    yield from (each for each in stored if urlsplit(each.url).path.strip("/"))


def _uv_login(user: UserSettings, index_name: str) -> Login | None:
    """Return the login that uv's variables give for a named index, or None."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index_name).upper()
    if not (password := user.env.get(f"{prefix}_PASSWORD")):
        return None
    # With `authenticate = "always"`, uv insists on a login.
    user.token_variables |= {f"{prefix}_USERNAME", f"{prefix}_PASSWORD"}
    return Login.of(password, f"{prefix}_PASSWORD", username=user.env.get(f"{prefix}_USERNAME", ""))


def _stored_by_uv(user: UserSettings) -> Iterator[Registry]:
    """Yield the logins that `uv auth login` has saved."""
    usual_folder = user.path("XDG_DATA_HOME", ".local/share") / "uv/credentials"
    file = user.path("UV_CREDENTIALS_DIR", str(usual_folder)) / "credentials.toml"
    for entry in _tables(user.read_toml(file).get("credential")):
        secret = entry.get("password") or entry.get("token")
        username = str(entry.get("username", "")) if entry.get("password") else None
        if secret and is_http_url(entry.get("service")):
            yield Registry(entry["service"], "python", Login.of(str(secret), file, username=username))


def _of_poetry(user: UserSettings) -> Iterator[Registry]:
    folder = user.path("POETRY_CONFIG_DIR", str(user.path("XDG_CONFIG_HOME", ".config") / "pypoetry"))
    logins = tables_in(user.read_toml(folder / "auth.toml").get("http-basic"))
    for name, table in tables_in(user.read_toml(folder / "config.toml").get("repositories")).items():
        login = logins.get(name, {})
        if login.get("password") and is_http_url(table.get("url")):
            username, password = str(login.get("username", "")), str(login["password"])
            yield Registry(table["url"], "python", Login.of(password, folder / "auth.toml", username=username))


def _is_among(url: str, hosts: Iterable[object]) -> bool:
    """Return whether a URL's server is in a list of hosts, each of which may have a scheme and a port."""
    parts = urlsplit(url)
    names = (parts.hostname, parts.netloc.rpartition("@")[2], "*")
    return any(str(host).rpartition("://")[2].rstrip("/") in names for host in hosts)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _tables(value: object) -> list[Json]:
    return [each for each in _as_list(value) if isinstance(each, dict)]
