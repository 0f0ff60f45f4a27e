"""Limits the hosts on which a controller may start workers, and what a remote controller may ask of the home.

A controller's paths, sockets and network grants are rights on one machine only. A host is also less trusted than the
home, and can speak for the controllers that run on it, so a remote controller never names a folder or a variable of
the home's, and never starts a worker there.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fleet.config.keys import Config, Project
from fleet.hosts import registry
from fleet.launch import checkouts, placement
from fleet.model.launch import ANY_HOST, Checkout, Launch, Placement
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.routing.options import SpawnOptions
from fleet.sandbox.remote_grants import normalized


def folder_of_request(worker: Worker, named: object, paths: FleetPaths) -> str:
    """Return the home's name for the folder that a remote worker says it is in.

    Any folder outside the worker's own workspace counts as the worker's starting folder.
    """
    checkout = worker.launch.checkout
    folder = _at_home(worker, named, worker.launch.cwd, paths) if isinstance(named, str) else None
    return str(folder) if folder and checkout and folder.is_relative_to(checkout.root) else worker.launch.cwd


def workspace_of_child(parent: Worker, named: str | None, caller_cwd: str | None, paths: FleetPaths) -> Checkout | None:
    """Return the remote workspace that a remote controller's `--cwd` lies in, or None if it names any other folder."""
    folder = _at_home(parent, named or ".", caller_cwd or parent.launch.cwd, paths)
    checkout = checkouts.checkout_at(folder, paths) if folder else None
    return checkout if checkout and checkout.is_remote else None


def options_of_child(
    parent: Worker, options: SpawnOptions, *, is_resumed: bool, caller_cwd: str | None, paths: FleetPaths
) -> SpawnOptions:
    """Return a controller's options with the home's name for `--cwd`, and with the placement that it has left open."""
    own = parent.launch.placement
    if own and options.cwd:
        options = replace(options, cwd=str(_at_home(parent, options.cwd, caller_cwd or parent.launch.cwd, paths)))
    is_chosen = bool(options.host or options.host_labels)
    if own is None:
        stays_at_home = parent.launch.hardened and _is_for_one_machine(options.grants) and not (is_chosen or is_resumed)
        return options.placed_at(None) if stays_at_home else options
    if is_resumed and not is_chosen:
        return options
    allowed = _allowed_to_remote(parent, options.grants)
    host = allowed.host if options.host in (None, ANY_HOST) else options.host
    labels = tuple(dict.fromkeys([*allowed.labels, *options.host_labels]))
    return replace(options, host=host or ANY_HOST, host_labels=labels)


def excess_placement(
    parent: Worker, child: Launch, *, asked: Project, config: Config, has_new_checkout: bool
) -> list[str]:
    """Name the place where a child would run, if its controller may not start a worker there with these grants."""
    wanted = child.placement
    if parent.launch.placement:
        is_allowed = _is_within(wanted, _allowed_to_remote(parent, asked))
    elif wanted is None or not parent.launch.hardened:
        is_allowed = True
    elif child.checkout and child.checkout.is_remote and not has_new_checkout:
        is_allowed = not _is_for_one_machine(asked)  # It joins one of the controller's workers, as a reviewer does.
    else:
        by_default = placement.choose(SpawnOptions(), config, earlier=None, checkout=None)
        is_allowed = by_default is not None and _is_within(wanted, by_default) and not _is_for_one_machine(asked)
    return [] if is_allowed else [_described(wanted)]


def excess_grant(parent: Worker, child: Launch, *, asked: Project) -> list[str]:
    """Name the place where a live worker runs, if its controller's paths and hosts are those of another machine."""
    if not _is_for_one_machine(asked) or not (parent.launch.placement or parent.launch.hardened):
        return []
    if parent.launch.placement is None and child.placement is None:
        return []
    is_same_host = parent.launch.placement and child.placement and child.placement.host == parent.runs_on
    return [] if is_same_host else [f"that grant for {_described(child.placement)}"]


def excess_paths(held: Launch, asked: Project) -> Iterator[str]:
    """Name the paths and sockets that a sandboxed remote controller asks for and was not granted itself.

    Comparing the names is enough, because the host follows no link that a worker could have made.
    """
    grants = held.grants
    for verb, paths, own in (
        ("reading", asked.read, [*grants.read, *grants.write]),
        ("writing", asked.write, grants.write),
    ):
        for written in paths:
            path = normalized(written)
            if path is None or not any(map(Path(path).is_relative_to, own)):
                yield f"{verb} {written}"
    yield from (f"the socket {written}" for written in asked.sockets if normalized(written) not in grants.sockets)


def _allowed_to_remote(parent: Worker, asked: Project) -> Placement:
    """Return the widest placement that a remote controller may give a child with these grants."""
    own = parent.launch.placement
    assert own
    if parent.launch.hardened and not _is_for_one_machine(asked):
        return own
    return Placement(host=parent.runs_on or parent.host, labels=own.labels)


def _is_for_one_machine(asked: Project) -> bool:
    """Return whether grants name something that may be another thing on another machine."""
    return bool(asked.read or asked.write or asked.sockets or asked.allow_hosts or asked.mcp)


def _is_within(wanted: Placement | None, allowed: Placement) -> bool:
    return wanted is not None and allowed.host in (None, wanted.host) and set(allowed.labels) <= set(wanted.labels)


def _described(wanted: Placement | None) -> str:
    if wanted is None:
        return "a worker at home"
    return f"a worker on the host {wanted.host}" if wanted.host else "a worker on any host"


def _at_home(worker: Worker, written: str, cwd: str, paths: FleetPaths) -> Path | None:
    """Return the home's name for a path in the fleet's folders on a worker's host, or None for any other path.

    `cwd` is a path at home. The path is only read as text, so nothing that the host makes up is looked at here.
    """
    if "\0" in written or written.startswith("~"):
        return None
    path = Path(os.path.normpath(Path(cwd, written)))
    host = registry.read_all(paths).get(worker.runs_on or worker.host or "")
    if host and os.path.isabs(written) and path.is_relative_to(host.layout.state):
        path = paths.state / path.relative_to(host.layout.state)
    return path if path.is_relative_to(paths.workspaces) else None
