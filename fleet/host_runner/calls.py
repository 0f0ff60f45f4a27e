"""Lists the classes whose methods the home may call on a host, beside those of `Runner`."""

from __future__ import annotations

from typing import Any

from fleet.runner.remote.conversation_calls import ConversationCalls
from fleet.runner.remote.grant_calls import GrantCalls
from fleet.runner.remote.ledger_calls import LedgerCalls
from fleet.runner.remote.port_calls import PortCalls
from fleet.runner.remote.role_calls import RoleCalls
from fleet.runner.remote.run_calls import RunCalls
from fleet.runner.remote.terminal_calls import TerminalCalls
from fleet.runner.remote.upkeep_calls import UpkeepCalls
from fleet.workers.utility_files import UtilityFileCalls
from fleet.workspaces.remote.host_calls import WorkspaceCalls

# Each of these is built with a `HostContext`.
CALL_CLASSES: list[type[Any]] = [
    RunCalls,
    ConversationCalls,
    UtilityFileCalls,
    WorkspaceCalls,
    GrantCalls,
    LedgerCalls,
    PortCalls,
    RoleCalls,
    TerminalCalls,
    UpkeepCalls,
]
