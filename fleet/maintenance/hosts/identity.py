"""Recognises the account behind an SSH target, so that each host name stands for one account, and the reverse."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from fleet.errors import ErrorCode, FleetError
from fleet.hosts.bootstrap.steps import account
from fleet.hosts.registry import Host
from fleet.maintenance.hosts.session import HostSession


class Account(BaseModel):
    """Describes the machine and the account that an SSH target leads to."""

    system: str
    machine: str
    home: Annotated[str, Field(pattern=r"^/[^\x00-\x1f]*$", max_length=1000)]
    uid: int


class Mark(BaseModel):
    """Holds what `host add` has written to a host's identity file."""

    identity: str = ""
    machine: str = ""


def ask_account(session: HostSession, name: str) -> Account:
    """Return the account that a session has reached. Refuse the home's own account, and any system but Linux."""
    found = session.ask(Account, "account")
    if found.system != "Linux":
        hint = "workers need Linux with systemd; a Mac can still give commands, as in `ssh HOME agent_fleet list`"
        raise FleetError(ErrorCode.HOST_SETUP, f"{name} runs {found.system}, and not Linux", hint)
    if found == Account(**account()):
        problem = f"{name} is this very machine and account, which is already the fleet's home"
        raise FleetError(ErrorCode.HOST_SETUP, problem, "`--host home` runs a worker here")
    return found


def read_mark(session: HostSession, host: Host) -> Mark:
    """Return the content of a host's identity file, which is empty if the host has never been set up."""
    text = session.ask(str, "read", path=str(host.layout.identity_file))
    try:
        return Mark.model_validate_json(text)
    except ValueError:
        return Mark()


def write_mark(session: HostSession, host: Host, found: Account) -> None:
    """Write a host's identity file."""
    text = json.dumps({"identity": host.identity, "machine": found.machine})
    session.do("write", path=str(host.layout.identity_file), text=text)


def check_is_distinct(host: Host, found: Account, mark: Mark, hosts: Mapping[str, Host]) -> None:
    """Refuse an account that has another name in the fleet, and a name that belongs to another account."""
    for other in hosts.values():
        if other.name == host.name or not mark.identity or other.identity != mark.identity:
            continue
        if mark.machine == found.machine:
            problem = f"{host.target} is the machine and account that was added as {other.name}"
            hint = (
                f"to change its settings, use that name; to rename it, first run: agent_fleet host remove {other.name}"
            )
        else:
            problem = f"{host.target} shares its home folder with {other.name}, or is a copy of that machine"
            hint = f"use an account with a home folder of its own; on a copy, delete {host.layout.state}"
        raise FleetError(ErrorCode.HOST_SETUP, problem, hint)
    earlier = hosts.get(host.name)
    # The same target without our files is a machine that was installed anew, and may be set up again.
    if earlier and earlier.identity != mark.identity and earlier.target != host.target:
        problem = (
            f"{host.name} is already the name of {earlier.target}, and {host.target} is another machine or account"
        )
        hint = f"choose another name, or first run: agent_fleet host remove {host.name}"
        raise FleetError(ErrorCode.HOST_SETUP, problem, hint)
