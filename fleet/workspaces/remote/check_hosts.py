"""Decides on which machine a landing's checks run."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.model.launch import ANY_HOST, HOME, Placement
from fleet.model.workspace import Workspace
from fleet.workers.core import Core


def placement_of_checks(core: Core, checked: Workspace) -> Placement | None:
    """Return the hosts that may run the checks of a workspace's work, as `hosts.checks` says. None means the home.

    With `auto`, the work's own host comes first, because its mirror and its package caches have most of what is needed.
    """
    wanted, hosts = core.config_cache.config.hosts.checks, core.hosts.all()
    if wanted == HOME or (wanted == ANY_HOST and not hosts):
        return None
    if wanted == ANY_HOST:
        own = hosts.get(checked.host or "")
        is_usable = own is not None and core.hosts.is_reachable(own.name) and not own.draining
        return Placement(host=checked.host) if is_usable else Placement()
    if wanted not in hosts:
        hint = did_you_mean(wanted, hosts) or f"set it to one of: {', '.join([HOME, ANY_HOST, *hosts])}"
        raise FleetError(ErrorCode.NO_HOST, f"`hosts.checks` names {wanted!r}, but there is no such host", hint)
    return Placement(host=wanted)
