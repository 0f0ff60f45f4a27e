"""Keeps Nomad's jobs in step with the reservations that the fleet wants, and follows what becomes of each."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, TypeVar

from pydantic import TypeAdapter

from fleet.errors import FleetError
from fleet.hosts.nomad import jobs, objects
from fleet.hosts.nomad.api import Api, Refused
from fleet.hosts.nomad.cluster import Cluster, problem_of
from fleet.hosts.registry import Host

_RETRY_SECONDS = 1
_REEVALUATE_SECONDS = 20
# A host's client can report changes as fast as it likes, so each list is read at most this often.
_SECONDS_BETWEEN_READS = 0.02

Found = TypeVar("Found")


class Request(NamedTuple):
    """Asks for room for one run."""

    # This is the name that the run's unit has on a host.
    unit: str
    hosts: list[Host]
    memory_mb: int


class Reservations:
    """Posts a job for each run that needs room, and purges every other job of the fleet.

    It stores nothing. After a crash, the caller states again what it wants, and Nomad says what exists.
    """

    def __init__(self, cluster: Cluster, fleet_id: str, on_change: Callable[[], None]) -> None:
        self._cluster = cluster
        self._prefix = jobs.id_prefix(fleet_id)
        self._on_change = on_change
        # This says why Nomad cannot be used just now.
        self.fault: FleetError | None = None
        self._wanted: Mapping[str, Request | None] = {}
        # No job is purged until the caller has said which runs there are.
        self._knows_wanted = False
        self._has_work = asyncio.Event()
        # These hold, by run id, the index at which each job was posted, and why Nomad refused a job.
        self._posted: dict[str, int] = {}
        self._refusals: dict[str, Refused] = {}
        self._purged: set[str] = set()
        # These hold what Nomad last reported. All but the nodes are by run id.
        self._jobs: dict[str, objects.Job] = {}
        self._jobs_index = 0
        self._allocations: dict[str, objects.Allocation] = {}
        self._blocked: dict[str, objects.Evaluation] = {}
        self._nodes: dict[str, objects.Node] | None = None

    def want(self, requests: Mapping[str, Request | None]) -> None:
        """State every run that may have a job, by its id. A job is posted for each request, in this order."""
        if requests != self._wanted or not self._knows_wanted:
            self._wanted, self._knows_wanted = requests, True
            self._posted = {run_id: index for run_id, index in self._posted.items() if run_id in requests}
            self._refusals = {run_id: refusal for run_id, refusal in self._refusals.items() if run_id in requests}
            self._has_work.set()

    def node_of(self, run_id: str) -> str | None:
        """Return the id of the node on which a run's job was first placed, or None if it has not been placed."""
        allocation = self._allocations.get(run_id)
        return allocation.node_id if allocation else None

    def was_stopped(self, run_id: str) -> bool:
        """Return whether someone else has stopped a run's job or its allocation."""
        if allocation := self._allocations.get(run_id):
            return allocation.desired_status != "run"
        if job := self._jobs.get(run_id):
            return job.stop
        return run_id in self._posted and self._posted[run_id] <= self._jobs_index

    def is_draining(self, host: Host) -> bool:
        """Return whether Nomad is draining a host's node."""
        node = (self._nodes or {}).get(host.node_id)
        return node is not None and node.drain

    def problem_of(self, host: Host) -> str | None:
        """Return why Nomad would place nothing on a host even if it had room, as far as is known."""
        return None if self._nodes is None else problem_of(host, self._nodes.get(host.node_id))

    def refusal_of(self, run_id: str) -> FleetError | None:
        """Return the error with which Nomad refused a run's job, if it did."""
        return self._refusals.get(run_id)

    def lacking_for(self, run_id: str) -> list[str] | None:
        """Return the resources, such as `memory`, for which a run's job waits. Return None if it does not wait."""
        evaluation = self._blocked.get(run_id)
        return evaluation.exhausted if evaluation else None

    async def run(self) -> NoReturn:
        """Follow Nomad and send it changes until cancelled. After a failure, read the credentials and start again."""
        of_fleet = f'JobID matches "^{self._prefix}"'
        allocations = {"filter": of_fleet, "task_states": "false"}
        blocked = {"filter": f'{of_fleet} and Status == "blocked"'}
        while True:
            try:
                api = await self._cluster.connect()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._follow(api, "jobs", objects.JOBS, {"prefix": self._prefix}, self._on_jobs))
                    tasks.create_task(self._follow(api, "nodes", objects.NODES, {}, self._on_nodes))
                    tasks.create_task(
                        self._follow(api, "allocations", objects.ALLOCATIONS, allocations, self._on_allocations)
                    )
                    tasks.create_task(self._follow(api, "evaluations", objects.EVALUATIONS, blocked, self._on_blocked))
                    tasks.create_task(self._send_changes(api))
                    tasks.create_task(self._reevaluate_waiting_jobs(api))
            except* FleetError as errors:
                self.fault = next(error for error in errors.exceptions if isinstance(error, FleetError))
                self._on_change()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(
        self, api: Api, kind: str, shape: TypeAdapter[Found], query: dict[str, str], store: Callable[[Found, int], None]
    ) -> NoReturn:
        """Read one of Nomad's lists each time that it changes."""
        index = 0
        while True:
            found, index = await api.watch(f"/v1/{kind}", shape, index, query)
            store(found, index)
            self._on_change()
            index = max(index, 1)  # A query with the index 0 does not block.
            await asyncio.sleep(_SECONDS_BETWEEN_READS)

    def _on_jobs(self, found: list[objects.Job], index: int) -> None:
        self._jobs = {job.id.removeprefix(self._prefix): job for job in found}
        self._jobs_index = index
        self._purged &= self._jobs.keys()
        self._has_work.set()

    def _on_nodes(self, found: list[objects.Node], _: int) -> None:
        self._nodes = {node.id: node for node in found}
        self.fault = None

    def _on_allocations(self, found: list[objects.Allocation], _: int) -> None:
        # A drain makes a second allocation on another node. It is ignored, because no unit will start there.
        newest_first = sorted(found, key=lambda allocation: allocation.create_index, reverse=True)
        self._allocations = {each.job_id.removeprefix(self._prefix): each for each in newest_first}

    def _on_blocked(self, found: list[objects.Evaluation], _: int) -> None:
        self._blocked = {each.job_id.removeprefix(self._prefix): each for each in found}

    async def _send_changes(self, api: Api) -> NoReturn:
        """Post the jobs that are missing, and purge those that are not wanted. A post goes first, as a user waits."""
        while True:
            self._has_work.clear()
            missing = (
                (run_id, request)
                for run_id, request in self._wanted.items()
                if request and run_id not in self._posted and run_id not in self._refusals
            )
            if to_post := next(missing, None):
                await self._post(api, *to_post)
            elif self._knows_wanted and (unwanted := self._jobs.keys() - self._wanted.keys() - self._purged):
                run_id = unwanted.pop()
                await api.delete(f"/v1/job/{self._prefix}{run_id}", purge="true")
                self._purged.add(run_id)
            else:
                await self._has_work.wait()

    async def _reevaluate_waiting_jobs(self, api: Api) -> NoReturn:
        """Have Nomad look for room again, at intervals, for each job that has none, beginning with the oldest.

        Nomad wakes a waiting job when a client reports a change. Room that is freed without such a report, as by a
        purge while the client is disconnected, could otherwise stay unused.
        """
        while True:
            await asyncio.sleep(_REEVALUATE_SECONDS)
            for run_id in list(self._posted):
                if self._wanted.get(run_id) and run_id not in self._allocations:
                    with contextlib.suppress(Refused):  # The job has been purged meanwhile.
                        await api.post(f"/v1/job/{self._prefix}{run_id}/evaluate", {"JobID": self._prefix + run_id})

    async def _post(self, api: Api, run_id: str, request: Request) -> None:
        job = jobs.reservation(self._prefix + run_id, request.hosts, unit=request.unit, memory_mb=request.memory_mb)
        try:
            self._posted[run_id] = await api.post("/v1/jobs", job)
        except Refused as refusal:
            if "job already exists" in refusal.text:  # The answer to an earlier attempt was lost.
                self._posted[run_id] = self._jobs_index + 1
            else:
                self._refusals[run_id] = refusal
                asyncio.get_running_loop().call_later(5 * _RETRY_SECONDS, self._try_again, run_id)
                self._on_change()

    def _try_again(self, run_id: str) -> None:
        self._refusals.pop(run_id, None)
        self._has_work.set()
