"""Works out among which hosts Nomad may choose for a worker just now, and why the other hosts are left out."""

from __future__ import annotations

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
    # This is true while the worker waits to learn the host of another worker in its workspace.
    is_undecided: bool = False


def of_worker(core: Core, worker: Worker) -> Choices:
    """Return the choices for a remote worker. One whose files are on a host stays there, unless it asks for another."""
    hosts, placement = core.hosts.all(), worker.launch.placement or Placement()
    asked_for = [host for host in hosts.values() if eligibility.is_asked_for(host, placement)]
    if not asked_for:
        return Choices([], {"": _no_such_host(placement)})
    sharers = _sharing_its_workspace(core, worker)
    workspace = core.records.store.workspace_of(worker)
    pins = [workspace.host if workspace else None, *(other.runs_on for other in sharers), worker.host]
    pinned = next((host for name in pins for host in asked_for if host.name == name), None)
    if not pinned and (first := next((other for other in sharers if _goes_before(other, worker)), None)):
        return Choices([], {"": f"it shares a workspace with {first.id}, which has no host yet"}, not first.held_by)

    choices = Choices([], {})
    for host in [pinned] if pinned else asked_for:
        if obstacle := _obstacle(core, host, worker):
            choices.obstacles[host.name] = f"its files are on {host.name}, and {obstacle}" if pinned else obstacle
        else:
            choices.usable.append(host)
    return choices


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
        return f"{host.name} is drained (agent_fleet host resume {host.name})"
    objection = eligibility.objection_to(host, worker.launch)
    return f"{host.name} {objection.problem}" if objection else None
