"""The one place where the daemon checks a request's arguments, and removes a worker's secrets from them."""

from __future__ import annotations

from collections.abc import Collection

from fleet.commands.arguments import check_values
from fleet.commands.registry import Call, Command
from fleet.shim.redact import MARK, redact
from fleet.wire import Json


def screen(call: Call, command: Command, arguments: Json) -> Json:
    """Return the arguments that the command may use. Every text that a worker sends is redacted."""
    check_values(command, arguments)
    if call.caller.worker is None or not arguments:
        return arguments
    secrets = call.fleet.ledger.secrets_of(call.caller.worker)
    screened = {key: _redacted(key, value, secrets) for key, value in arguments.items()}
    if changed := [key for key in arguments if screened[key] != arguments[key]]:
        warning = f"a secret in `{'`, `'.join(changed)}` was replaced by {MARK}"
        can_grant = any(parameter.key == "env" for parameter in command.parameters())
        call.note({"warning": f"{warning}; to pass a variable on, use --env NAME" if can_grant else warning})
    return screened


def _redacted(key: str, value: object, secrets: Collection[str]) -> object:
    if key == "env":
        return value  # This is how a controller hands a secret to its child. The value is never stored in a record.
    if key == "base64":
        return value  # The artifact store decodes a file, and checks its content.
    if isinstance(value, list):
        return [_redacted(key, item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value
