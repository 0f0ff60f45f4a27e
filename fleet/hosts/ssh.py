"""Builds the ssh commands with which the home runs programs on a host."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from fleet.hosts.registry import Host

# These override the user's own settings. A host is less trusted than the home, so it gets no agent and no port.
_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=10",
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
)


def command(host: Host, remote: Sequence[str]) -> list[str]:
    """Return the command that runs a program with its arguments on a host."""
    return [host.ssh, *(f"-o{option}" for option in _OPTIONS), "--", host.target, shlex.join(remote)]
