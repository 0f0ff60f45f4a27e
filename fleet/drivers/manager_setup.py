"""Describes what `setup` puts in a user's own harness, so that the harness can manage workers.

Each driver's `manager_setup.edits` lists the files and settings for its harness.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.paths import data_folder

# A call may wait this long, in a harness whose own timeout we can set higher.
WAIT_SECONDS = 1500


class OwnFile(NamedTuple):
    """Describes a file that is wholly ours, in the harness's folder."""

    path: Path
    text: str


class Setting(NamedTuple):
    """Describes one value to set in a JSON or TOML file of the user's."""

    path: Path
    keys: tuple[str, ...]
    value: Any
    # If set, the keys lead to a list, and this word marks our item in it.
    marked_by: str = ""


class ManagerSetup(NamedTuple):
    """Holds what a driver needs to know to list its edits."""

    # The harness's own folder.
    folder: Path
    home: Path
    env: Mapping[str, str]
    # The command that runs this installation of agent-fleet.
    command: list[str]
    # The names of the variables that workers may need.
    variables: list[str]

    def server(self) -> list[str]:
        """Return the command that starts our MCP server."""
        return [*self.command, "mcp", "stdio", "--brief", f"--max-wait={WAIT_SECONDS}"]

    def skill(self) -> OwnFile:
        """Return the skill that teaches a manager to run a team."""
        return self.file("skills/agent-fleet/SKILL.md", "SKILL.md")

    def file(self, name: str, source: str) -> OwnFile:
        """Return a template from harnesses/manager/ as a file of this name, with our command filled in."""
        text = (data_folder("harnesses") / "manager" / source).read_text(encoding="utf-8")
        return OwnFile(self.folder / name, text.replace("AGENT_FLEET_COMMAND", json.dumps(self.command)))
