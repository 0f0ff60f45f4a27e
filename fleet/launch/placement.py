"""Decides whether a launch is for the home or for another host, from its flags, its past and the config."""

from __future__ import annotations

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


def _named(host: str, labels: list[str]) -> Placement | None:
    return None if host == HOME else Placement(host=None if host == ANY_HOST else host, labels=labels)
