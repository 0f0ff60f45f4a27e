"""Defines a worker's record. A new field needs a default, so that older records still load."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel

from fleet.errors import ErrorCode
from fleet.model.grants import PendingGrant, RequestedGrant
from fleet.model.launch import Launch
from fleet.model.message import Question
from fleet.model.metering import Metering
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as
from fleet.model.usage import Usage

Billing = Literal["subscription", "key", "unknown"]


class Subscription(BaseModel):
    """Names the user's login that a run uses. It holds no token."""

    driver: str
    file: str
    # Where the worker finds its access token.
    folder: str
    accounts: list[str]
    # Which of the caller's variables the keeper gets.
    keeper_variables: list[str]
    # The accounts whose real tokens the worker does not get, because the gateway holds them or it needs none.
    withheld_accounts: list[str] = []


class ToolCall(BaseModel):
    """Describes a tool call that is under way."""

    name: str
    input: str
    started_at: float


class SandboxDenial(BaseModel):
    """Describes a connection that the sandbox refused, or a limit that the worker reached."""

    kind: str
    message: str
    hint: str


class Clock(BaseModel):
    """Holds the times of one run, on the monotonic clock."""

    started: float = 0
    # When the worker was last active. Its lease counts from this time.
    active: float = 0
    offered: float = 0
    idle_since: float = 0
    paused_since: float | None = None
    held_since: float | None = None
    # When the worker's tool calls were last seen to have left processes running.
    leftovers_seen: float | None = None
    # How many seconds the spawn's earlier runs were awake.
    awake_before: float = 0
    checkpoints: int = 0
    checkpoint_answered: bool = False
    # While it waits to restart: when that wait began, and when it ends.
    backoff_from: float = 0
    backoff_until: float = 0
    # Since when its host has been unreachable. That time does not count against its lease or its maxRuntime.
    cut_off_since: float | None = None
    # When its host last became reachable again.
    reconnected_at: float | None = None


class Reservation(BaseModel):
    """Names the host that has room for one run of a remote worker."""

    # The run that it is for, which may not have begun yet.
    run_id: str
    # None until Nomad has chosen a host.
    host: str | None = None


class ConversationCopy(BaseModel):
    """Says where the folder of a remote worker's conversation is, and how recent the home's copy of that folder is."""

    # The host that has the folder which the harness last used. None means that only the home's copy counts.
    host: str | None = None
    # How many turns have ended, and how many of those the home's copy holds.
    turns: int = 0
    saved_turns: int = 0
    # The number of the last transcript entry before the home's copy was made.
    saved_entry: int = 0
    # The time of day until which a run that the user gave up may still be alive, so that no other run may start.
    fenced_until: float = 0


class Conversation(BaseModel):
    """Holds the part of a worker that outlives its runs and spawns, until `--fresh`."""

    id: str
    session_id: str | None = None
    has_history: bool = False
    # The instructions under which the model last answered.
    instructions: str = ""
    usage: Usage = Usage()
    # The worker's latest answer to a request for a handoff.
    handoff: str | None = None
    copy_at_home: ConversationCopy = ConversationCopy()


class Worker(BaseModel):
    """Holds all that is stored about a worker: its conversation, its current spawn and its current run."""

    model_config = KEEPS_STORED_NAMES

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
    # The id of the request that holds the worker at a terminal, and whether this run has no harness for that reason.
    at_terminal: str | None = None
    has_no_harness: Annotated[bool, stored_as("is_bare")] = False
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
    # Whether one of its commands waits in the queue for heavy commands.
    waits_for_slot: bool = False
    # Its role's nudges that it has had since its manager's last message.
    nudged: list[str] = []
    limited_until: float | None = None
    # What it has used in this spawn. `expects_turn` is whether its next output means another call to the model.
    spent: Usage = Usage()
    turns: int = 0
    expects_turn: bool = False
    over_budget: str | None = None
    metering: Metering = Metering()
    # What the workers below a controller have used in this spawn of it, at any depth. Its budget counts them too.
    spent_by_children: Usage = Usage()
    turns_by_children: int = 0
    # How many of its own turns have been added to its controllers' records.
    turns_charged: int = 0
    # Whether its harness can take up the conversation again.
    resumable: bool = True
    # Whether its shim knows of attachments. A shim keeps running through an upgrade.
    takes_attachments: bool = False
    unit_requested: bool = False
    became_ready: bool = False
    cgroup: str | None = None
    shim_pid: int = 0
    # The number of the last of the shim's events that is stored.
    acked: int = 0
    resumed: bool = False
    warnings: list[str] = []
    sandbox: Literal["namespaces", "landlock", "none"] | None = None
    denials: Annotated[list[SandboxDenial], stored_as("hindrances")] = []
    subscription: Subscription | None = None
    account: str = ""
    # What pays for the model, unless `account` is one of the subscription's accounts.
    other_billing: Billing = "unknown"
    # The fingerprint of the access token that it was last given.
    token: str | None = None
    active_model: str | None = None
    tools: dict[str, ToolCall] = {}
    status_line: str = ""
    # Its question that is not answered yet, and the last one that it asked.
    question: Question | None = None
    last_question: Question | None = None
    # The last grant that it asked for, and those that it has been given but that take a new run.
    requested_grant: RequestedGrant | None = None
    pending_grant: PendingGrant | None = None
    # The ports of its closed network that can be reached on the host's loopback.
    published_ports: list[int] = []
    # What the worker is told with its next message or tool result.
    notice: str = ""
    # The state in which a stopping worker will end, and the reason for its stop, which is kept afterwards.
    ending: State | None = None
    reason: Reason | None = None
    # The other host that has its conversation's folder, because its latest run was there.
    host: str | None = None
    # A remote worker has this from when it wants to run until that run has ended.
    reservation: Reservation | None = None
    # If its current run has a watchdog: how many seconds the run lasts without a renewal from the home.
    watchdog_seconds: float | None = None

    def add_notice(self, text: str) -> None:
        """Add a sentence to what the worker is told with its next message or tool result."""
        self.notice = f"{self.notice} {text}".strip()

    @property
    def runs_on(self) -> str | None:
        """Return the other host on which the worker runs or is about to, if there is one."""
        return self.reservation.host if self.reservation else None

    @property
    def mailbox(self) -> str:
        """Return the name of the worker's inbox.

        No manager's name has brackets, and a new conversation under this id gets a new inbox.
        """
        return f"[{self.id} {self.conversation.id}]"

    @property
    def account_key(self) -> str:
        """Return a key that is the same for all workers that share a usage limit. Each host has its own logins."""
        login = f"@{self.runs_on or self.host}" if self.launch.placement else self.launch.login_key
        return f"{self.launch.harness} {login} {self.account}"

    @property
    def may_come_back(self) -> bool:
        """Return whether a worker that is stopping will hibernate or may restart."""
        is_asked = self.reason is not None and self.reason.code == ErrorCode.STOPPED
        return self.ending is State.HIBERNATED or (self.launch.restart != "never" and not is_asked)

    @property
    def is_paused(self) -> bool:
        """Return whether the worker's lease is paused."""
        waits_for_a_person = self.question is not None or self.at_terminal is not None
        return self.state is State.WAITING or waits_for_a_person or self.waits_for_slot

    @property
    def owns_checkout(self) -> bool:
        """Return whether the worker has a private workspace of its own."""
        return self.launch.checkout is not None and self.launch.checkout.owner == self.id

    @property
    def is_long_lived(self) -> bool:
        """Return whether the worker stays after its task, and so can take more messages."""
        return not self.tethered and not self.launch.one_shot

    @property
    def manager_mailbox(self) -> str:
        """Return the name of the inbox that the worker reports to."""
        return self.parent or self.manager

    @property
    def billing(self) -> Billing:
        """Return what pays for the worker's model: a subscription, a key, or something unknown."""
        return (
            "subscription" if self.subscription and self.account in self.subscription.accounts else self.other_billing
        )
