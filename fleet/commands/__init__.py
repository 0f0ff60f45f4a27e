"""Every command, defined once. The reference lists them in the order of these imports."""

# ruff: noqa: F401, I001
from fleet.commands import running, spawning, messaging, watching, attending, stopping, managing, intercom, keeping
from fleet.commands import accounting, landing, pipelines, tasks, sharing, scheduling, boss, casting, remembering
from fleet.commands import choosing, permitting, discovering, configuring, serving, operating
from fleet.commands.registry import COMMANDS, public_commands

__all__ = ["COMMANDS", "public_commands"]
