"""Shares and renews OpenCode's subscriptions. A worker gets a copy of its auth.json without the refresh tokens."""

from __future__ import annotations

import json
import math
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import write_atomically
from fleet.wire import Json

# OpenCode refreshes only a token that has expired.
RENEW_AHEAD_SECONDS = 0


def tokens(stored: Json) -> dict[str, Token]:
    """Return the token of each provider that the user has logged in to. An expiry of 0 means that it never expires."""
    logins = {provider: entry for provider, entry in stored.items() if entry.get("type") == "oauth"}
    return {name: Token(entry["access"], entry["expires"] / 1000 or math.inf) for name, entry in logins.items()}


def install_token(file: Path, stored: Json, folder: Path) -> None:
    """Write the worker's auth.json, with empty refresh tokens."""
    # GitHub Copilot keeps its one lasting token under both names, and sends the one called `refresh`.
    emptied = {
        provider: {**stored[provider], "refresh": ""}
        for provider, token in tokens(stored).items()
        if stored[provider].get("refresh") != token.access
    }
    write_atomically(folder / "auth.json", json.dumps(stored | emptied))


def renew(renewal: Renewal) -> None:
    """Send one small prompt, with no tools and a database of its own, since OpenCode has no command that refreshes."""
    env = {
        "OPENCODE_DB": str(renewal.scratch / "opencode.db"),
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_PERMISSION": json.dumps({"*": "deny"}),
    }
    renewal.run(["run", "--title=renewal", f"--model={renewal.model}", "OK?"], env)
