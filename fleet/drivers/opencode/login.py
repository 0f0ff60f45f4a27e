"""OpenCode's subscriptions. A worker has a copy of its auth.json without the refresh tokens."""

from __future__ import annotations

import json
import math
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import write_atomically
from fleet.wire import Json

# It refreshes only a token that has expired.
RENEW_AHEAD_SECONDS = 0


def tokens(stored: Json) -> dict[str, Token]:
    logins = {provider: entry for provider, entry in stored.items() if entry.get("type") == "oauth"}
    return {name: Token(entry["access"], entry["expires"] / 1000 or math.inf) for name, entry in logins.items()}


def hand_out(file: Path, stored: Json, folder: Path) -> None:
    # GitHub Copilot keeps its one lasting token under both names, and sends the one called `refresh`.
    emptied = {
        provider: {**stored[provider], "refresh": ""}
        for provider, token in tokens(stored).items()
        if stored[provider].get("refresh") != token.access
    }
    write_atomically(folder / "auth.json", json.dumps(stored | emptied))


def renew(renewal: Renewal) -> None:
    # It has no command that refreshes, so it gets one small prompt, with no tools and a database of its own.
    env = {
        "OPENCODE_DB": str(renewal.scratch / "opencode.db"),
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_PERMISSION": json.dumps({"*": "deny"}),
    }
    renewal.run(["run", "--title=renewal", f"--model={renewal.model}", "OK?"], env)
