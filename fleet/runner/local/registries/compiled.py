"""Finds the registries for which the user's settings for Cargo, Go and Maven have a login."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from fleet.runner.local.registries.user_settings import Login, Registry, UserSettings, is_http_url, tables_in


def registries(user: UserSettings) -> Iterator[Registry]:
    """Yield the registries of these three tools that have a login."""
    yield from _of_cargo(user)
    yield from _of_go(user)
    yield from _of_maven(user)


def _of_cargo(user: UserSettings) -> Iterator[Registry]:
    """Yield Cargo's sparse registries. An index that is a git repository must be in `gateway.repositories`."""
    folder = user.path("CARGO_HOME", ".cargo")
    config = user.read_toml(folder / "config") or user.read_toml(folder / "config.toml")
    tokens = user.read_toml(folder / "credentials") or user.read_toml(folder / "credentials.toml")
    user.note_authority("CARGO_HTTP_CAINFO", tables_in(config).get("http", {}).get("cainfo"))
    for name, table in tables_in(config.get("registries")).items():
        prefix = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
        stored = tables_in(tokens.get("registries")).get(name, {}).get("token") or table.get("token")
        token = user.env.get(f"{prefix}_TOKEN") or stored
        url = str(table.get("index")).partition("sparse+")[2]
        if is_http_url(url):  # The config may list the registry, with another source for its token.
            user.token_variables.add(f"{prefix}_TOKEN")
        if token and is_http_url(url):
            origin = folder / "credentials.toml" if token == stored else f"{prefix}_TOKEN"
            yield Registry(url, "cargo", Login.of(str(token), origin, header="authorization"))


def _of_go(user: UserSettings) -> Iterator[Registry]:
    file = user.path("XDG_CONFIG_HOME", ".config") / "go/env"
    in_file = re.findall(r"(?m)^GOPROXY=(.*)", user.read(file))
    written, origin = (user.env["GOPROXY"], "GOPROXY") if user.env.get("GOPROXY") else ("".join(in_file[-1:]), file)
    for url in filter(is_http_url, re.split(r"\s*[,|]\s*", written.strip())):
        if login := user.login_in_url(url, origin) or user.login_in_netrc(url):
            yield Registry(url, "go", login)


def _of_maven(user: UserSettings) -> Iterator[Registry]:
    """Yield the mirrors and repositories in settings.xml that have a `<server>` with the same id."""
    file = user.setup.home / ".m2/settings.xml"
    try:
        root = ElementTree.fromstring(user.read(file).lstrip() or "<settings/>")
    except ElementTree.ParseError:
        return  # The code that copies the file for the worker warns of this.
    servers = {each.findtext("{*}id", "").strip(): each for each in root.iterfind("{*}servers/{*}server")}
    for tag in ("mirror", "repository", "pluginRepository"):
        for repository in root.iterfind(f".//{{*}}{tag}"):
            url = user.expand(repository.findtext("{*}url"))
            server = servers.get(repository.findtext("{*}id", "").strip())
            if not is_http_url(url):
                continue
            if login := user.login_in_url(url, file) if server is None else _maven_login(user, server, file):
                yield Registry(url, "maven", login)


def _maven_login(user: UserSettings, server: ElementTree.Element, file: Path) -> Login | None:
    if password := user.expand(server.findtext("{*}password"), is_secret=True):
        if re.fullmatch(r"\{.+\}", password):
            user.setup.leave_behind(f"the encrypted passwords in {file}", "name the repository in gateway.registries")
            return None
        return Login.of(password, file, username=user.expand(server.findtext("{*}username")))
    header = server.find("{*}configuration/{*}httpHeaders/{*}property")
    if header is None:
        return None
    name, value = user.expand(header.findtext("{*}name")), user.expand(header.findtext("{*}value"), is_secret=True)
    return Login.of(value, file, header=name) if value and re.fullmatch(r"[A-Za-z0-9-]+", name) else None
