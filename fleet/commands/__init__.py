"""Every command, defined once. Help lists them in the order of these imports."""

# isort: off
from fleet.commands import spawning, messaging, watching, stopping, choosing, configuring  # noqa: F401
from fleet.commands.registry import COMMANDS

__all__ = ["COMMANDS"]
