"""Defines the facts that the reconcile rules are told, and the directives that they may return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from fleet.config.keys import Config
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.unit import Exit
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker


@dataclass(frozen=True)
class LoginState:
    """Describes the user's subscription login, as it is on disk now."""

    # These are the name of the unit that renews the login, and the fingerprint of its access token.
    keeper: str
    token: str
    renew_at: float
    renewing_since: float | None = None
    last_renewal: float | None = None


@dataclass(frozen=True)
class WorkerFacts:
    """Holds a live worker and what is known beside its record. A hibernated worker with no mail gets no facts."""

    worker: Worker
    open_messages: Sequence[Message] = ()
    shim_connected: bool = False
    # A worker that needs a caller has been without one since this time. It is None while the caller is there.
    alone_since: float | None = None
    cgroup_populated: bool = False
    # Only a run that release 0.1.0 started has a proxy unit. systemd stops it once the worker's unit has gone.
    has_proxy: bool = False
    has_unread: bool = False
    login: LoginState | None = None
    # The next three times are on the monotonic clock. No rule in `lease.py` is due before `quiet_until`.
    quiet_until: float | None = None
    # A shim that is not connected is given up at this time.
    shim_deadline: float | None = None
    # The time limit for the handshake counts from this time, if it is after the start of the run.
    start_counts_from: float = 0
    # This says what keeps the worker from starting, other than a lack of room.
    obstacle: str | None = None
    # No turn begins before this time on the monotonic clock, because its workspace is being saved or restored.
    workspace_held_until: float = 0


@dataclass(frozen=True)
class FleetFacts:
    """Holds the facts that concern the whole fleet."""

    config: Config = field(default_factory=Config)
    # This is the monotonic clock at `now`. It stands still while the machine is suspended, and so do leases.
    tick: float = 0
    max_workers: int = 2**31
    cooldowns: Mapping[str, Cooldown] = field(default_factory=dict)
    # These are the ids of the workers that another worker is blocked on.
    awaited: Set[str] = frozenset()
    # This is set while the fleet's daily budget is used up.
    daily_refusal: Reason | None = None


class Directive:
    """Is the base of all that a rule returns: an action to take now, or a time to run the rules again."""


@dataclass(frozen=True)
class Recheck(Directive):
    """Run the rules again at this time of day, even if nothing has changed."""

    at: float


class Action(Directive):
    """Is the base of the directives that the supervisor carries out."""


@dataclass(frozen=True)
class OnWorker(Action):
    """Is the base of the actions on one worker. It holds the record as it was when the action was decided."""

    worker: Worker


class BeginRun(OnWorker):
    """Begin a run of a queued or hibernated worker."""


class Reserve(OnWorker):
    """Ask for room on another host for the next run of a queued or hibernated worker."""


@dataclass(frozen=True)
class Queue(OnWorker):
    """Keep a worker waiting, and record why."""

    why: str
    # Whether only a person can remove the cause. The worker's manager is then told.
    needs_help: bool = False


class GiveUpOnShim(OnWorker):
    """End a run whose shim cannot reach the daemon."""


class StartUnit(OnWorker):
    """Prepare a starting worker's run, and ask systemd for its unit."""


@dataclass(frozen=True)
class Offer(OnWorker):
    """Give a queued message to a worker's harness."""

    message: Message


@dataclass(frozen=True)
class Refuse(OnWorker):
    """Fail a queued message without showing it to the model."""

    message: Message
    reason: Reason


@dataclass(frozen=True)
class RefuseForLimit(OnWorker):
    """Fail a queued message, because its worker is not to wait for the end of a usage limit."""

    message: Message
    until: float


@dataclass(frozen=True)
class WaitForLimit(OnWorker):
    """Hold a worker's messages until a usage limit ends."""

    until: float


class DeliverInbox(OnWorker):
    """Send an idle worker its unread inbox as one message."""


@dataclass(frozen=True)
class InstallToken(OnWorker):
    """Give a worker the access token with this fingerprint."""

    token: str


@dataclass(frozen=True)
class RenewLogin(Action):
    """Start the keeper of a login. The actions for all the workers of one login are equal, so this is done once."""

    keeper: str
    worker: Worker = field(compare=False)
    rejected: str | None = field(compare=False)


@dataclass(frozen=True)
class Interrupt(OnWorker):
    """End the turn of a worker that is over its budget."""

    message: Message


@dataclass(frozen=True)
class Checkpoint(OnWorker):
    """Ask a worker for a handoff before its lease runs out."""

    # This numbers the requests for a handoff since the worker's last activity.
    number: int


@dataclass(frozen=True)
class SendNudge(OnWorker):
    """Send a worker one of the nudges that its role defines."""

    name: str


class MarkStalled(OnWorker):
    """Record that a worker's turn has been silent for too long, and tell its manager."""


class Hibernate(OnWorker):
    """End the run of an idle worker, unless its tool calls have left processes running."""


class RestartForGrant(OnWorker):
    """End the run of a worker that is between turns, so that its next run has its pending grants."""


class SwitchTerminalMode(OnWorker):
    """End a worker's run, so that its next run is for a person at a terminal, or has its harness again."""


class LeaveTerminal(OnWorker):
    """Release a worker whose terminal has gone away."""


@dataclass(frozen=True)
class Expire(OnWorker):
    """Stop a worker whose lease or maxRuntime has run out, unless the lease has been renewed meanwhile."""

    reason: Reason


@dataclass(frozen=True)
class BeginStop(OnWorker):
    """Record that a worker is to stop, and the state that it will end in."""

    ending: State
    reason: Reason


@dataclass(frozen=True)
class UnitDied(OnWorker):
    """Fail a worker whose unit has failed before its shim could report why."""

    exit: Exit


class Finish(OnWorker):
    """Clean up after a run that has no processes left, and move its worker to its next state."""


@dataclass(frozen=True)
class StopUnit(Action):
    """Ask systemd to stop a unit."""

    unit: str


@dataclass(frozen=True)
class ReleaseUnit(Action):
    """Let systemd drop a failed unit that no worker has."""

    unit: str
