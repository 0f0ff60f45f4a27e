"""Shares and renews Codex's ChatGPT login. A worker gets a copy of it without the refresh token."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Collection
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.placeholders import jwt_claims, placeholder_for
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import write_atomically
from fleet.wire import Json

# This is well ahead of the five minutes at which the user's own Codex renews, because the two share no lock.
RENEW_AHEAD_SECONDS = 1800
# With less than this left, Codex is certain to be within those five minutes.
_UNASKED_REFRESH_SECONDS = 240


def tokens(stored: Json) -> dict[str, Token]:
    """Return the ChatGPT token, unless the user has none or has chosen an API key."""
    access = (stored.get("tokens") or {}).get("access_token")
    # Codex has one account, so it needs no name.
    return {"": Token(access, _expiry(access))} if access and stored.get("auth_mode") != "apikey" else {}


def install_token(file: Path, stored: Json, folder: Path, accounts: Collection[str]) -> None:
    """Write the worker's auth.json, with an empty refresh token."""
    copy = {key: stored[key] for key in ("auth_mode", "last_refresh") if key in stored}
    write_atomically(folder / "auth.json", json.dumps({**copy, "tokens": {**stored["tokens"], "refresh_token": ""}}))


def with_placeholder(stored: Json, placeholder: str) -> Json:
    """Return an auth.json that has placeholders for the access token and the ID token, and no refresh token."""
    tokens = {
        "id_token": placeholder_for(stored["tokens"].get("id_token", "")),
        "access_token": placeholder,
        "refresh_token": "",
        "account_id": stored["tokens"].get("account_id"),
    }
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"auth_mode": stored.get("auth_mode", "chatgpt"), "tokens": tokens, "last_refresh": now}


def renew(renewal: Renewal) -> None:
    """Ask Codex's app server to refresh the user's login."""
    # In a token's last minutes Codex refreshes unasked, and would do so twice.
    must_be_told = renewal.token.expires_at - time.time() > _UNASKED_REFRESH_SECONDS
    messages: list[Json] = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "agent-fleet", "version": "0"}}},
        {"method": "initialized"},
        {"id": 2, "method": "account/read", "params": {"refreshToken": must_be_told}},
    ]
    env = {"CODEX_HOME": str(renewal.file.parent)}
    renewal.run(
        ["app-server", "--disable", "plugins"], env, messages=messages, until=lambda answer: answer.get("id") == 2
    )


def _expiry(jwt: str) -> float:
    return float((jwt_claims(jwt) or {}).get("exp", math.inf))
