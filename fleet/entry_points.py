"""Lists the scripts and modules that are started by name, so that a test can notice when one of them has moved.

Shims import this module, so it uses only the standard library.
"""

import os
import sys
from enum import StrEnum

_PACKAGE = os.path.dirname(os.path.realpath(__file__))
# The link is followed now, because an upgrade removes the virtual environment for a while, and its link with it.
REAL_PYTHON = os.path.realpath(sys.executable)
# This runs our own installation, whatever is on the PATH or in the current folder.
OUR_COMMAND = (sys.executable, "-P", "-m", "fleet")


class Script(StrEnum):
    """Names a file that runs with the standard library alone, by its path in the package."""

    SHIM = "shim/__main__.py"
    HOOK = "shim/hook.py"
    # This path must not change: it is also looked for in the command lines of workers that older releases started.
    RELAY = "shim/relay.py"
    GUARD = "shim/guard.py"
    TERMINAL = "shim/terminal.py"
    PROBE_SERVER = "shim/probe_server.py"
    BROWSER = "shim/browser.py"
    SNAPSHOT = "shim/snapshot/__main__.py"
    SANDBOXED_CLI = "cli/inside.py"


class UnitModule(StrEnum):
    """Names a module that a unit runs with `python -m`. Units outlive an upgrade, so these names must not change."""

    DAEMON = "fleet.daemon"
    TIMER = "fleet.timer"
    PROXY = "fleet.proxy"
    GATEWAY = "fleet.gateway"
    KEEPER = "fleet.keeper"
    WEB = "fleet.web"


def script_command(script: Script, package: str | os.PathLike[str] = _PACKAGE) -> list[str]:
    """Return the command that runs a script from a copy of the package, which is by default the running one."""
    return [REAL_PYTHON, "-I", "-S", os.path.join(package, script)]
