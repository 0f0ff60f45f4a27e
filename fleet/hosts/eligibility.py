"""Says which hosts could ever take a worker, whether or not they have room for it now."""

from __future__ import annotations

from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.hosts.registry import Host
from fleet.model.launch import Placement


def candidates(hosts: Mapping[str, Host], placement: Placement) -> list[Host]:
    """Return the hosts that have the name and the labels which a placement asks for. Refuse it if none has."""
    if not hosts:
        raise FleetError(
            ErrorCode.NO_HOST, "this fleet has no other hosts", "add one: agent_fleet host add NAME TARGET"
        )
    if placement.host and placement.host not in hosts:
        hint = did_you_mean(placement.host, hosts) or f"choose from: {', '.join(['auto', 'home', *hosts])}"
        raise FleetError(ErrorCode.NO_HOST, f"there is no host {placement.host!r}", hint)
    named = [hosts[placement.host]] if placement.host else list(hosts.values())
    found = [host for host in named if set(placement.labels) <= set(host.labels)]
    if not found:
        lacking = "".join(f"\n  {host.name} lacks {', '.join(_missing_labels(host, placement))}" for host in named)
        raise FleetError(ErrorCode.NO_HOST, f"no host has those labels:{lacking}", "see `agent_fleet host list`")
    return found


def _missing_labels(host: Host, placement: Placement) -> list[str]:
    return [label for label in placement.labels if label not in host.labels]
