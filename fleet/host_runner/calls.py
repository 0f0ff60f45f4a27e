"""Lists the classes whose methods the home may call on a host, beside those of `Runner`."""

from __future__ import annotations

from typing import Any

from fleet.runner.remote.run_calls import RunCalls
from fleet.workers.utility_files import UtilityFileCalls
from fleet.workspaces.remote.host_calls import WorkspaceCalls

# Each of these is built with a `HostContext`.
CALL_CLASSES: list[type[Any]] = [
    RunCalls,
    UtilityFileCalls,
    WorkspaceCalls,
]
