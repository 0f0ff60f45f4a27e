"""Checks that an existing worker matches this server's flags and the editor's folder, before the editor loads it."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.acp_server.daemon_calls import DaemonCalls, folder_of
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import ANY_HOST, HOME
from fleet.model.states import ENDED
from fleet.wire import Json

# A resumed conversation keeps its harness, role and folder, and takes these flags from the server.
FLAGS_FOR_RESUMING = (
    *("permissionProfile", "network", "allowHost", "read", "write", "env", "socket", "mcp", "tools"),
    *("maxCost", "maxTokens", "maxTurns", "onLimit", "restart", "host", "hostLabel"),
)
# Each field of a worker is listed with its name for people, and with the flags that decide it.
_FIELDS = {
    "role": ("role", {"role"}),
    "harness": ("harness", {"harness", "profile"}),
    "permissionProfile": ("permission profile", {"permissionProfile", "role", "review", "tools"}),
    "network": ("network", {"network"}),
}


async def check_may_load(daemon: DaemonCalls, worker: Json, *, flags: Json, folder: str) -> None:
    """Raise `FleetError` if a worker belongs to another folder, or would not have the limits that the flags give."""

    def refusal(problem: str) -> FleetError:
        hint = f"start a new session, or read this one with `agent_fleet logs {worker['id']}`"
        return FleetError(ErrorCode.USAGE, f"cannot load {worker['id']} here: {problem}", hint)

    wanted_folder = Path(os.path.realpath(Path(folder, os.path.expanduser(flags.get("cwd") or ""))))
    # A private workspace names the root of its repository, of which the editor may have opened only a part.
    is_in_repository = worker["workspace"] and wanted_folder.is_relative_to(folder_of(worker))
    if not flags.get("review") and not is_in_repository and wanted_folder != Path(folder_of(worker)):
        raise refusal(f"it works in {folder_of(worker)}")
    if not worker["workspace"] and any(flags.get(name) for name in ("worktree", "base", "branch", "review")):
        raise refusal("it works in your own checkout, and this command's flags ask for a private workspace")
    is_live = worker["state"] not in ENDED
    if is_live and flags.get("tools"):
        raise refusal("it is live, so --tools cannot be applied to it")
    if is_live and not _is_placed_as_asked(worker, flags):
        raise refusal(f"it runs {_where(worker)}, which this command's --host or --host-label does not ask for")

    applied = set() if is_live else flags.keys() & FLAGS_FOR_RESUMING
    compared = [field for field, (_, names) in _FIELDS.items() if names & flags.keys() and field not in applied]
    wanted = await daemon.call("route", flags, folder=os.path.realpath(folder)) if compared else {}
    for field in compared:
        if worker[field] != wanted[field]:
            found, asked = worker[field] or "none", wanted[field] or "none"
            raise refusal(f"its {_FIELDS[field][0]} is {found}, and this command's flags ask for {asked}")


def _is_placed_as_asked(worker: Json, flags: Json) -> bool:
    """Return whether a worker's host is one that the flags `--host` and `--host-label` allow."""
    asked, labels, placement = flags.get("host"), flags.get("hostLabel") or [], worker.get("placement")
    if placement is None:
        return asked in (None, HOME) and not labels
    has_labels = {label.strip() for each in labels for label in each.split(",")} <= set(placement["labels"])
    return asked in (None, ANY_HOST, worker["host"]) and has_labels


def _where(worker: Json) -> str:
    return f"on {worker['host'] or 'another host'}" if worker.get("placement") else "at home"
