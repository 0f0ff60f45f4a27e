"""Removes a worker's secrets from the arguments of its requests."""

from __future__ import annotations

from collections.abc import Collection

from fleet.manifest.model import Command
from fleet.services.request import RequestContext
from fleet.shim.redact import MARK, redact
from fleet.wire import Json


def remove_secrets(request: RequestContext, command: Command, arguments: Json, secrets: Collection[str]) -> Json:
    """Return the arguments with each secret replaced by a mark, and warn the caller if there was one."""
    if not secrets:
        return arguments
    screened = {key: _redacted(key, value, secrets) for key, value in arguments.items()}
    if changed := [key for key in arguments if screened[key] != arguments[key]]:
        warning = f"a secret in `{'`, `'.join(changed)}` was replaced by {MARK}"
        can_grant = any(parameter.key == "env" for parameter in command.parameters)
        request.warn(f"{warning}; to pass a variable on, use --env NAME" if can_grant else warning)
    return screened


def _redacted(key: str, value: object, secrets: Collection[str]) -> object:
    if key == "env":
        return value  # This is how a controller hands a secret to its child. The value is never stored in a record.
    if key == "base64":
        return value  # The artifact store decodes a file, and checks its content.
    if isinstance(value, list):
        return [_redacted(key, item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value
