"""Says which hosts could ever take a worker, whether or not they are reachable and have room for it now."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from fleet.config import values
from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.hosts.build import build_id
from fleet.hosts.registry import Host
from fleet.model.launch import ANY_HOST, HOME, Launch, Placement
from fleet.routing.options import SpawnOptions
from fleet.routing.route import Route, route
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings.load import Settings

_DEFAULT_MEMORY = "512M"


class Objection(NamedTuple):
    """Says why a host cannot take a worker, and what would change that."""

    # This continues a sentence that begins with the host's name.
    problem: str
    hint: str


def reserved_mb(config: Config, profile: PermissionProfile) -> int:
    """Return the memory that a worker reserves. A limit that is a share of a machine's memory gives no amount."""
    sizes = (profile.limits.get("memory"), config.hosts.reserve_memory, config.limits.worker.memory, _DEFAULT_MEMORY)
    size = next(size for size in sizes if size is not None and values.is_fixed_size(size))
    return int(values.memory_bytes(size)) // 2**20


def candidates(hosts: Mapping[str, Host], placement: Placement) -> list[Host]:
    """Return the hosts with this build and with the name and labels that a placement asks for, or refuse it."""
    named = _named(hosts, placement)
    return _without_objection(named, {host.name: _objection_to_spawn(host, placement) for host in named})


def route_among(hosts: Mapping[str, Host], placement: Placement, options: SpawnOptions, settings: Settings) -> Route:
    """Route a remote spawn among the harnesses that its candidate hosts have.

    A host finds the program at each run, and its models and its usage limits are not those of the home.
    """
    try:
        suitable = candidates(hosts, placement)
    except FleetError as error:
        default = settings.config.hosts.default
        if not (options.host or options.host_labels) and default == (placement.host or ANY_HOST):
            error.add_hint(f"hosts.default in the config is {default!r}: agent_fleet config set hosts.default home")
        raise
    installed = {command for host in suitable for command in host.harnesses.values()}
    try:
        return route(options, settings, lambda command: command if command in installed else None)
    except FleetError:
        # If the spawn would work with every harness installed, then what it lacks is a host.
        ideal = route(options, settings, lambda command: command)
    named = _named(hosts, placement)
    objections = {
        host.name: _objection_to_spawn(host, placement) or _lacks_harness(host, ideal.harness.name) for host in named
    }
    for each in ideal.candidates:
        if each.objection and any(each.harness in host.harnesses for host in named):
            problem = f"cannot be used instead: {each.objection.message}"
            objections[f"the harness {each.harness}"] = Objection(problem, each.objection.hint)
    raise _refusal(objections)


def check(hosts: Mapping[str, Host], launch: Launch) -> None:
    """Refuse a remote launch that no host could ever take, and say why for each host."""
    if launch.placement and not launch.is_utility:
        named = _named(hosts, launch.placement)
        _without_objection(named, {host.name: objection_to(host, launch) for host in named})


def objection_to(host: Host, launch: Launch) -> Objection | None:
    """Return why a host could never take a remote launch, or None if it could."""
    assert launch.placement
    if objection := _objection_to_spawn(host, launch.placement):
        return objection
    if not launch.is_utility and launch.command not in host.harnesses.values():
        return _lacks_harness(host, launch.harness)
    if launch.reserved_mb > host.memory_mb:
        return Objection(
            f"has {host.memory_mb:,} MiB for workers in all, and this worker reserves {launch.reserved_mb:,} MiB",
            "lower hosts.reserveMemory or the permission profile's memory limit, or give the host more: "
            f"agent_fleet host add {host.name} {host.target} --memory SIZE --execute",
        )
    return None


def is_asked_for(host: Host, placement: Placement) -> bool:
    """Return whether a host has the name and the labels that a placement asks for."""
    return placement.host in (None, host.name) and set(placement.labels) <= set(host.labels)


def _named(hosts: Mapping[str, Host], placement: Placement) -> list[Host]:
    if not hosts:
        hint = "add one with `agent_fleet host add NAME SSH-TARGET`, or run the worker here with --host home"
        raise FleetError(ErrorCode.NO_HOST, "this fleet has no other hosts", hint)
    if placement.host and placement.host not in hosts:
        names = [ANY_HOST, HOME, *hosts]
        hint = did_you_mean(placement.host, names) or f"choose from: {', '.join(names)}"
        raise FleetError(ErrorCode.NO_HOST, f"there is no host {placement.host!r}", hint)
    return [hosts[placement.host]] if placement.host else list(hosts.values())


def _objection_to_spawn(host: Host, placement: Placement) -> Objection | None:
    """Return those objections to a host that do not depend on the harness or the permission profile."""
    if placement.host not in (None, host.name):
        return Objection(f"is not {placement.host}, which --host names", "")
    if missing := [label for label in placement.labels if label not in host.labels]:
        noun = "label" if len(missing) == 1 else "labels"
        return Objection(f"lacks the {noun} {', '.join(missing)}", "see each host's labels: agent_fleet host list")
    if host.build and host.build != build_id():
        return Objection(
            f"has agent-fleet {host.build}, but the home has {build_id()}",
            f"install the home's build there: agent_fleet host upgrade {host.name}",
        )
    return None


def _lacks_harness(host: Host, harness: str) -> Objection:
    return Objection(
        f"lacks {harness} (it has {', '.join(host.harnesses) or 'no harness'})",
        "install the harness there, and have the home look again: "
        f"agent_fleet host add {host.name} {host.target} --execute",
    )


def _without_objection(hosts: list[Host], objections: Mapping[str, Objection | None]) -> list[Host]:
    found = [host for host in hosts if not objections[host.name]]
    if not found:
        raise _refusal({name: objection for name, objection in objections.items() if objection})
    return found


def _refusal(objections: Mapping[str, Objection]) -> FleetError:
    reasons = "".join(f"\n  {name} {objection.problem}" for name, objection in objections.items())
    # Hints of one kind differ only in the host's name, so the first of each kind is enough.
    hints = {each.hint.partition(":")[0]: each.hint for each in reversed(list(objections.values()))}
    return FleetError(
        ErrorCode.NO_HOST, f"no host could ever take this worker:{reasons}", "\n".join(filter(None, hints.values()))
    )
