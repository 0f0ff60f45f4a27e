"""Shares and renews Pi's subscriptions.

A worker has no login. Its provider's key is a command that reads the current access token from a file.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

import fleet.old_daemon  # noqa: F401
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import write_atomically
from fleet.wire import Json

RENEW_AHEAD_SECONDS = 600


def tokens(stored: Json) -> dict[str, Token]:
    """Return the token of each provider that the user has logged in to."""
    logins = {provider: entry for provider, entry in stored.items() if entry.get("type") == "oauth"}
    return {provider: Token(entry["access"], entry["expires"] / 1000) for provider, entry in logins.items()}


def token_file(folder: Path, provider: str) -> Path:
    """Return the file in a worker's login folder that holds this provider's access token."""
    return folder / f"{quote(provider, safe='')}.token"


def install_token(file: Path, stored: Json, folder: Path, accounts: Collection[str]) -> None:
    """Write the access token of each of these providers to a file of its own."""
    for provider, token in tokens(stored).items():
        if provider in accounts:
            write_atomically(token_file(folder, provider), token.access)


def renew(renewal: Renewal) -> None:
    """Ask Pi for a token that outlasts the current one, which makes it refresh."""
    # Pi refreshes a token that has less than this left, so ask for more than this one has.
    left = max(0, int(renewal.token.expires_at - time.time()))
    arguments = ["auth", "print-bearer-token", "--provider", renewal.account, "--min-expiry", f"{left + 1}s"]
    renewal.run(arguments, {"PI_CODING_AGENT_DIR": str(renewal.file.parent)})
