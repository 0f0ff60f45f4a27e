"""Defines the commands that a manager's harness runs from its hooks and extensions: `news` and `greeting`."""

from __future__ import annotations

import os
import threading
from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.wire import Json


@command("news", where="here", hidden=True)
def news(
    client: Client, *, after: Annotated[int, Arg("Continue from the `after` that the last call returned.")] = 0
) -> Json:
    """Wait for new mail on behalf of a harness's extension. Give up when standard input closes at the harness's end."""

    def hang_up_with_the_harness() -> None:
        os.read(0, 1)
        client.hang_up()

    threading.Thread(target=hang_up_with_the_harness, daemon=True).start()
    return client.call("await-news", {"after": after}, is_open_ended=True) or {}


@command("greeting", where="here", hidden=True)
def greeting(client: Client) -> Json:
    """Describe the team and its unread mail for a session-start hook. Without a fleet, this starts nothing."""
    if not client.paths.database.exists():
        return {"text": ""}
    return client.call("overview", {}) or {"text": ""}
