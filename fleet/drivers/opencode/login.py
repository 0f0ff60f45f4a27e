"""Shares and renews OpenCode's subscriptions. A worker gets a copy of its auth.json without the refresh tokens."""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.placeholders import DISTANT_EXPIRY
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import write_atomically
from fleet.wire import Json

# OpenCode refreshes only a token that has expired.
RENEW_AHEAD_SECONDS = 0
# In a worker's login folder, this file has the entries of auth.json that do not change during the run.
OTHER_ENTRIES_FILE = "other-entries.json"


def tokens(stored: Json) -> dict[str, Token]:
    """Return the token of each provider that the user has logged in to. An expiry of 0 means that it never expires."""
    logins = {provider: entry for provider, entry in stored.items() if entry.get("type") == "oauth"}
    return {name: Token(entry["access"], entry["expires"] / 1000 or math.inf) for name, entry in logins.items()}


def install_token(file: Path, stored: Json, folder: Path, accounts: Collection[str]) -> None:
    """Write the worker's auth.json, with the logins of these providers and empty refresh tokens."""
    try:
        entries = json.loads((folder / OTHER_ENTRIES_FILE).read_bytes())
    except FileNotFoundError:  # An earlier release started this run, and gave it all the keys.
        entries = {provider: entry for provider, entry in stored.items() if entry.get("type") != "oauth"}
    for provider, token in tokens(stored).items():
        if provider in accounts:
            # GitHub Copilot keeps its one lasting token under both names, and sends the one called `refresh`.
            is_lasting = stored[provider].get("refresh") == token.access
            entries[provider] = stored[provider] if is_lasting else {**stored[provider], "refresh": ""}
    write_atomically(folder / "auth.json", json.dumps(entries))


def with_placeholder(entry: Json, placeholder: str) -> Json:
    """Return an entry of auth.json that has a placeholder for the access token, and no refresh token."""
    account: Json = {key: entry[key] for key in ("accountId", "enterpriseUrl") if key in entry}
    return {**account, "type": "oauth", "access": placeholder, "refresh": "", "expires": DISTANT_EXPIRY * 1000}


def renew(renewal: Renewal) -> None:
    """Send one small prompt, with no tools and a database of its own, since OpenCode has no command that refreshes."""
    env = {
        "OPENCODE_DB": str(renewal.scratch / "opencode.db"),
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_PERMISSION": json.dumps({"*": "deny"}),
    }
    renewal.run(["run", "--title=renewal", f"--model={renewal.model}", "OK?"], env)
