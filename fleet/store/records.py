"""What the database holds. A new field needs a default, so that older records still load."""

from __future__ import annotations

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fleet.errors import FleetError
from fleet.store.states import Delivery, State

Billing = Literal["subscription", "key", "unknown"]
PORTS_EACH = 10


class Capabilities(BaseModel):
    """What a harness can do. Its file says so, and we claim no more."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True)

    steer: bool = False
    reports_failures: bool = False
    # Whether a person can take up a conversation in its own interface.
    opens: bool = False
    usage: Literal["cost", "tokens", "partial"] = "partial"


class Grants(BaseModel):
    """What this spawn may reach beyond its permission profile."""

    read: list[str] = []
    write: list[str] = []
    hosts: list[str] = []
    # Only their names.
    variables: list[str] = []


class Budget(BaseModel):
    cost: float | None = None
    tokens: int | None = None
    # Calls to the model.
    turns: int | None = None


class Nudge(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    on: Literal["idle", "stalled"]
    after_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    text: str


class Manner(BaseModel):
    """What the daemon needs of a role. The whole of it is in a file."""

    has_file: bool = False
    nudges: dict[str, Nudge] = {}
    stall_seconds: float | None = None
    restart_backoff: float = 1
    # Of ours. None is all that its scope allows.
    commands: list[str] | None = None
    tool_aliases: list[str] = []
    memory: str | None = None
    skills: list[str] | None = None
    has_secrets: bool = False


class Checkout(BaseModel):
    """What never changes about a private workspace."""

    id: str
    # The worker that it goes with. Others may be in it as guests.
    owner: str
    root: str
    # The user's checkout that it was made from, and that one's git folder.
    source: str
    repository: str
    branch: str
    base: str
    # The user's branch that the work is meant for.
    target: str | None
    # The object folders that it borrows from.
    borrowed: list[str] = []
    # The first of its own.
    port: int = 0
    # Made only for a landing's checks.
    is_scratch: bool = False


class Choices(BaseModel):
    """The flags that a worker was given, over all of its spawns. None is "not chosen"."""

    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: str | None = None
    tier: str | None = None
    tools: str | None = None
    scope: str | None = None
    network: str | None = None
    restart: str | None = None
    on_limit: str | None = None
    budget: Budget = Budget()


class Launch(BaseModel):
    """What a later run needs without its caller. The environment is secret, and is kept in a file."""

    role: str | None
    harness: str
    profile: str
    permission_profile: str
    model: str | None
    effort: str | None
    role_instructions: str
    caller_instructions: str
    cwd: str
    writes: bool
    # The git folder that all worktrees share; outside a repository, the workspace.
    repository: str
    command: str
    start_seconds: float
    stop_seconds: float
    one_shot: bool
    # From the harness's file, which may be changed or deleted while the worker lives.
    title: str
    install: str
    login_hint: str
    capabilities: Capabilities
    hardened: bool = True
    network: Literal["open", "allowlist", "none"] = "open"
    grants: Grants = Grants()
    # Whether a flag changed its network mode, or made its workspace writable.
    departs_from_profile: bool = False
    # Whether Landlock alone will do, on a host that has no user namespaces.
    may_fall_back: bool = False
    scope: str = "worker"
    # Whether it has our tools and commands.
    has_tools: bool = False
    brief: str = ""
    manner: Manner = Manner()
    # For a controller that is read-only only because its role has no tool that writes: the most that it may give.
    delegates: str | None = None
    # Of ours, for one errand. It is not listed, and takes no place.
    is_trial: bool = False
    persistent: bool = False
    restart: Literal["never", "failure", "always"] = "never"
    on_limit: Literal["wait", "fail"] = "wait"
    max_runtime: float | None = None
    budget: Budget = Budget()
    # A digest that is the same for workers with the same keys or login.
    login_key: str = ""
    checkout: Checkout | None = None
    # The job that spawned it, and that stops it.
    job: str | None = None
    tier: str | None = None
    # Release 0.1.0 did not record these.
    choices: Choices | None = None

    @property
    def instructions(self) -> str:
        return "\n\n".join(filter(None, [self.brief, self.role_instructions, self.caller_instructions]))


class Subscription(BaseModel):
    """The user's login that a run draws on. It holds no token."""

    driver: str
    file: str
    # Where the worker finds what it is handed.
    folder: str
    accounts: list[str]
    # Which of the caller's variables the keeper gets.
    keeper_variables: list[str]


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


class Hindrance(BaseModel):
    kind: str
    message: str
    hint: str


class Question(BaseModel):
    """For its manager or, if it has options, for a person."""

    id: str
    text: str
    options: list[str]


class Clock(BaseModel):
    """Of one run, by the monotonic clock."""

    started: float = 0
    # The lease runs from here.
    active: float = 0
    offered: float = 0
    idle_since: float = 0
    paused_since: float | None = None
    held_since: float | None = None
    # When it was last seen to have left processes running.
    leftovers_seen: float | None = None
    # Seconds, in the spawn's earlier runs.
    awake_before: float = 0
    checkpoints: int = 0
    checkpoint_answered: bool = False
    # While it waits to restart: when that wait began, and when it ends.
    backoff_from: float = 0
    backoff_until: float = 0


class Conversation(BaseModel):
    """The part of a worker that outlives a run, until `--fresh`."""

    id: str
    session_id: str | None = None
    has_history: bool = False
    # The instructions under which the model last answered.
    instructions: str = ""
    usage: Usage = Usage()
    # Its latest answer to a checkpoint request.
    handoff: str | None = None


class Worker(BaseModel):
    id: str
    # A spawn lasts until the worker ends. Each time that it wakes or restarts meanwhile is a new run.
    spawn_id: str
    run_id: str
    state: State
    manager: str
    # The mailbox of its manager, if that is a worker.
    parent: str | None = None
    earlier_managers: list[str] = []
    unit: str
    launch: Launch
    conversation: Conversation
    started_at: float
    ended_at: float | None = None
    # Whether the run ends when the caller that made it goes away.
    tethered: bool = False
    has_run: bool = False
    # The request of the person who holds it, and whether this run was begun for them, with no harness.
    at_terminal: str | None = None
    is_bare: bool = False
    # If this spawn only lets a person into an ended worker: the settings that are put back when it ends,
    # and the id of the task that the worker had yet to see.
    launch_before_visit: Launch | None = None
    undelivered_task: str | None = None
    clock: Clock = Clock()
    # While it is queued: since when, why, and from when it may start.
    queued_at: float | None = None
    held_by: str | None = None
    not_before: float = 0
    hibernated_at: float | None = None
    restarts: int = 0
    stalled: bool = False
    # Its role's nudges that it has had since its manager's last message.
    nudged: list[str] = []
    limited_until: float | None = None
    # In this spawn. `expects_turn` is whether its next output means another call to the model.
    spent: Usage = Usage()
    turns: int = 0
    expects_turn: bool = False
    over_budget: str | None = None
    # What the workers below a controller have used in this spawn of it, at any depth. Its budget counts them too.
    spent_by_children: Usage = Usage()
    turns_by_children: int = 0
    # How many of its own turns have been added to its controllers' records.
    turns_charged: int = 0
    # Whether its harness can take up the conversation again.
    resumable: bool = True
    unit_requested: bool = False
    became_ready: bool = False
    cgroup: str | None = None
    shim_pid: int = 0
    # The number of the last of the shim's events that is stored.
    acked: int = 0
    resumed: bool = False
    warnings: list[str] = []
    sandbox: Literal["namespaces", "landlock", "none"] | None = None
    hindrances: list[Hindrance] = []
    subscription: Subscription | None = None
    account: str = ""
    # Who pays, unless the account is one of the subscription's.
    other_billing: Billing = "unknown"
    # The fingerprint of the access token that it was last handed.
    token: str | None = None
    active_model: str | None = None
    tools: dict[str, ToolCall] = {}
    status_line: str = ""
    # The one that is not answered yet, and the last that it put.
    question: Question | None = None
    last_question: Question | None = None
    # What it is told with its next message or tool result.
    notice: str = ""
    # While it is stopping: the state that it will end in. Then and afterwards: why.
    ending: State | None = None
    reason: Reason | None = None

    @property
    def mailbox(self) -> str:
        """No manager's name has brackets, and a new conversation under this id is somebody else."""
        return f"[{self.id} {self.conversation.id}]"

    @property
    def account_key(self) -> str:
        return f"{self.launch.harness} {self.launch.login_key} {self.account}"

    @property
    def may_come_back(self) -> bool:
        """While it is stopping."""
        is_asked = self.reason is not None and self.reason.code == "stopped"
        return self.ending is State.HIBERNATED or (self.launch.restart != "never" and not is_asked)

    @property
    def is_paused(self) -> bool:
        """Whether its lease stands still."""
        return self.state is State.WAITING or self.question is not None or self.at_terminal is not None

    @property
    def owns_checkout(self) -> bool:
        return self.launch.checkout is not None and self.launch.checkout.owner == self.id

    @property
    def takes_letters(self) -> bool:
        return not self.tethered and not self.launch.one_shot

    @property
    def manager_mailbox(self) -> str:
        return self.parent or self.manager

    @property
    def billing(self) -> Billing:
        return (
            "subscription" if self.subscription and self.account in self.subscription.accounts else self.other_billing
        )


class Verdict(BaseModel):
    passed: bool
    notes: str = ""
    flags: list[str] = []


class Statement(BaseModel):
    """What a worker said about its task through `complete`."""

    kind: Literal["done", "no_change", "blocked"]
    summary: str = ""


class Message(BaseModel):
    """Without its body and reply, which may be large and are read only when needed."""

    id: str
    worker: str
    spawn_id: str
    sender: str
    # Only a text is shown to the model. A check is a shell command, and `describe` asks for the harness's models.
    kind: Literal["text", "check", "describe"] = "text"
    # Where its sender is told how it ended.
    mailbox: str | None = None
    from_team: bool = False
    # Whether its sender waits for the reply.
    asked: bool = False
    is_checkpoint: bool = False
    is_nudge: bool = False
    # Nobody sent it. It stands for a turn that the harness started by itself, so the turn can be seen and interrupted.
    is_unprompted: bool = False
    # How often it has gone back to the queue, and after what.
    repeats: int = 0
    repeated_after: str = ""
    crashes: int = 0
    offered_at: float = 0
    # For a task: the id of the request that sent the same text again.
    echoed_by: str | None = None
    # The worker's notice, as it was when this was offered.
    notice: str = ""
    steer: bool = False
    state: Delivery = Delivery.QUEUED
    created_at: float
    # The id of the request that asked to interrupt it.
    interrupted_by: str | None = None
    # The fingerprint of the access token that it was offered with, and when the provider rejected that.
    token: str | None = None
    rejected_at: float | None = None
    usage: Usage = Usage()
    # Whether the model stopped at its token limit, so that the reply is incomplete.
    is_cut: bool = False
    exit_code: int | None = None
    # Given during its turn, by a pipeline's checking stage.
    verdict: Verdict | None = None
    # What the worker said through `complete` during this turn, and the questions that it asked during it.
    statement: Statement | None = None
    questions: list[Question] = []
    reason: Reason | None = None


class Entry(NamedTuple):
    """One item of a transcript."""

    seq: int
    at: float
    kind: str
    label: str
    text: str
