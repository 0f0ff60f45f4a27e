"""What `setup` puts in a user's own harness, so that it can manage workers. Each driver's `seat.edits` lists it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.paths import data_folder

# How long a call may wait, where we can tell the client to wait longer still.
WAIT_SECONDS = 1500


class OwnFile(NamedTuple):
    path: Path
    text: str


class Setting(NamedTuple):
    """In a JSON or TOML file of the user's."""

    path: Path
    keys: tuple[str, ...]
    value: Any
    # If set, the keys lead to a list, and this word marks our item in it.
    marked_by: str = ""


class ManagerSetup(NamedTuple):
    # The harness's own folder.
    folder: Path
    home: Path
    env: Mapping[str, str]
    # How to run this installation.
    command: list[str]
    # The names of the variables that workers may need.
    variables: list[str]

    def server(self) -> list[str]:
        return [*self.command, "mcp", "stdio", f"--max-wait={WAIT_SECONDS}"]

    def skill(self) -> OwnFile:
        return self.file("skills/agent-fleet/SKILL.md", "SKILL.md")

    def file(self, name: str, source: str) -> OwnFile:
        text = (data_folder("harnesses") / "manager" / source).read_text(encoding="utf-8")
        return OwnFile(self.folder / name, text.replace("AGENT_FLEET_COMMAND", json.dumps(self.command)))
