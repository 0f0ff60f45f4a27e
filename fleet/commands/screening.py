"""Removes a worker's secrets from the arguments of its requests."""

from __future__ import annotations

from fleet.credentials.redactor import MARK
from fleet.manifest.model import Command
from fleet.services.request import RequestContext
from fleet.services.request_handling import RequestService
from fleet.wire import Json

_NOT_REDACTED = (
    "env",  # This is how a controller hands a secret to its child. The value is never stored in a record.
    "attach",  # The service decodes each file, and checks its content.
    "base64",  # The artifact store decodes a file, and checks its content.
)


def remove_secrets(requests: RequestService, request: RequestContext, *, command: Command, arguments: Json) -> Json:
    """Return the arguments with each secret replaced by a mark, and warn the caller if there was one."""
    to_redact = {key: value for key, value in arguments.items() if key not in _NOT_REDACTED}
    screened = arguments | requests.redact(request.principal, to_redact)
    # Only a text or a list can have changed. Other values are left out, since NaN does not equal itself.
    changed = [key for key, value in to_redact.items() if isinstance(value, str | list) and screened[key] != value]
    if changed:
        warning = f"a secret in `{'`, `'.join(changed)}` was replaced by {MARK}"
        can_grant = any(parameter.key == "env" for parameter in command.parameters)
        request.warn(f"{warning}; to pass a variable on, use --env NAME" if can_grant else warning)
    return screened
