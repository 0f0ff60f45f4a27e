"""Lists the commands, generated from their functions. It imports only the standard library, so it loads quickly."""

from __future__ import annotations

from fleet.manifest.generated import ALL_COMMANDS
from fleet.manifest.model import CLI_NAMES, Command

COMMANDS = {command.name: command for command in ALL_COMMANDS}
COMMAND_ALIASES = {"profile": "role", **{cli_name: name for name, cli_name in CLI_NAMES.items()}}


def public_commands() -> dict[str, Command]:
    """Return the commands that are listed in the help, and are part of the public contract."""
    return {name: command for name, command in COMMANDS.items() if not command.hidden}


def first_words() -> set[str]:
    """Return the words that a command line can start with, as the help shows them."""
    return {command.cli_name.split()[0] for command in public_commands().values()}


def worker_commands() -> list[str]:
    """Return the names of the commands that a worker may be allowed, which a role can name."""
    return [command.name for command in public_commands().values() if command.scope and command.where != "here"]
