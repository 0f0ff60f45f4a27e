"""Removes from an ACP agent's settings every MCP server that `--mcp` does not name."""

from __future__ import annotations

import re
from pathlib import Path

from fleet.config.syntax import with_each_text
from fleet.drivers.acp.options import ServerKeys
from fleet.drivers.acp.settings_keys import add_settings, nested, value_at
from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.settings_files import read_json
from fleet.drivers.settings_versions import SettingsVersions
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import SERVER_NAME, Json

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)\}|\$([A-Za-z_]\w*)")
_DOTENV_LINE = re.compile(r"""(?m)^\s*(?:export\s+)?(\w+)\s*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*))""")


def choose_servers(
    setup: WorkerSetup, keys: ServerKeys, settings: Json, project: SettingsVersions, origin: Path
) -> Json:
    """Return the settings with only the chosen servers.

    These stay in the settings, and are not passed over the protocol, which has no place for the user's tool filters.
    """
    of_project = {**(project.workers or {}).get(keys.key, {}), **(project.users or {}).get(keys.key, {})}
    of_user = settings.get(keys.key) or {}
    dotenv = {name: "".join(values) for name, *values in _DOTENV_LINE.findall(setup.files.get(".env", ""))}
    definitions = _definitions(setup, keys, of_project, {})
    chosen = offer_servers(setup, definitions, origin="the project's settings", of_repository=True)
    definitions = _definitions(setup, keys, of_user, dotenv)
    chosen += offer_servers(setup, definitions, origin=origin, of_repository=setup.is_editable(origin))
    setup.options["serversInSettings"] = chosen

    originals = {**of_user, **of_project}
    settings = {key: value for key, value in settings.items() if key != keys.key}
    if chosen:
        settings[keys.key] = {name: _entry(keys, originals[name], setup.servers[name]) for name in chosen}
    unchosen = [name for name in (*of_project, *_extension_servers(setup, keys)) if name not in setup.servers]
    unchosen = [name for name in unchosen if name in of_project or name not in setup.wanted_servers]
    if keys.excluded and unchosen:
        settings = add_settings(settings, nested(keys.excluded, unchosen))
    if keys.allowed and value_at(settings, keys.allowed) and SERVER_NAME in setup.servers:
        settings = add_settings(settings, nested(keys.allowed, [SERVER_NAME]))
    return settings


def _definitions(setup: WorkerSetup, keys: ServerKeys, servers: Json, dotenv: dict[str, str]) -> dict[str, Json]:
    """Return the servers that are on or asked for, in the form that all drivers use."""

    def fill_in(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        is_variable = found[1] or name in setup.caller_env  # Otherwise it may be part of a shell command.
        return dotenv.get(name, f"${{{name}}}" if is_variable else found[0])

    definitions = {}
    for name, server in servers.items():
        if isinstance(server, dict) and (server.get("enabled", True) or name in setup.wanted_servers):
            url = next(filter(None, map(server.get, keys.url_keys)), None)
            definitions[name] = with_each_text({**server, "url": url}, lambda text: _VARIABLE.sub(fill_in, text))
    return definitions


def _entry(keys: ServerKeys, original: Json, prepared: Json) -> Json:
    """Return a server's original entry, with the command or the URL that works in the sandbox."""
    entry = {key: value for key, value in original.items() if key not in ("cwd", "enabled")}
    entry |= {key: value for key, value in prepared.items() if key not in ("type", "url")}
    return entry | {key: prepared["url"] for key in keys.url_keys if key in original and "url" in prepared}


def _extension_servers(setup: WorkerSetup, keys: ServerKeys) -> list[str]:
    """Return the servers that the user's extensions define. The agent starts such a server unless it is excluded."""
    files = sorted(setup.source.glob(keys.extension_files)) if keys.extension_files else []
    names = [name for file in files for name in read_json(file).get(keys.key, {})]
    unwanted = [name for name in names if name not in setup.wanted_servers]
    offer_servers(setup, {name: {} for name in unwanted}, origin="an extension")
    setup.offered_servers += names
    return names
