"""Completes command lines for a shell. It starts no daemon.

This runs at each shell's start and at each press of Tab, so it loads pydantic only for a value from the settings.
"""

from __future__ import annotations

from typing import TypedDict

from fleet.errors import unknown
from fleet.manifest import COMMAND_ALIASES, first_words, public_commands
from fleet.manifest.model import Command
from fleet.model.enumerations import NETWORKS, ON_LIMITS, RESTARTS, SUBAGENT_NEEDS
from fleet.services.local_context import LocalContext, current_folder
from fleet.wire import SCOPES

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
_FIXED_VALUES = {
    "scope": SCOPES,
    "restart": RESTARTS,
    "on_limit": ON_LIMITS,
    "network": NETWORKS,
    "subagents": tuple(SUBAGENT_NEEDS),
}
_PARAMETERS_FROM_SETTINGS = ("harness", "profile", "permission_profile", "role", "effort")


class CompletionScript(TypedDict):
    """Holds a shell's completion script. It is not a `Result`, which would need pydantic."""

    script: str


class Completions(TypedDict):
    """Holds the words that the word under the cursor could become."""

    words: list[str]


def script_for(shell: str) -> CompletionScript:
    """Return the script that makes a shell call `complete-word` at each press of Tab."""
    if shell not in _SCRIPTS:
        raise unknown("shell", shell, _SCRIPTS)
    return {"script": _SCRIPTS[shell]}


def complete(context: LocalContext, words: list[str]) -> Completions:
    """Return the commands, flags or values that start with the last of a command line's words."""
    *before, current = words
    if not before:
        return {"words": sorted(word for word in first_words() if word.startswith(current))}
    before[0] = COMMAND_ALIASES.get(before[0], before[0])
    commands = public_commands()
    command = commands.get(" ".join(before[:2])) or commands.get(" ".join(before[:1]))
    if command and current.startswith("-"):
        options = _flags(command)
    elif command and (parameter := _expected_parameter(command, before)):
        options = _values(context, parameter)
    else:
        prefix = "".join(f"{word} " for word in before)
        options = [name.removeprefix(prefix).split()[0] for name in commands if name.startswith(prefix)]
    return {"words": sorted({option for option in options if option.startswith(current)})}


def _flags(command: Command) -> list[str]:
    flags = [parameter.flag for parameter in command.parameters if not parameter.positional]
    flags += [f"{parameter.flag}-file" for parameter in command.parameters if parameter.arg.from_file]
    if command.main_text:
        flags.append("--stdin")
    return [*flags, "--json", "--manager", "--help"]


def _expected_parameter(command: Command, before: list[str]) -> str | None:
    """Return the name of the parameter whose value comes next: that of the flag just typed, or a worker's id."""
    for parameter in command.parameters:
        if not parameter.positional and parameter.flag == before[-1] and parameter.kind is not bool:
            return parameter.name
    for parameter in command.parameters:
        if parameter.name == "ids" or (parameter.name == "id" and parameter.positional and len(before) == 1):
            return "id"
    return None


def _values(context: LocalContext, parameter: str) -> list[str]:
    if parameter == "id":
        # Most presses of Tab have no use for sqlite3.
        from fleet.store.worker_ids import read_worker_ids

        return read_worker_ids(context.paths.database)
    if parameter in _PARAMETERS_FROM_SETTINGS:
        return _values_from_settings(context, parameter)
    return list(_FIXED_VALUES.get(parameter, ()))


def _values_from_settings(context: LocalContext, parameter: str) -> list[str]:
    # This loads pydantic, which takes several times as long as all the rest of a completion.
    from fleet.settings.load import load

    settings = load(context.paths.config, context.env)
    if parameter == "role":
        return [name for name in settings.roles(current_folder(context)).names() if " " not in name]
    values = {
        "harness": list(settings.harnesses),
        "profile": list(settings.profiles),
        "permission_profile": settings.permission_names,
        "effort": [effort for harness in settings.harnesses.values() for effort in harness.efforts],
    }
    return values[parameter]
