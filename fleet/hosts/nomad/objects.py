"""Describes the parts of Nomad's replies that agent-fleet reads."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_pascal


class _Object(BaseModel):
    """Serves as the base of each reply. Nomad's keys are in Pascal case."""

    model_config = ConfigDict(alias_generator=to_pascal, frozen=True)


class Memory(_Object):
    """Holds an amount of memory."""

    mb: int = Field(default=0, alias="MemoryMB")


class Resources(_Object):
    """Holds the resources of a node or a task."""

    memory: Memory = Memory()


class Driver(_Object):
    """Says whether a node can run the tasks of one driver."""

    healthy: bool = False


class Node(_Object):
    """Describes one Nomad client."""

    id: str = Field(alias="ID")
    name: str
    address: str = ""
    version: str = ""
    status: str
    scheduling_eligibility: str
    drain: bool
    drivers: dict[str, Driver] | None = None
    node_resources: Resources | None = None
    reserved_resources: Resources | None = None

    @property
    def runs_raw_exec(self) -> bool:
        """Return whether the node offers the driver that a reservation's task needs."""
        return (self.drivers or {}).get("raw_exec", Driver()).healthy


class AllocatedResources(_Object):
    """Holds the resources of each task of an allocation."""

    tasks: dict[str, Resources] | None = None


class TaskEvent(_Object):
    """Describes one step in the life of a task."""

    type: str
    display_message: str = ""
    exit_code: int = 0


class TaskState(_Object):
    """Holds the history of a task."""

    events: list[TaskEvent] | None = None


class Allocation(_Object):
    """Describes the placement of a job on a node."""

    job_id: str = Field(alias="JobID")
    node_id: str = Field(alias="NodeID")
    create_index: int
    # This is what the server wants: `run`, `stop` or `evict`.
    desired_status: str
    # This is what the client last reported.
    client_status: str
    allocated_resources: AllocatedResources | None = None
    task_states: dict[str, TaskState] | None = None

    @property
    def has_ended(self) -> bool:
        """Return whether the task is over, so that its memory is free."""
        return self.client_status in ("complete", "failed", "lost")

    @property
    def memory_mb(self) -> int:
        """Return the memory that the allocation's tasks reserve."""
        tasks = self.allocated_resources.tasks if self.allocated_resources else None
        return sum(task.memory.mb for task in (tasks or {}).values())


class Job(_Object):
    """Describes a job in a list of jobs."""

    id: str = Field(alias="ID")
    stop: bool


class Shortfall(_Object):
    """Counts the reasons for which the scheduler passed over nodes."""

    dimension_exhausted: dict[str, int] | None = None
    quota_exhausted: list[str] | None = None


class Evaluation(_Object):
    """Describes one attempt of the scheduler to place a job."""

    job_id: str = Field(alias="JobID")
    shortfalls: dict[str, Shortfall] | None = Field(default=None, alias="FailedTGAllocs")

    @property
    def exhausted(self) -> list[str]:
        """Return the resources, such as `memory`, of which a suitable node had too little."""
        return [
            resource
            for shortfall in (self.shortfalls or {}).values()
            for resource in (*(shortfall.dimension_exhausted or {}), *(shortfall.quota_exhausted or []))
        ]


NODES = TypeAdapter(list[Node])
ALLOCATIONS = TypeAdapter(list[Allocation])
JOBS = TypeAdapter(list[Job])
EVALUATIONS = TypeAdapter(list[Evaluation])
ANYTHING: TypeAdapter[object] = TypeAdapter(object)
