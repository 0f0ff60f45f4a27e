"""Decides whether a workspace leaves its host. A workspace moves as a whole, with every worker that uses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fleet.config.keys import Config
from fleet.model.launch import Placement
from fleet.model.states import ENDED, READY, State
from fleet.model.worker import Worker
from fleet.reconcile.watchdog import may_move

_NOT_MOVED = (
    "Ignored files, stashes, other branches, the files in your home folder and your background processes did not move."
)


class HostFacts(NamedTuple):
    """Holds what the rules need to know about one host."""

    name: str
    labels: Sequence[str] = ()
    harnesses: Sequence[str] = ()
    is_draining: bool = False
    is_reachable: bool = True
    # Whether it has been unreachable for so long that the workers which may move no longer wait for it.
    is_lost: bool = False


class WorkspaceFacts(NamedTuple):
    """Holds what the rules need to know about one workspace."""

    # These are its owner, and the live workers and utility sandboxes that use it.
    workers: Sequence[Worker]
    # The ids of those workers that are in the middle of a turn.
    in_a_turn: Sequence[str] = ()
    # Whether an active job, such as a pipeline run, needs the workspace.
    has_job: bool = False
    # The work there that the home cannot save, such as a stash or another branch.
    aside: Sequence[str] = ()


class Stay(NamedTuple):
    """Leaves a workspace on its host until the user changes something."""

    why: str
    hint: str = ""


class Wait(NamedTuple):
    """Leaves a workspace on its host until something ends by itself."""

    why: str


class EndRuns(NamedTuple):
    """Hibernates the workers of a workspace, which are all between turns, so that the workspace can move."""

    workers: Sequence[Worker]


class Move(NamedTuple):
    """Takes a workspace off its host. What is on a host that cannot be reached is not saved first."""

    why: str
    saves_first: bool


Decision = Stay | Wait | EndRuns | Move


def decide(workspace: WorkspaceFacts, source: HostFacts, hosts: Sequence[HostFacts]) -> Decision:
    """Return what is to be done next about a workspace that is on the host `source`."""
    live = [worker for worker in workspace.workers if worker.state not in ENDED and not worker.launch.is_utility]
    if not source.is_reachable:
        return _from_unreachable_host(workspace, source, hosts)
    if not source.is_draining:
        return Stay(f"{source.name} is not drained")
    obstacle = _lacks_destination(live, source, hosts) or _until_runs_have_ended(workspace)
    if workspace.aside and not isinstance(obstacle, Stay | Wait):
        return _for_work_aside(workspace.aside)
    return obstacle or Move(f"{source.name} was drained", saves_first=True)


def _for_work_aside(aside: Sequence[str]) -> Stay:
    """Return why a drain leaves a workspace whose move would delete work, and what the user can do about that."""
    hint = (
        "have the worker merge or delete that work, after `agent_fleet host resume` if it is not running. "
        "To move it without that work: agent_fleet stop ID && agent_fleet spawn --id ID --host OTHER"
    )
    return Stay(f"a move would lose {', '.join(aside)}", hint)


def is_lost(seconds_unreachable: float, config: Config) -> bool:
    """Return whether a host has been unreachable for so long that the workers which may move no longer wait for it.

    This only keeps a brief outage from moving a workspace. What makes a move safe is that its runs have ended.
    """
    return seconds_unreachable > config.hosts.watchdog_seconds / 2


def fits(placement: Placement | None, host: HostFacts) -> bool:
    """Return whether a host has the name and the labels that a placement asks for."""
    return placement is not None and placement.host in (None, host.name) and set(placement.labels) <= set(host.labels)


def notice(why: str, *, is_saved: bool) -> str:
    """Return what a moved worker is told with its next message."""
    if is_saved:
        return f"You have been moved, because {why}. You have your commits and uncommitted files. {_NOT_MOVED}"
    return (
        f"You have been moved, because {why}. Your commits and uncommitted files are as they were when the home last"
        f" saved them, after a turn. Later changes are lost, so check the files before you go on. {_NOT_MOVED}"
    )


def _from_unreachable_host(workspace: WorkspaceFacts, source: HostFacts, hosts: Sequence[HostFacts]) -> Decision:
    workers = [worker for worker in workspace.workers if not worker.launch.is_utility]
    live = [worker for worker in workers if worker.state not in ENDED]
    if staying := [worker.id for worker in workers if not may_move(worker)]:
        hint = f"to give up what is not saved at home: agent_fleet stop --force {' '.join(staying)}"
        return Stay(f"{source.name} is unreachable", hint)
    if not (workspace.has_job or source.is_draining or any(worker.state is State.QUEUED for worker in live)):
        return Stay(f"{source.name} is unreachable, and nothing needs the workspace yet")
    if obstacle := _lacks_destination(live or workers, source, hosts):
        return obstacle
    if not source.is_lost or any(worker.runs_on for worker in workspace.workers):
        return Wait(f"{source.name} is unreachable, and may still return")
    return Move(f"{source.name} became unreachable", saves_first=False)


def _lacks_destination(workers: Sequence[Worker], source: HostFacts, hosts: Sequence[HostFacts]) -> Stay | None:
    """Return why no other host can take these workers together, or None if a host can."""
    for worker in workers:
        if worker.launch.placement and worker.launch.placement.host == source.name:
            hint = f"to move it: agent_fleet stop {worker.id} && agent_fleet spawn --id {worker.id} --host auto"
            return Stay(f"{worker.id} was started with --host {source.name}", hint)
    for host in hosts:
        is_open = host.name != source.name and host.is_reachable and not host.is_draining
        suits = (fits(each.launch.placement, host) and each.launch.harness in host.harnesses for each in workers)
        if is_open and all(suits):
            return None
    hint = "it moves once there is such a host; see `agent_fleet host list`"
    return Stay("no other host that is reachable and not drained has its harness and its labels", hint)


def _until_runs_have_ended(workspace: WorkspaceFacts) -> Wait | EndRuns | None:
    """Return the next step towards a workspace in which nothing runs, or None if nothing does."""
    running = [worker for worker in workspace.workers if worker.runs_on]
    # No worker is hibernated while another is in a turn, because that turn may be waiting for its answer.
    for worker in running:
        if worker.at_terminal:
            return Wait(f"a person has {worker.id} open at a terminal")
        if worker.id in workspace.in_a_turn or not (worker.is_long_lived or worker.launch.is_utility):
            return Wait(f"{worker.id} is in a turn")
    if ready := [worker for worker in running if worker.state in READY and not worker.launch.is_utility]:
        return EndRuns(ready)
    return Wait("its runs are ending") if running else None
