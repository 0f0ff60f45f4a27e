"""Lists what a worker's sandbox has blocked and which ports the worker serves, with the `grant` command for each."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterable
from pathlib import Path

from fleet.launch.widening import has_host
from fleet.model.states import READY
from fleet.model.worker import SandboxDenial, Worker
from fleet.results.status import DenialView, ServerView
from fleet.runner.interface import Runner
from fleet.workers import host_reads
from fleet.workers.core import Core
from fleet.workers.granting import can_restart

_MOST_PORTS = 20


def denial_views(worker: Worker, denials: Iterable[SandboxDenial]) -> list[DenialView]:
    """Return what the sandbox has blocked and still blocks, with the `grant` command that would allow it, if any."""
    views = []
    for denial in (each for each in denials if not _is_lifted(worker, each)):
        can_grant = denial.kind == "network" or (denial.kind == "path" and can_restart(worker))
        command = None
        if can_grant and not worker.ended_at:
            command = f"agent_fleet grant {worker.id} {shlex.join(shlex.split(denial.hint))}"
        views.append(DenialView(**dict(denial), command=command))
    return views


async def server_views(core: Core, worker: Worker) -> list[ServerView]:
    """Return the ports that a worker listens on or that are published for it, with their addresses at home."""

    async def read_ports(runner: Runner) -> tuple[dict[int, str], dict[int, int]]:
        return await runner.listening_ports(worker), await runner.published_ports(worker)

    ports = await host_reads.read(core, worker, read_ports) if worker.state in READY else None
    listening, host_ports = ports or ({}, {})
    # A network that has been opened stays closed until the restart.
    is_opening = worker.pending_grant is not None and "--network open" in worker.pending_grant.flags
    is_open = worker.launch.network == "open" and not is_opening
    published = [] if worker.ended_at or is_open else worker.published_ports
    views = []
    for port in sorted({*list(listening)[:_MOST_PORTS], *published}):
        url = command = None
        if worker.launch.placement and (is_open or port in host_ports):
            at_home = core.port_forwards.port_at_home(worker, port)
            url = f"http://127.0.0.1:{at_home}" if at_home else None
        elif is_open:
            url = f"http://{listening[port]}:{port}"
        elif port in host_ports:
            url = f"http://127.0.0.1:{host_ports[port]}"
        elif port not in published and not is_opening:
            command = f"agent_fleet grant {worker.id} --port {port}"
        views.append(ServerView(port=port, listening=port in listening, url=url, command=command))
    return views


def _is_lifted(worker: Worker, denial: SandboxDenial) -> bool:
    launch = worker.launch
    if denial.kind == "network":
        with contextlib.suppress(ValueError):  # A worker can try a name that no flag accepts.
            host = denial.hint.rpartition(" ")[2]
            return launch.network == "open" or (launch.network == "allowlist" and has_host(launch.grants, host))
    if denial.kind == "path" and worker.pending_grant:  # A new run has its own record of what it shows.
        flag, path = shlex.split(denial.hint)
        granted = {"--read": launch.grants.read, "--socket": launch.grants.sockets}.get(flag, [])
        return any(map(Path(path).is_relative_to, [*granted, *launch.grants.write]))
    return False
