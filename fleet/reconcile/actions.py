"""What reconcile is told, and what it may answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from fleet.config.keys import Config
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker
from fleet.systemd.units import Exit


@dataclass(frozen=True)
class LoginState:
    """The user's subscription login, as it is on disk now."""

    keeper: str
    token: str
    renew_at: float
    renewing_since: float | None = None
    last_renewal: float | None = None


@dataclass(frozen=True)
class WorkerFacts:
    """A live worker, and what the daemon knows beside the database. One that hibernates in peace is left out."""

    worker: Worker
    open_messages: Sequence[Message] = ()
    shim_connected: bool = False
    # When the caller that tethers or holds it was last there, or None while it still is.
    alone_since: float | None = None
    cgroup_populated: bool = False
    # systemd stops it by itself, once the worker's unit has gone.
    has_proxy: bool = False
    has_unread: bool = False
    login: LoginState | None = None
    # On the monotonic clock: until when no rule of its lease is due, if that is known already.
    quiet_until: float | None = None
    # On the monotonic clock: when to give up on a shim that is not connected.
    shim_deadline: float | None = None
    # On the monotonic clock: the time for its handshake runs from here, if that is after its start.
    start_counts_from: float = 0
    # What keeps it from starting, other than a lack of room.
    obstacle: str | None = None


@dataclass(frozen=True)
class FleetFacts:
    """Of the whole fleet."""

    config: Config = field(default_factory=Config)
    # The monotonic clock, at `now`. It stands still while the machine is suspended, and so do leases.
    tick: float = 0
    max_workers: int = 2**31
    cooldowns: Mapping[str, Cooldown] = field(default_factory=dict)
    # The ids of the workers that another worker is blocked on.
    awaited: Set[str] = frozenset()


@dataclass(frozen=True)
class OnWorker:
    worker: Worker


class Admit(OnWorker):
    """Begin a run."""


@dataclass(frozen=True)
class Queue(OnWorker):
    why: str
    # Whether only a person can put that right, so that its manager must be told.
    needs_help: bool = False


class GiveUpOnShim(OnWorker):
    """End a run whose shim cannot reach the daemon."""


class StartUnit(OnWorker):
    pass


@dataclass(frozen=True)
class Offer(OnWorker):
    message: Message


@dataclass(frozen=True)
class Refuse(OnWorker):
    message: Message
    reason: Reason


@dataclass(frozen=True)
class RefuseForLimit(OnWorker):
    message: Message
    until: float


@dataclass(frozen=True)
class WaitForLimit(OnWorker):
    """For a usage limit."""

    until: float


class DeliverInbox(OnWorker):
    """Its unread letters, as a message."""


@dataclass(frozen=True)
class InstallToken(OnWorker):
    token: str


@dataclass(frozen=True)
class RenewLogin:
    """Equal for all the workers of one login, so that it is done once."""

    keeper: str
    worker: Worker = field(compare=False)
    rejected: str | None = field(compare=False)


@dataclass(frozen=True)
class Interrupt(OnWorker):
    message: Message


@dataclass(frozen=True)
class Checkpoint(OnWorker):
    # Counted from the worker's last activity.
    number: int


@dataclass(frozen=True)
class SendNudge(OnWorker):
    name: str


class MarkStalled(OnWorker):
    pass


class Hibernate(OnWorker):
    """Unless its tool calls have left processes running."""


class SwitchTerminalMode(OnWorker):
    """End this run, so that the next one is a person's, or is ours again."""


class LeaveTerminal(OnWorker):
    """The person who held it has gone."""


@dataclass(frozen=True)
class Expire(OnWorker):
    """Unless it has been active since this was decided."""

    reason: Reason


@dataclass(frozen=True)
class BeginStop(OnWorker):
    ending: State
    reason: Reason


@dataclass(frozen=True)
class UnitDied(OnWorker):
    exit: Exit


class Finish(OnWorker):
    pass


@dataclass(frozen=True)
class StopUnit:
    unit: str


@dataclass(frozen=True)
class ReleaseUnit:
    unit: str


Action = OnWorker | RenewLogin | StopUnit | ReleaseUnit
# An action, or a time at which to look again.
Step = Action | float
