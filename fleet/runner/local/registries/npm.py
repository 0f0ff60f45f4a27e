"""Finds the registries for which the user's settings for npm, pnpm and Yarn have a login."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from fleet.runner.local.registries.user_settings import Login, Registry, UserSettings, is_http_url, tables_in
from fleet.sandbox.network import is_loopback
from fleet.wire import Json

_NPM_REGISTRY = "https://registry.npmjs.org/"
_YARN_REGISTRY = "https://registry.yarnpkg.com/"
_SETTING = re.compile(r"""(?m)^[ \t]*["']?([^\s#;="']+)["']?[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|([^;#\n]*))""")
_VARIABLE = re.compile(r"p?npm_config_(.+)", re.I)


def registries(user: UserSettings) -> Iterator[Registry]:
    """Yield the registries that have a login, those of the .npmrc files first."""
    yield from _from_npmrc(user)
    yield from _from_yarnrc(user)


def settings_in(text: str) -> dict[str, str]:
    """Return the settings in the text of an .npmrc."""
    return {name: double or single or bare.strip() for name, double, single, bare in _SETTING.findall(text)}


def _from_npmrc(user: UserSettings) -> Iterator[Registry]:
    settings, origins = _npm_settings(user)
    user.note_authority("npm_config_cafile", settings.get("cafile"))
    urls = [user.expand(value) for name, value in settings.items() if name.rpartition(":")[2] == "registry"]
    urls = list(filter(is_http_url, urls))
    for url in urls:
        if login := user.login_in_url(url, "your npm settings"):
            yield Registry(url, "npm", login)

    # The prefix "" stands for the old settings that name no registry, and so apply to the default one.
    places = [name for name in settings if name.rpartition(":")[2] in ("_authToken", "_auth", "_password")]
    for name in sorted(places, key=len, reverse=True):
        prefix = name[: name.rfind(":") + 1]
        login = _login_under(user, settings, prefix, origins[name])
        default = user.expand(settings.get("registry")) or _NPM_REGISTRY
        for url in _urls_under(user.expand(prefix[:-1]), urls) if prefix else [default]:
            if login and is_http_url(url):
                yield Registry(url, "npm", login, _obstacle(settings, prefix))
                if url.rstrip("/") == _NPM_REGISTRY.rstrip("/"):  # Yarn 1 sends npm's token to this alias too.
                    yield Registry(_YARN_REGISTRY, "npm", login)


def _npm_settings(user: UserSettings) -> tuple[dict[str, str], dict[str, str]]:
    """Return the user's settings for npm and pnpm, and the file or variable that each setting comes from."""
    pnpm = user.path("XDG_CONFIG_HOME", ".config") / "pnpm"
    moved_by = "npm_config_userconfig" if "npm_config_userconfig" in user.env else "NPM_CONFIG_USERCONFIG"
    settings: dict[str, str] = {}
    origins: dict[str, str] = {}
    for file in (pnpm / "rc", user.path(moved_by, ".npmrc"), pnpm / "auth.ini"):
        in_file = settings_in(user.read(file))
        settings |= in_file
        origins |= dict.fromkeys(in_file, str(file))
    for variable, value in user.env.items():
        if found := _VARIABLE.fullmatch(variable):
            name = found[1] if found[1].startswith("//") else re.sub(r"(?<!^)_", "-", found[1].lower())
            settings[name], origins[name] = value, variable
    return settings, origins


def _login_under(user: UserSettings, settings: dict[str, str], prefix: str, origin: str) -> Login | None:
    """Return the login that the settings with this prefix give, choosing among its three forms as npm does."""
    if token := user.expand(settings.get(f"{prefix}_authToken"), is_secret=True):
        return Login.of(token, origin)
    if encoded := user.expand(settings.get(f"{prefix}_auth"), is_secret=True):
        return Login("authorization", f"Basic {encoded}", (encoded,), origin)
    username = user.expand(settings.get(f"{prefix}username"), is_secret=True)
    encoded = user.expand(settings.get(f"{prefix}_password"), is_secret=True)
    if not (username and encoded):
        return None
    try:
        login = Login.of(base64.b64decode(encoded + "==").decode(), origin, username=username)
    except ValueError:
        user.warn_unusable(origin, "its _password is not in base64")
        return None
    return login._replace(secrets=(*login.secrets, encoded))


def _urls_under(place: str, named: list[str]) -> list[str]:
    """Return the URLs to which a token for `//HOST/PATH` goes: that place, and the named registries below it.

    The setting has no scheme. Plain HTTP is used only if the user names such a registry there, or for the loopback.
    """
    if not place.startswith("//") or not is_http_url(f"https:{place}"):
        return []
    start = place.rstrip("/").lower() + "/"
    below = [url for url in named if f"{url.partition(':')[2].lower()}/".startswith(start)]
    host = urlsplit(place).netloc.lower()
    schemes = [urlsplit(url).scheme for url in named if urlsplit(url).netloc.lower() == host]
    usual_scheme = "http" if is_loopback(urlsplit(place).hostname or "") else "https"
    return [*below, f"{schemes[0] if schemes else usual_scheme}:{place}"]


def _obstacle(settings: dict[str, str], prefix: str) -> str:
    if settings.get(f"{prefix}certfile") or settings.get("cert"):
        return "npm uses a client certificate there"
    return "npm's strict-ssl is off" if settings.get("strict-ssl") == "false" else ""


def _from_yarnrc(user: UserSettings) -> Iterator[Registry]:
    """Yield the registries that have a login in the settings of Yarn 2 and later."""
    file = user.setup.home / ".yarnrc.yml"
    text = user.read(file)
    try:
        loaded = yaml.safe_load(text) if text else {}
    except yaml.YAMLError:
        user.warn_unusable(file, "it is not valid YAML")
        return
    settings: Json = loaded if isinstance(loaded, dict) else {}
    of_variables = {
        "npmRegistryServer": "YARN_NPM_REGISTRY_SERVER",
        "npmAuthToken": "YARN_NPM_AUTH_TOKEN",
        "npmAuthIdent": "YARN_NPM_AUTH_IDENT",
    }
    settings |= {name: user.env[variable] for name, variable in of_variables.items() if user.env.get(variable)}
    user.note_authority("YARN_HTTPS_CA_FILE_PATH", settings.get("httpsCaFilePath"))
    obstacle = "Yarn's enableStrictSsl is off" if settings.get("enableStrictSsl") is False else ""

    default = settings.get("npmRegistryServer") or _YARN_REGISTRY
    scopes = tables_in(settings.get("npmScopes")).values()
    tables = [(table.get("npmRegistryServer") or default, table) for table in scopes]
    named = [user.expand(url) for url, _ in (*tables, (default, settings))]
    for place, table in tables_in(settings.get("npmRegistries")).items():
        urls = _urls_under(place, list(filter(is_http_url, named))) if place.startswith("//") else [place]
        tables += [(url, table) for url in urls]
    for written, table in (*tables, (default, settings)):
        url, login = user.expand(written), _yarn_login(user, table, file)
        if login and is_http_url(url):
            yield Registry(url, "npm", login, obstacle)


def _yarn_login(user: UserSettings, table: Json, file: Path) -> Login | None:
    if token := user.expand(table.get("npmAuthToken"), is_secret=True):
        return Login.of(token, file)
    ident = user.expand(table.get("npmAuthIdent"), is_secret=True)
    username, has_password, password = ident.partition(":")
    if has_password:
        return Login.of(password, file, username=username)
    return Login("authorization", f"Basic {ident}", (ident,), str(file)) if ident else None
