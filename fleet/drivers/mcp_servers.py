"""Gives a worker the MCP servers that `--mcp` names, out of those that the user or the repository has defined."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.config.syntax import with_each_text
from fleet.drivers.command_paths import named_paths
from fleet.drivers.linked_paths import is_within
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import read_small_file
from fleet.roles import tools
from fleet.wire import SERVER_NAME, Json

# If a harness starts each MCP server in a new session, its driver gives the servers this variable. Without it, they
# would count as processes that a tool call has left running.
SERVER_VARIABLE = "AGENT_FLEET_MCP_SERVER"

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SOURCING = re.compile(r"""(?m)(?:^|[;&]|then)[ \t]*(?:\.|source)[ \t]+"?(~|\$HOME|\$\{HOME\})?"?(/[^\s;&"']+)""")
_SECRET_ASSIGNMENT = re.compile(r"""(?i)\b\w*(?:key|pass|secret|token)\w*=["']?([^\s"'$/~][^\s"';]{7,})""")
_PACKAGE_FILES = ("package.json", "pyproject.toml")


def offer_servers(
    setup: WorkerSetup,
    servers: Mapping[str, Json],
    *,
    origin: Path | str,
    of_repository: bool = False,
    expands_words: bool = True,
) -> list[str]:
    """Give the worker the MCP servers that `--mcp` names, and record the others for the spawn's warning.

    A server has a `command` with `args`, `env` and `cwd`, or a `url` with `headers`. Other keys are dropped. `${NAME}`
    and `${NAME:-DEFAULT}` are filled in, but without `expands_words` only in `env` and `headers`. The first offer of a
    name counts. Return the names that were added.

    A worker can edit the repository's servers, so those get only the granted variables, and no path is shown for them.
    """
    added = []
    for name, server in servers.items():
        if name == SERVER_NAME or name in setup.offered_servers or name in setup.servers:
            continue
        setup.offered_servers.append(name)
        if name not in setup.wanted_servers:
            setup.leave_behind(f"the MCP server {name}", f"--mcp {shlex.quote(name)}")
        elif not tools.has(tools.effective(setup.role), f"@{name}"):
            fix = f"add @{name} to the role's tools, or to --tools"
            setup.warnings.append(f"the MCP server {name} is left out, because the role's tools exclude it: {fix}")
        elif not isinstance(server, dict) or not (server.get("command") or server.get("url")):
            setup.warnings.append(f"the MCP server {name} is left out: {origin} gives it no command and no url")
        else:
            prepared = _prepare(setup, name, server, of_repository=of_repository, expands_words=expands_words)
            if flags := setup.flags_to_reach(prepared.get("url", "")):
                setup.warnings.append(f"the MCP server {name} is left out, because the network is closed: add {flags}")
            else:
                setup.servers[name] = prepared
                added.append(name)
    return added


def _prepare(setup: WorkerSetup, name: str, server: Json, *, of_repository: bool, expands_words: bool) -> Json:
    """Return an MCP server's definition with its variables filled in, and show the files that the server needs."""
    variables = {"HOME": str(setup.home), **({} if of_repository else setup.caller_env), **setup.granted_env}

    def value(found: re.Match[str]) -> str:
        if found[1] not in variables and found[2] is None:
            fix = f"add --env {found[1]}" if found[1] in setup.caller_env else "it is not set"
            setup.warnings.append(f"the MCP server {name} uses ${{{found[1]}}}, which is left empty: {fix}")
        return variables.get(found[1]) or found[2] or ""

    keys = ("command", "args", "env", "cwd") if server.get("command") else ("url", "headers")
    prepared = {key: server[key] for key in keys if server.get(key)}
    for key in (key for key in prepared if expands_words or key in ("env", "headers")):
        prepared[key] = with_each_text(prepared[key], lambda text: _VARIABLE.sub(value, text))
    if "url" in prepared:
        return {**prepared, "type": "sse"} if server.get("type") == "sse" else prepared

    def located(word: object) -> str:
        """Translate a word that is a path in the user's checkout to the workspace, if the path exists there."""
        moved = setup.project.for_worker(Path(str(word)))
        return str(moved) if moved != Path(str(word)) and moved.exists() else str(word)

    cwd = setup.path(located(prepared.pop("cwd", ".")), setup.workspace)
    words = [located(word) for word in (prepared["command"], *prepared.get("args", []))]
    env = {variable: str(text) for variable, text in prepared.get("env", {}).items()}
    # These are the words of a script that is given to a shell, as in `sh -c 'cd ~/server && python3 main.py'`.
    named = named_paths(shlex.join(words), {**env, "HOME": str(setup.home)}, cwd)
    in_script = (each.path for each in named if each.span is None)
    for path in (*_paths_in([*words, *env.values()], setup, cwd), *filter(os.path.isfile, in_script)):
        if of_repository:
            setup.expect_shown(path, f"the MCP server {name} may not work")
        else:
            _show(setup, path, is_program=path == setup.path(words[0], cwd))
    if cwd != setup.workspace:  # Not every harness can start a server in another folder.
        if of_repository:
            setup.expect_shown(cwd, f"the MCP server {name} may not work")
        else:
            setup.show(cwd, is_deep=False)
        words = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(cwd), *words]
    return {"command": words[0], "args": words[1:], "env": env}


def _paths_in(words: list[str], setup: WorkerSetup, cwd: Path) -> list[Path]:
    values = (word.partition("=")[2] if word.startswith("-") else word for word in words)
    return [setup.path(value, cwd) for value in values if "/" in value and "://" not in value]


def _show(setup: WorkerSetup, path: Path, *, is_program: bool) -> None:
    """Show a file or a folder that a server's definition names. A script comes with the package that it is part of."""
    if is_program or path.suffix in (".js", ".mjs", ".cjs", ".ts", ".py", ".sh"):
        setup.show_program(path)
        _show_sourced_files(setup, path)
        folders = (folder for folder in path.parents[:3] if not is_within(setup.home, [folder]))
        package = next((each for each in folders if any((each / name).is_file() for name in _PACKAGE_FILES)), None)
        if package and not is_within(package, setup.untrusted_folders):
            setup.show(package, is_deep=False)
    else:
        setup.show(path, is_deep=False)


def _show_sourced_files(setup: WorkerSetup, script: Path) -> None:
    """Let the worker read the files that an MCP server's script loads with `source`, and redact their secrets."""
    text = "" if setup.is_editable(script) else read_small_file(script)
    for in_home, name in _SOURCING.findall(text) if text.startswith("#!") else []:
        file = setup.home / name.lstrip("/") if in_home else Path(name)
        setup.expect_shown(file, f"{script} may not work")
        # A shell's start-up file may have all of the user's secrets in it, and not only this server's.
        is_start_up_file = file.name.endswith(("rc", "profile", "zshenv"))
        if os.path.isfile(file) and not is_start_up_file and not is_within(file.resolve(), setup.credentials):
            setup.show(file)
            setup.secrets.update(_SECRET_ASSIGNMENT.findall(read_small_file(file)))
