"""doctor, versions, update and shell completion."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fleet.commands.registry import Arg, LocalContext, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.manifest import public_commands
from fleet.wire import SCOPES, Json

if TYPE_CHECKING:
    from fleet.client import Client
    from fleet.maintenance.installations import Installation

_SCRIPTS = {
    "bash": """_agent_fleet() {
  local IFS=$'\\n'
  COMPREPLY=($("$1" complete-word -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "${COMP_WORDS[COMP_CWORD]}" 2>/dev/null))
}
complete -o default -F _agent_fleet agent_fleet agent-fleet""",
    "zsh": """_agent_fleet() {
  local -a found=(${(f)"$($words[1] complete-word -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  compadd -a found || _files
}
compdef _agent_fleet agent_fleet agent-fleet""",
    "fish": """function _agent_fleet
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  $words[1] complete-word -- $words[2..] "$current" 2>/dev/null
end
complete -c agent_fleet -c agent-fleet -a '(_agent_fleet)'""",
}


@command("doctor", where="here", gives="checks fixed rootCommands", reads=True)
def doctor(
    client: Client, *, fix: Annotated[bool, Arg("Do the fixes that need no root.", for_people=True)] = False
) -> Json:
    """Check this machine, by starting each harness and each sandbox for real.

    It changes nothing, and calls no model. The exit status is 1 if any check fails.
    """
    import subprocess

    from fleet.launch.caller_setup import find_program
    from fleet.maintenance.doctor import examine

    checks = examine(client)
    fixed = []
    for check in checks if fix else []:
        if check.as_user and (program := find_program(check.as_user[0], client.env)):
            done = subprocess.run([program, *check.as_user[1:]], env=client.env, capture_output=True)
            if done.returncode == 0:
                fixed.append(check.name)
            else:
                said = done.stderr.decode(errors="replace").strip()
                client.on_note({"warning": f"cannot fix {check.name}: `{shlex.join(check.as_user)}` failed: {said}"})
        elif check.as_user:
            client.on_note({"warning": f"cannot fix {check.name}: there is no `{check.as_user[0]}` on your PATH"})
    checks = examine(client) if fixed else checks
    result = {
        "checks": [
            {"name": c.name, "status": c.status, "detail": c.detail, "fix": c.as_root or c.hint or None} for c in checks
        ],
        "fixed": fixed,
        "rootCommands": "\n".join(dict.fromkeys(check.as_root for check in checks if check.as_root)),
    }
    if failed := [check.name for check in checks if check.status == "failure"]:
        raise FleetError(ErrorCode.UNHEALTHY, f"these checks failed: {', '.join(failed)}", "", **result)
    return result


@command("rebuild", where="here", hidden=True)
def rebuild(client: Client) -> Json:
    """Move a damaged database aside, and start a new daemon, which rebuilds the records of live workers."""
    import time

    from fleet.maintenance.doctor import database_is_damaged

    database = client.paths.database
    if database_is_damaged(database):
        for suffix in ("", "-wal", "-shm"):
            if (path := Path(f"{database}{suffix}")).exists():
                path.rename(f"{database}.damaged-{time.strftime('%Y%m%d-%H%M%S')}{suffix}")
    if client.is_set_up():
        client.set_up(replace=True)
    return client.call("unread", {}) or {}


@command("versions", where="here", gives="versions", reads=True)
def versions(place: LocalContext) -> Json:
    """Show our version and each harness's, how it was installed, and the latest there."""
    from concurrent.futures import ThreadPoolExecutor

    found = _installations(place)
    with ThreadPoolExecutor() as pool:
        newest = list(pool.map(lambda installation: installation.latest(), found.values()))
    listed = [
        {
            "name": name,
            "version": each.version,
            "source": each.source,
            "origin": each.origin,
            "latest": latest,
            "status": "unknown"
            if not latest
            else "current"
            if latest == (each.revision or each.version)
            else "differs",
        }
        for (name, each), latest in zip(found.items(), newest, strict=True)
    ]
    return {"versions": listed}


@command("update", where="here", gives="updates executed", reads=True)
def update(
    place: LocalContext,
    names: Annotated[list[str] | None, Arg("agent-fleet, or harnesses. By default, all.", "NAME")] = None,
    *,
    execute: Annotated[bool, Arg("Run the commands, instead of only showing them.", for_people=True)] = False,
) -> Json:
    """Show the commands that update agent-fleet and each harness, from where each was installed."""
    found = _installations(place)
    for name in names or []:
        if name not in found:
            raise unknown("installation", name, found)
    steps = []
    for name in names or found:
        each, status = found[name], "planned"
        if each.refusal:
            status = "refused"
        elif execute:
            status = "done" if all(_run(words, place) for words in each.commands) else "failed"
        commands = [] if each.refusal else list(map(shlex.join, each.commands))
        steps.append(
            {"name": name, "source": each.source, "commands": commands, "status": status, "reason": each.refusal}
        )
    result = {"updates": steps, "executed": execute}
    if execute and (left := [f"{step['name']} ({step['status']})" for step in steps if step["status"] != "done"]):
        raise FleetError(ErrorCode.NOT_UPDATED, f"not updated: {', '.join(left)}", "", **result)
    return result


@command("completion", where="here", gives="script", served="people", reads=True)
def completion(place: LocalContext, shell: Annotated[str, Arg("bash, zsh or fish.")]) -> Json:
    """Print the script that completes commands, flags and worker ids.

    In your shell's start-up file: eval "$(agent_fleet completion bash)"
    """
    if shell not in _SCRIPTS:
        raise unknown("shell", shell, _SCRIPTS)
    return {"script": _SCRIPTS[shell]}


@command("complete-word", where="here", hidden=True)
def complete_word(place: LocalContext, words: Annotated[list[str], Arg("The line so far.")]) -> Json:
    """What the last word could become. It starts no daemon."""
    *before, current = words
    shown = public_commands()
    found = shown.get(" ".join(before[:2])) or shown.get(" ".join(before[:1]))
    family = "".join(f"{word} " for word in before)
    options = [name.removeprefix(family).split()[0] for name in shown if name.startswith(family)]
    if found:
        parameters = found.parameters
        flags = [p.flag for p in parameters if not p.positional]
        flags += [f"{p.flag}-file" for p in parameters if p.arg.from_file]
        flags += ["--stdin"] if found.main_text else []
        valued = next((p for p in parameters if not p.positional and p.flag == before[-1] and p.kind is not bool), None)
        takes_id = any(p.name == "ids" or (p.name == "id" and p.positional and len(before) == 1) for p in parameters)
        if current.startswith("-"):
            options = [*flags, "--json", "--manager", "--help"]
        elif valued or takes_id:
            options = _values(valued.name if valued else "id", place)
    return {"words": sorted({option for option in options if option.startswith(current)})}


def _values(parameter: str, place: LocalContext) -> list[str]:
    if parameter == "id":
        # Not through the store, whose imports would slow every press of Tab.
        import contextlib
        import sqlite3

        with contextlib.suppress(sqlite3.Error):
            database = sqlite3.connect(f"{place.paths.database.as_uri()}?mode=ro", uri=True)
            return [worker_id for [worker_id] in database.execute("SELECT id FROM workers")]
        return []
    from fleet.settings import load as settings

    known = settings.load(place.paths.config, place.env)
    choices = {
        "harness": list(known.harnesses),
        "profile": list(known.profiles),
        "permission_profile": known.permission_names,
        "role": [name for name in known.roles(Path(place.cwd or "/")).names() if " " not in name],
        "effort": [effort for harness in known.harnesses.values() for effort in harness.efforts],
        "scope": list(SCOPES),
        "restart": ["never", "failure", "always"],
        "on_limit": ["wait", "fail"],
        "network": ["open", "allowlist", "none"],
        "subagents": ["auto", "required", "not-required"],
    }
    return choices.get(parameter, [])


def _installations(place: LocalContext) -> dict[str, Installation]:
    from fleet import __version__
    from fleet.launch.caller_setup import find_program
    from fleet.maintenance.installations import Installation, Sources
    from fleet.paths import PACKAGE
    from fleet.settings import harnesses as harness_catalog

    sources = Sources(place.env)
    ours = sources.of_python_package("agent-fleet", Path(sys.prefix), sys.path)
    found = {"agent-fleet": ours or Installation(__version__, "unknown", str(PACKAGE), refusal="it is not installed")}
    for harness in harness_catalog.harnesses(place.paths.config).values():
        if program := find_program(harness.command, place.env):
            found[harness.name] = sources.of_harness(harness, Path(program))
    return found


def _run(words: list[str], place: LocalContext) -> bool:
    import subprocess

    print(f"$ {shlex.join(words)}", file=sys.stderr, flush=True)
    try:
        return subprocess.run(words, env=place.env, cwd="/", stdout=sys.stderr).returncode == 0
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        return False
