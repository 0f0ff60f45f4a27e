"""Works out among which hosts Nomad may choose for a worker just now, and why the other hosts are left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fleet.hosts import eligibility
from fleet.hosts.registry import Host
from fleet.model.launch import Placement
from fleet.model.worker import Worker
from fleet.workers.core import Core


class Choices(NamedTuple):
    """Holds the hosts that could take a worker now, if they have room."""

    usable: list[Host]
    # This holds, by name, a sentence about each host that the worker would use if it could.
    obstacles: dict[str, str]
    # These are the hosts in a team's cluster on which the fleet has used up the memory that `host add` gave it.
    full: list[Host]
    # This is true while the choices depend on a placement that Nomad is about to make for another worker.
    is_undecided: bool = False


def of_worker(core: Core, worker: Worker, ahead: Sequence[tuple[Worker, list[Host]]] = ()) -> Choices:
    """Return the choices for a remote worker. One whose files are on a host stays there, unless it asks for another.

    `ahead` has the workers before it in the queue, each with the hosts among which Nomad is choosing for it.
    """
    hosts, placement = core.hosts.all(), worker.launch.placement or Placement()
    asked_for = [host for host in hosts.values() if eligibility.is_asked_for(host, placement)]
    if not asked_for:
        return Choices([], {"": _no_such_host(placement)}, [])
    sharers = _sharing_its_workspace(core, worker)
    workspace = core.records.store.workspace_of(worker)
    pins = [workspace.host if workspace else None, *(other.runs_on for other in sharers), worker.host]
    pinned = next((host for name in pins for host in asked_for if host.name == name), None)
    if not pinned and (first := next((other for other in sharers if _goes_before(other, worker)), None)):
        return Choices([], {"": f"it shares a workspace with {first.id}, which has no host yet"}, [], not first.held_by)

    choices = Choices([], {}, [])
    for host in [pinned] if pinned else asked_for:
        if obstacle := _obstacle(core, host, worker):
            choices.obstacles[host.name] = f"its files are on {host.name}, and {obstacle}" if pinned else obstacle
        elif host.nomad_port:
            choices.usable.append(host)
        else:
            # Nomad knows only the memory of a team's whole node, so the fleet's share of it is counted here.
            free_mb = host.memory_mb - reserved_mb_on(core, host.name) - worker.launch.reserved_mb
            rivals = [other for other, others_hosts in ahead if host in others_hosts]
            if free_mb >= sum(other.launch.reserved_mb for other in rivals):
                choices.usable.append(host)
            elif free_mb >= sum(other.launch.reserved_mb for other in rivals if other.held_by):
                choices = choices._replace(is_undecided=True)
            else:
                choices.full.append(host)
    return choices


def reserved_mb_on(core: Core, host_name: str) -> int:
    """Return the memory that the workers on a host have reserved. A utility sandbox is not counted."""
    workers = core.records.workers.awake()
    return sum(each.launch.reserved_mb for each in workers if each.runs_on == host_name and not each.launch.is_utility)


def _no_such_host(placement: Placement) -> str:
    name = f" named {placement.host}" if placement.host else ""
    labels = f" with the labels {', '.join(placement.labels)}" if placement.labels else ""
    return f"this fleet no longer has a host{name}{labels}"


def _sharing_its_workspace(core: Core, worker: Worker) -> list[Worker]:
    """Return the other workers that have a reservation, and work in the same private workspace."""
    checkout = worker.launch.checkout
    if checkout is None:
        return []
    return [
        other
        for other in core.records.workers.awake()
        if other.reservation and other.launch.checkout and other.launch.checkout.id == checkout.id
        if other.id != worker.id
    ]


def _goes_before(other: Worker, worker: Worker) -> bool:
    return not other.runs_on and (other.started_at, other.id) < (worker.started_at, worker.id)


def _obstacle(core: Core, host: Host, worker: Worker) -> str | None:
    """Return why a host cannot take a worker now, whether or not it has room."""
    if problem := core.hosts.state(host.name).problem:
        return problem.message
    if host.draining:
        # A worker that may run elsewhere goes there by itself, so its user need not undo the drain.
        is_named = worker.launch.placement is not None and worker.launch.placement.host == host.name
        return f"{host.name} is drained" + (f" (agent_fleet host resume {host.name})" if is_named else "")
    objection = eligibility.objection_to(host, worker.launch)
    return f"{host.name} {objection.problem}" if objection else None
