"""Every command, defined once. The reference lists them in the order of these imports."""

# ruff: noqa: F401, I001
from fleet.commands import running, spawning, messaging, watching, attending, stopping, managing, intercom, keeping
from fleet.commands import accounting, landing, complete, pipelines, tasks, sharing, scheduling, boss, casting
from fleet.commands import remembering, choosing, permitting, discovering, configuring, serving, operating
from fleet.commands.registry import COMMANDS, public_commands

__all__ = ["COMMANDS", "public_commands"]
