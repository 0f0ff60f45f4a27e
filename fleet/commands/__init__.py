"""Every command, defined once. The reference lists them in the order of these imports."""

# isort: off
from fleet.commands import (
    running,
    spawning,
    messaging,
    watching,
    attending,
    stopping,
    managing,
    intercom,
    keeping,
    accounting,
)
from fleet.commands import landing, pipelines, tasks, sharing, scheduling, boss, casting, remembering  # noqa: F401
from fleet.commands import choosing, permitting, discovering, configuring, serving, operating  # noqa: F401
from fleet.commands.registry import COMMANDS, public_commands

__all__ = ["COMMANDS", "public_commands"]
