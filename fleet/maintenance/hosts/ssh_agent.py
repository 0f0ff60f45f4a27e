"""Finds out whether the link to a host depends on an SSH agent that may end with the user's login."""

from __future__ import annotations

import subprocess

from fleet.hosts import ssh
from fleet.hosts.registry import Host
from fleet.maintenance.diagnostic import Diagnostic

_PROBE_SECONDS = 60


def check(host: Host) -> Diagnostic:
    """Describe the SSH connection to a host, which is known to work with the host's saved variables."""
    agent = host.ssh_environment.get(ssh.AGENT_VARIABLE, "")
    if not ssh.agent_listens(agent) or _connects_without_agent(host):
        return Diagnostic("SSH", "ok", f"`ssh {host.target}` works without a terminal")
    detail = (
        f"`ssh {host.target}` needs the agent at {agent}\n"
        "If that agent ends, the host is unreachable until your next command offers the daemon another agent."
    )
    hint = "for unattended work, name a key without a passphrase as the host's IdentityFile in ~/.ssh/config"
    return Diagnostic("SSH", "warning", detail, hint=hint)


def _connects_without_agent(host: Host) -> bool:
    env = {name: value for name, value in host.ssh_environment.items() if name != ssh.AGENT_VARIABLE}
    streams = subprocess.DEVNULL
    try:
        finished = subprocess.run(
            ssh.command(host, ["true"]),
            env=env,
            stdin=streams,
            stdout=streams,
            stderr=streams,
            start_new_session=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return finished.returncode == 0
