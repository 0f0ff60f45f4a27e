"""Builds the ssh commands with which the home runs programs on a host."""

from __future__ import annotations

import shlex
import socket
from collections.abc import Mapping, Sequence

from fleet.hosts.registry import Host

AGENT_VARIABLE = "SSH_AUTH_SOCK"

# These override the user's own settings. A host is less trusted than the home, so it gets no agent and no port.
_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=10",
    # A connection that the user's own ssh shares may have been opened with forwarding.
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ServerAliveCountMax=6",
    "ServerAliveInterval=5",
    "Tunnel=no",
)
# ssh gets only these variables, so that a `SendEnv` line in the user's config cannot send a key to a host.
_VARIABLES = ("HOME", "KRB5CCNAME", "LOGNAME", "PATH", AGENT_VARIABLE, "USER", "XDG_RUNTIME_DIR")


def command(host: Host, remote: Sequence[str]) -> list[str]:
    """Return the command that runs a program with its arguments on a host."""
    return [host.ssh, *(f"-o{option}" for option in _OPTIONS), "--", host.target, shlex.join(remote)]


def environment(host: Host) -> dict[str, str]:
    """Return the variables with which ssh runs for a host."""
    return dict(host.ssh_environment)


def variables_to_save(env: Mapping[str, str]) -> dict[str, str]:
    """Return those of the user's variables that ssh needs when the daemon runs it later."""
    return {name: env[name] for name in _VARIABLES if env.get(name)}


def agent_listens(path: str) -> bool:
    """Return whether an SSH agent accepts connections at this path. An ended login may leave its socket behind."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        return bool(path) and connection.connect_ex(path) == 0


def with_live_agent(host: Host, env: Mapping[str, str]) -> Host:
    """Return a copy of a host's record with the caller's SSH agent, if the saved agent has ended.

    Many systems start a new agent, with a new socket, at each login. If nothing changes, `host` itself is returned.
    """
    saved, offered = host.ssh_environment.get(AGENT_VARIABLE, ""), env.get(AGENT_VARIABLE, "")
    if saved == offered or agent_listens(saved) or not agent_listens(offered):
        return host
    return host.model_copy(update={"ssh_environment": {**host.ssh_environment, AGENT_VARIABLE: offered}})
