"""Refuses the commands and the arguments that an API token does not allow, judging by the call alone.

The daemon applies these rules in `token_limits.py`. The web server applies them too, because some commands, and the
reading of some files, happen in its own process.
"""

from __future__ import annotations

import re

from fleet.errors import ErrorCode, FleetError, needs_full_token
from fleet.manifest.model import Command
from fleet.model.principal import TokenAccess
from fleet.wire import Json

_WIDENING_ARGUMENTS = ("read", "write", "env", "socket", "mcp", "allowHost", "port")
_ONLY_WITH_FULL_TOKEN = (
    "checkout",  # This writes to any folder.
    "memory add",  # This and the next add text to the prompt of every worker of a role, whatever its rights.
    "memory approve",
    "schedule run",  # A schedule runs with the rights of whoever made it.
    "task sync",  # This reaches any remote that a repository's config names.
)
# These change no record, but start harnesses or sandboxes.
_START_PROGRAMS = ("boss doctor", "doctor", "models", "permissions verify", "variants")
# A role or a pipeline can be named by the path of its file, and an error or a result then quotes that file.
_NAME_ARGUMENTS = ("role", "judge", "pipeline", "stages")
_PATH_LIKE = re.compile(r"[/~]|\.(md|markdown|toml|json|ya?ml)\b", re.IGNORECASE)


def only_reads(command: Command, arguments: Json) -> bool:
    """Return whether a call changes nothing. Some commands that can change things have a form that does not."""
    if command.name in ("file get", "link get", "scratch get"):
        return not arguments.get("output")
    if command.name == "boss proof":
        return not arguments.get("renew")
    return command.reads or (command.name == "undo" and bool(arguments.get("list")))


def check(access: TokenAccess, command: Command, arguments: Json) -> None:
    """Refuse a call that a token with this access may not make, whatever the state of the fleet."""
    if access == "full":
        return
    if access == "read" and (not only_reads(command, arguments) or command.name in _START_PROGRAMS):
        hint = "use a token or a login that was made without --read-only"
        raise FleetError(ErrorCode.FORBIDDEN, f"a read-only token cannot use `{command.cli_name}`", hint)
    if command.name in _ONLY_WITH_FULL_TOKEN or command.name.startswith(("host ", "host-")):
        raise needs_full_token(f"use `{command.name}`")
    if widening := next((key for key in _WIDENING_ARGUMENTS if arguments.get(key)), None):
        raise needs_full_token(f"widen a sandbox with `{widening}`")
    if arguments.get("network") not in (None, "auto", "allowlist", "none"):
        raise needs_full_token("open a sandbox's network")
    name_keys = [*_NAME_ARGUMENTS, *(("name", "names") if command.family in ("role", "pipeline") else ())]
    if key := next((key for key in name_keys if _PATH_LIKE.search(str(arguments.get(key) or ""))), None):
        raise needs_full_token(f"name a file on the fleet's machine in `{key}`")
