"""Creates, lists and revokes the tokens of the HTTP API. It runs in the caller's process."""

from __future__ import annotations

import re
import time

from fleet.credentials.web_secrets import SecretRecord, WebSecrets
from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.model.principal import TokenAccess
from fleet.paths import FleetPaths
from fleet.results.base import timestamp
from fleet.results.web import WebTokenResult, WebTokenView


def access_for(*, read_only: bool, allow_grants: bool) -> TokenAccess:
    """Return the access that the flags of `web` or `web token create` ask for."""
    if read_only and allow_grants:
        raise FleetError(ErrorCode.USAGE, "--read-only and --allow-grants exclude each other", "give one of them")
    return "read" if read_only else "full" if allow_grants else "standard"


def create(paths: FleetPaths, name: str, access: TokenAccess) -> WebTokenResult:
    """Make a token, and return it. This is the only time that its secret is shown."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise FleetError(
            ErrorCode.USAGE, f"{name!r} cannot name a token", "use up to 64 letters, digits, dots or hyphens"
        )
    tokens = WebSecrets(paths, "token")
    if any(record.name == name for record in tokens.all()):
        hint = f"choose another name, or revoke it first: agent_fleet web token revoke {name}"
        raise FleetError(ErrorCode.ID_TAKEN, f"there is a token named {name} already", hint)
    secret = tokens.create(SecretRecord(access=access, created_at=time.time(), name=name))
    return WebTokenResult(token=secret, name=name, access=access)


def list_all(paths: FleetPaths) -> WebTokenResult:
    """Return every token's name and access."""
    records = WebSecrets(paths, "token").all()
    return WebTokenResult(
        tokens=[
            WebTokenView(name=each.name, access=each.access, created_at=timestamp(each.created_at)) for each in records
        ]
    )


def revoke(paths: FleetPaths, name: str) -> WebTokenResult:
    """Delete a token. A running server refuses it from its next request on, and ends its streams."""
    tokens = WebSecrets(paths, "token")
    names = [record.name for record in tokens.all()]
    if name not in names:
        hint = did_you_mean(name, names) or "see `agent_fleet web token list`"
        raise FleetError(ErrorCode.UNKNOWN_TOKEN, f"cannot find token {name[:80]!r}", hint)
    tokens.delete_if(lambda record: record.name == name)
    return WebTokenResult(revoked=name)
