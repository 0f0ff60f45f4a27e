"""What the database holds. A new field needs a default, so that older records still load."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pydantic import BaseModel

from fleet.errors import FleetError
from fleet.store.states import Delivery, State


class Launch(BaseModel):
    """What a later run needs without its caller. The environment is secret, and is kept in a file."""

    harness: str
    profile: str
    permission_profile: str
    model: str | None
    effort: str | None
    instructions: str
    cwd: str
    # The git folder that all worktrees share; outside a repository, the workspace.
    repository: str
    command: str
    start_seconds: float


class Reason(BaseModel):
    code: str
    message: str
    hint: str = ""

    @classmethod
    def of(cls, error: FleetError) -> Reason:
        return cls(code=error.code, message=error.message, hint=error.hint)


class Usage(BaseModel):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # None while no harness has named a price.
    cost_usd: float | None = None

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=round(sum(costs), 8) if costs else None,
        )


class ToolCall(BaseModel):
    name: str
    input: str
    started_at: float


class Conversation(BaseModel):
    """The part of a worker that outlives a run, until `--fresh`."""

    id: str
    session_id: str | None = None
    has_history: bool = False
    # The instructions that the harness's session was last given.
    instructions: str = ""
    usage: Usage = Usage()


class Worker(BaseModel):
    id: str
    run_id: str
    state: State
    manager: str
    unit: str
    launch: Launch
    conversation: Conversation
    started_at: float
    ended_at: float | None = None
    # Whether the run ends when the caller that made it goes away.
    tethered: bool = False
    unit_requested: bool = False
    became_ready: bool = False
    cgroup: str | None = None
    # The number of the last of the shim's events that is stored.
    acked: int = 0
    resumed: bool = False
    lost_history: bool = False
    active_model: str | None = None
    tools: dict[str, ToolCall] = {}
    # While it is stopping: the state that it will end in. Then and afterwards: why.
    ending: State | None = None
    reason: Reason | None = None


class Message(BaseModel):
    """Without its body and reply, which may be large and are read only when needed."""

    id: str
    worker: str
    run_id: str
    sender: str
    # A check is a command for the sandbox's shell, and is never shown to the model.
    kind: Literal["text", "check"] = "text"
    steer: bool = False
    state: Delivery = Delivery.QUEUED
    created_at: float
    # The id of the request that asked to interrupt it.
    interrupted_by: str | None = None
    usage: Usage = Usage()
    exit_code: int | None = None
    reason: Reason | None = None


class Entry(NamedTuple):
    """One item of a transcript."""

    seq: int
    at: float
    kind: str
    label: str
    text: str
