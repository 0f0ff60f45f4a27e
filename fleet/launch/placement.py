"""Decides whether a launch is for the home or for another host, from its flags, its earlier launch and the config."""

from __future__ import annotations

from collections.abc import Collection

from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import ANY_HOST, HOME, Checkout, Placement
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions


def choose(
    options: SpawnOptions, config: Config, *, earlier: Worker | None, checkout: Checkout | None
) -> Placement | None:
    """Return where a worker may run, or None for the home.

    `checkout` is the private workspace that its folder lies in, and `earlier` is the worker that it takes over from.
    """
    if options.host == HOME and options.host_labels:
        raise FleetError(ErrorCode.USAGE, "--host-label doesn't go with --host home", "leave one of them out")
    if options.host or options.host_labels:
        return _named(options.host or ANY_HOST, list(options.host_labels))
    if earlier and earlier.launch.checkout == checkout:
        return earlier.launch.placement
    if checkout:
        return Placement() if checkout.is_remote else None
    return None if options.is_utility else _named(config.hosts.default, [])


def refuse_if_host_is_gone(
    placement: Placement, hosts: Collection[str], options: SpawnOptions, checkout: Checkout | None
) -> None:
    """Refuse a spawn in a remote workspace if it has no flag about hosts, and its earlier host has been removed."""
    exists = placement.host in hosts if placement.host else bool(hosts)
    if exists or checkout is None or options.host or options.host_labels:
        return
    if hosts:
        problem = f"the workspace of {checkout.owner} was used with --host {placement.host}, which has been removed"
        hint = f"resume its worker on another host: agent_fleet spawn --id {checkout.owner} --host auto"
    else:
        problem = f"the workspace of {checkout.owner} was made for other hosts, but this fleet has none now"
        hint = f"add one with `agent_fleet host add NAME SSH-TARGET`, or {how_to_continue_at_home(checkout)}"
    raise FleetError(ErrorCode.NO_HOST, problem, hint)


def how_to_continue_at_home(checkout: Checkout) -> str:
    """Return the advice for somebody who wants the work of a remote workspace to go on at home."""
    land = f"agent_fleet land {checkout.owner} --mode artifact_only"
    return f"make a branch of its work with `{land}`, and start a new worker with --host home --base BRANCH"


def _named(host: str, labels: list[str]) -> Placement | None:
    return None if host == HOME else Placement(host=None if host == ANY_HOST else host, labels=labels)
